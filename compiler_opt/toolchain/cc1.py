"""The arguments of `clang -cc1`: from the driver's, and cut down to what compiles IR.

In the tables of flags, a name that ends with `*` takes its value in the same argument, a name that
ends with a space takes the next argument, and any other takes none.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process
from compiler_opt.toolchain.llvm import Llvm


class Flags:
    """A set of flags that can be taken out of a command, with their values."""

    def __init__(self, *names: str) -> None:
        self._alone = {name for name in names if name[-1] not in "* "}
        self._separate = {name[:-1] for name in names if name[-1] == " "}
        self._joined = tuple(name[:-1] for name in names if name[-1] == "*")

    def removed_from(self, arguments: Sequence[str]) -> list[str]:
        kept = []
        rest = iter(arguments)
        for argument in rest:
            if argument in self._separate:
                next(rest, None)
            elif argument in _FORWARDING:
                kept += [argument, next(rest, "")]
            elif argument not in self._alone and not argument.startswith(self._joined):
                kept.append(argument)
        return kept


_FORWARDING = {"-mllvm", "-Xclang", "-Xassembler", "-Xpreprocessor", "-Xlinker", "-target-feature"}

# What clang would do, and every file that it would write.
_OUTPUTS = Flags(
    *("-emit-obj", "-emit-llvm", "-emit-llvm-bc", "-emit-llvm-uselists", "-S", "-o "),
    *("-dependency-file ", "-dependency-dot ", "-module-dependency-dir ", "-MT ", "-MQ ", "-MP"),
    *("-sys-header-deps", "-header-include-file ", "-H", "-show-includes"),
    *("-split-dwarf-file ", "-split-dwarf-output ", "-coverage-notes-file ", "-stack-usage-file "),
    *("-coverage-notes-file=*", "-serialize-diagnostic-file ", "-diagnostic-log-file "),
    *("-opt-record-file ", "-opt-record-format ", "-opt-record-passes ", "-stats-file=*"),
    *("-ftime-trace*", "-ftime-report*", "-save-temps*", "-fmodule-output*"),
    *("-fmodules-cache-path=*", "-fthin-link-bitcode=*", "-fembed-bitcode*"),
    *("-fcolor-diagnostics", "-v", "-W*", "-R*", "-w", "-pedantic*"),
    "-fpass-plugin=*",  # a build may already use a policy, and the baseline is the heuristic
)
# What has done its work once there is IR. Most of it names files of the machine that built.
_FRONT_END = Flags(
    *("-D ", "-D*", "-U ", "-U*", "-I ", "-I*", "-F ", "-std=*", "-x ", "-main-file-name "),
    *("-include ", "-include-pch ", "-imacros ", "-isystem ", "-iquote ", "-idirafter "),
    *("-isysroot ", "-iprefix ", "-iwithprefix ", "-iwithprefixbefore ", "-ivfsoverlay "),
    *("-c-isystem ", "-cxx-isystem ", "-internal-isystem ", "-internal-externc-isystem "),
    *("-isystem*", "-iquote*", "-idirafter*", "-isysroot*", "-resource-dir ", "-fdepfile-entry=*"),
    *("-fdebug-compilation-dir ", "-fdebug-compilation-dir=*", "-fcoverage-compilation-dir=*"),
    *("-fmacro-prefix-map=*", "-object-file-name=*", "-dumpdir ", "-dwarf-debug-flags "),
    *("-record-command-line ",),
    *("-fsanitize-ignorelist=*", "-fsanitize-system-ignorelist=*", "-fprofile-list=*"),
    *("-fxray-attr-list=*", "-fxray-always-instrument=*", "-fxray-never-instrument=*"),
    *("-fmodule-file=*", "-fmodule-map-file=*", "-fprebuilt-module-path=*", "-fmodule-name=*"),
    *("-load ", "-add-plugin ", "-frandomize-layout-seed-file=*", "--warning-suppression-*"),
    *("-fthinlto-index=*", "-disable-llvm-passes"),
)
# What makes a compile write bitcode for an LTO link. The front end reads only -flto-unit.
LTO_OUTPUT = Flags("-flto", "-flto=*", "-ffat-lto-objects")
# Files that the optimiser itself reads, so that a corpus must carry them.
_READ_BY_PASSES = (
    "-fprofile-instrument-use-path=",
    "-fprofile-sample-use=",
    "-fprofile-remapping-file=",
    "-fmemory-profile-use=",
    "-fsanitize-coverage-allowlist=",
    "-fsanitize-coverage-ignorelist=",
    "-fbasic-block-sections=list=",
)
_PROFILE_USE = re.compile(
    r"-f(?P<off>no-)?(profile-(instr-use|use|instrument-use-path)"
    r"|(?P<samples>profile-sample-use|auto-profile))"
)
_OWN_MLLVM = ("-enable-ml-inliner", "-thinlto-assume-merged", "-lto-embed-bitcode")

_QUOTED = r'"((?:[^"\\]|\\.)*)"'
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_UNKNOWN = re.compile(
    r"error: (?:unknown argument:?|unsupported option|unknown -\w+ option) '([^']+)'"
    r"|error: unsupported argument '([^']+)' to option '([^']+)'"
)


def from_driver(
    llvm: Llvm, arguments: Sequence[str], limits: process.Limits, cwd: Path | None = None
) -> list[list[str]]:
    """The -cc1 jobs that the driver would run. It runs none. Raises Rejected."""
    done = process.run([llvm.clang, "-###", *arguments], limits, cwd=cwd)
    if done.status != 0 or re.search(r"^\S+: error: ", _COLOUR.sub("", done.stderr), re.MULTILINE):
        raise Rejected(done)
    jobs = (
        [re.sub(r"(?s)\\(.)", r"\1", word) for word in re.findall(_QUOTED, line[0], re.DOTALL)]
        for line in re.finditer(rf"^(?: {_QUOTED})+$", done.stderr, re.MULTILINE | re.DOTALL)
    )
    return [job[1:] for job in jobs if job[1:2] == ["-cc1"]]


class Rejected(CompilerOptError):
    """Clang failed. The message is its own."""

    def __init__(self, done: process.Finished) -> None:
        self.stderr = _COLOUR.sub("", done.stderr)
        errors = [line for line in self.stderr.splitlines() if "error: " in line]
        text = process.excerpt("\n".join(errors) or self.stderr, 3)
        if done.timed_out:
            text = "clang did not finish in time (--timeout)"
        super().__init__(text or f"clang failed with exit status {done.status}")
        self.unknown = {flag or name + value for flag, value, name in _UNKNOWN.findall(self.stderr)}


def without_outputs(arguments: Sequence[str]) -> list[str]:
    """The same compile, which uses the heuristic, and neither writes nor warns."""
    kept: list[str] = []
    for argument in _OUTPUTS.removed_from(arguments):
        if kept[-1:] == ["-mllvm"] and f"-{argument.lstrip('-')}".startswith(_OWN_MLLVM):
            kept.pop()
        else:
            kept.append(argument)
    return [*kept, "-w"]


def for_ir(arguments: Sequence[str], pre_link: bool = False) -> tuple[str, ...]:
    """What turns this compile's IR into its object file. It names no input and no output.

    That file is machine code, unless the compile has -flto and `pre_link` keeps it.
    """
    kept = list(arguments)
    if "-x" in kept[:-2]:
        source = kept.index("-x") + 2
        if not kept[source].startswith("-"):
            del kept[source]
    kept = _FRONT_END.removed_from(without_outputs(kept))
    if not pre_link:
        kept = Flags("-flto-unit").removed_from(LTO_OUTPUT.removed_from(kept))
    return (*kept, object_action(kept))


def object_action(arguments: Sequence[str]) -> str:
    """The flag that makes a job write what `clang -c` would."""
    lto = any(flag == "-flto" or flag.startswith("-flto=") for flag in arguments)
    return "-emit-llvm-bc" if lto and "-ffat-lto-objects" not in arguments else "-emit-obj"


def values(arguments: Sequence[str], flag: str) -> list[str]:
    """The argument after each `flag`."""
    return [arguments[at + 1] for at in range(len(arguments) - 1) if arguments[at] == flag]


def opt_level(arguments: Sequence[str]) -> str:
    """Such as 'Oz'. It reads the driver's arguments too."""
    for at in reversed(range(len(arguments))):
        flag = arguments[at]
        if flag.startswith("-O") and re.fullmatch(r"-O(\d*|[szg]|fast)", flag):  # noqa: SIM102
            if at == 0 or arguments[at - 1] not in ("-Xlinker", "-Xassembler", "-mllvm"):
                return flag[1:]
    return "O0"


def uses_profile(arguments: Sequence[str]) -> bool:
    """Whether the compile is guided by counts or samples. It reads the driver's arguments too."""
    used = {}
    for flag in arguments:
        if found := _PROFILE_USE.fullmatch(flag.partition("=")[0]):
            used["samples" if found["samples"] else "counts"] = not found["off"]
    return any(used.values())


def files_read(arguments: Sequence[str]) -> Iterator[str]:
    """Profiles and lists that the optimiser needs."""
    for argument in arguments:
        yield from (argument[len(f) :] for f in _READ_BY_PASSES if argument.startswith(f))


def relocate(arguments: Sequence[str], place: Callable[[str], str | None]) -> tuple[str, ...]:
    """With each of `files_read` at a new place. Where that is None, the flag goes."""
    kept = []
    for argument in arguments:
        path = next(files_read([argument]), None) if argument.startswith(_READ_BY_PASSES) else None
        if path is None:
            kept.append(argument)
        elif (moved := place(path)) is not None:
            kept.append(argument.removesuffix(path) + moved)
    if not any(argument.startswith(_READ_BY_PASSES[0]) for argument in kept):
        kept = [flag for flag in kept if not flag.startswith("-fprofile-instrument-use=")]
    return tuple(kept)
