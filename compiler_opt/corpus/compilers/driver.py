"""Finds out what a build's compiler really is, and so what to ask of which clang.

A compiler is known by its answer to `-v`. A wrapper of the clang in use is asked for its job, so
flags that it adds count. Of another clang, the target, system headers and added flags are taken;
its plugins, and flags that only it knows, are dropped and listed. GCC's commands are translated
(toolchain/clang_for_gcc). Of a compiler that is not installed, only the name tells the target.
"""

from __future__ import annotations

import enum
import functools
import itertools
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.builds.zig import zig_behind
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.bitcode import require_measurable_format
from compiler_opt.toolchain.clang_for_gcc import compiles, meaning
from compiler_opt.toolchain.clang_for_gcc.words import options, split_response_file
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.processors import require_processor

_ASKING = process.Limits(60)
# The driver acts on these itself, or splits the compile into several jobs for them.
_DRIVER_EFFECTS = cc1.Flags(
    *("-MJ ", "-MJ*", "-gen-cdb-fragment-path ", "-fproc-stat-report*", "-gen-reproducer*"),
    *("-save-temps*", "--save-temps*", "-no-integrated-cpp", "-fembed-bitcode*", "-S"),
    *("-fno-integrated-as", "-no-integrated-as", "-fmodule-output*", "-Werror*"),
    "-fmessage-length=*",  # it would break the lines of clang's errors
)
# Files that fit only the clang that they were made for.
_OF_ONE_CLANG = cc1.Flags("-resource-dir ", "-resource-dir=*", "-fplugin=*", "-fplugin-arg-*")
_PLUGIN_FLAG = re.compile(r"-(load|add-plugin|plugin-arg-.*)")


class Kind(enum.Enum):
    OURS = enum.auto()  # the clang in use
    WRAPPER = enum.auto()  # another program, which runs a clang of that very version, or Zig
    OTHER_CLANG = enum.auto()
    GCC = enum.auto()
    UNKNOWN = enum.auto()  # it is not installed, or gives no answer


@dataclass(frozen=True)
class Command:
    """What gives a unit's -cc1 job."""

    driver: Path
    arguments: list[str]
    dropped: Sequence[str] = ()


class Compilers:
    """Identifies the compilers of a build by running them, and remembers their answers.

    With `asks` off it runs none, and goes by their names.
    """

    def __init__(self, llvm: Llvm, asks: bool = True) -> None:
        self._llvm, self._asks = llvm, asks
        self._answer = functools.cache(_answer)
        self._which = functools.cache(process.which)
        self._kind = functools.cache(self._identify)

    def program(self, unit: Unit) -> str | None:
        """The path of the unit's compiler, if it is installed."""
        return self._which(unit.arguments[0], unit.directory) if self._asks else None

    def kind(self, unit: Unit) -> Kind:
        return self._kind(self.program(unit), os.path.basename(unit.arguments[0]))

    def command(self, unit: Unit) -> Command:
        arguments = _driver_arguments(unit, unit.arguments)
        kind, program = self.kind(unit), self.program(unit)
        mode = ["--driver-mode=g++"] * ("++" in os.path.basename(unit.arguments[0]))
        if kind is Kind.GCC:
            made = self.translation(unit)
            if made.target:
                require_measurable_format(made.target, unit.source_path)
                require_processor(made.target, unit.source_path)
            added = compiles.machine_flags_apart(unit.arguments[len(unit.as_built) :])[1]
            words = [*mode, *made.before, *made.own, *made.after, *added]
            return Command(self._llvm.clang, words, made.dropped)
        if program and kind is Kind.WRAPPER:
            return Command(Path(program), arguments)
        target = compiles.target_in_name(unit.arguments[0])
        if program and kind is Kind.OTHER_CLANG:
            target, arguments = _as_run(program, arguments, unit.directory) or (target, arguments)
        if target:
            require_processor(target, unit.source_path)
        kept = arguments if kind is Kind.OURS else _without_plugins(arguments)
        dropped = [word for word in arguments if word not in kept and word != "-Xclang"]
        return Command(
            self._llvm.clang, [*mode, *[f"--target={target}"] * bool(target), *kept], dropped
        )

    def translation(self, unit: Unit) -> compiles.Translation:
        """Clang's flags for a GCC unit's own command, without those that the user added."""
        command, language, ask = self._gcc(unit)
        return compiles.translate(command, language, str(self._llvm.clang), ask)

    def objection(self, unit: Unit, refused: Collection[str]) -> str | None:
        """Why a GCC unit must stay with GCC, if it must. Clang has `refused` these flags."""
        if cc1.opt_level(unit.arguments) not in ("Os", "Oz"):
            return "it is not optimised for size"
        command, language, ask = self._gcc(unit)
        clang, made = str(self._llvm.clang), self.translation(unit)
        return meaning.objection(command, language, clang, made, refused, ask, str(unit.directory))

    def _gcc(self, unit: Unit) -> tuple[list[str], str, compiles.Ask]:
        """A GCC unit's command, its language, and what runs a question in its folder."""

        def ask(command: tuple[str, ...]) -> tuple[str, str]:
            if not program and command[0] == unit.arguments[0]:
                return "", ""
            is_of_unit = any(os.path.basename(w) == os.path.basename(unit.source) for w in command)
            return (_answer if is_of_unit else self._answer)(command, unit.directory)

        program = self.program(unit)
        machine = compiles.machine_flags_apart(unit.arguments[len(unit.as_built) :])[0]
        command = [program or unit.arguments[0], *_driver_arguments(unit, unit.as_built), *machine]
        return command, "c++" if "++" in (unit.language or "") else "c", ask

    def _identify(self, program: str | None, name: str) -> Kind:
        if program:
            real = Path(program).resolve()
            if real == (self._llvm.folder / "clang").resolve() and not self._llvm.zig:
                return Kind.OURS
            if zig_behind(program, ""):  # only its own driver knows its target and headers
                return Kind.WRAPPER
            log = self._answer((program, "-xc", *compiles.PROBE), None)[1]
            if "clang version" in log:
                return Kind.WRAPPER if self._llvm.version in log else Kind.OTHER_CLANG
            if "search starts here" in log:
                return Kind.GCC
        return Kind.GCC if re.search(r"(^|-)(gcc|g\+\+)(-|$)", name) else Kind.UNKNOWN


def _driver_arguments(unit: Unit, command: Sequence[str]) -> list[str]:
    """The arguments of a unit's command, without the compiler and what would write files.

    The output's name stays, because --coverage puts it into the code.
    """
    arguments = _DRIVER_EFFECTS.removed_from(command[1:])
    if "-c" not in arguments:
        arguments = [*cc1.Flags("-o ").removed_from(arguments), "-c"]
    # GCC's -flto=8 is a number of jobs. As plain C++, a module interface takes one job, not two.
    arguments = [re.sub(r"^(-flto)=\d+$|^((?:-x)?c\+\+)-module$", r"\1\2", a) for a in arguments]
    language = ["-xc++"] if unit.source.endswith((".cppm", ".ccm", ".cxxm")) else []
    return [*language, *arguments]


def _answer(command: tuple[str, ...], directory: Path | None) -> tuple[str, str]:
    try:
        done = process.run(command, _ASKING, env={"LC_ALL": "C"}, cwd=directory)
    except CompilerOptError:  # it is for another machine
        return "", ""
    return ("", "") if done.status else (os.fsdecode(done.stdout), done.stderr)


def _as_run(program: str, arguments: list[str], directory: Path) -> tuple[str, list[str]] | None:
    """Another clang's target; and its arguments, with what wrappers add and its system headers."""
    log = _answer((program, "-###", "-frecord-command-line", *arguments), directory)[1]
    target = re.search(r"^Target: (\S+)", log, re.MULTILINE)
    lines = (line for line in log.splitlines() if '"-cc1"' in line)
    job = split_response_file(next(lines, ""))
    if not target or not job:
        return None
    for recorded in cc1.values(job, "-record-command-line"):
        # Only spaces and backslashes are escaped in it.
        words = [re.sub(r"\\(.)", r"\1", w) for w in re.findall(r"(?:\\.|[^ ])+", recorded)]
        arguments = [word for word in words[1:] if word not in ("-###", "-frecord-command-line")]
        arguments = cc1.Flags("--config ", "--config=*").removed_from(arguments)
    built_in = [os.path.join(folder, "include") for folder in cc1.values(job, "-resource-dir")]
    flags, kind = ["-nostdlibinc"], "-isystem"
    for flag, folder in itertools.pairwise(job):
        if flag in ("-internal-isystem", "-internal-externc-isystem"):
            kind = "-idirafter" if folder in built_in else kind
            flags += [] if folder in built_in else [kind + folder]
    return target[1], [*arguments, *flags]


def _without_plugins(arguments: Sequence[str]) -> list[str]:
    kept: list[str] = []
    rest = iter(options(_OF_ONE_CLANG.removed_from(arguments)))
    for option in rest:
        if option[0] == "-Xclang" and _PLUGIN_FLAG.fullmatch(option[1]):
            next(rest, None)
        else:
            kept += option
    return kept
