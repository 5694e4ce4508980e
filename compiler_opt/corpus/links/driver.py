"""From a build's link command to the linker's own, by asking the compiler what it would run."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compiler_opt.corpus.builds import zig
from compiler_opt.corpus.builds.steps import LinkCommand
from compiler_opt.corpus.builds.units import UnitReader, is_compiler
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.clang_for_gcc import links
from compiler_opt.toolchain.clang_for_gcc.compiles import choosing
from compiler_opt.toolchain.link.replay import lld_name
from compiler_opt.toolchain.llvm import Llvm

_LINKER_CHOICE = cc1.Flags("-fuse-ld=*", "--ld-path=*")
# The driver acts on these itself, even when it runs nothing.
_DRIVER_EFFECTS = cc1.Flags("-MJ ", "-MJ*", "-save-temps*", "--save-temps*", "-v")


@dataclass(frozen=True)
class LinkerCommand:
    program: str  # absolute
    arguments: tuple[str, ...]  # with no response file
    replaced: str | None = None  # the build's own linker, if lld stands in for it
    post_processor: str | None = None  # what the compiler runs on the linker's output
    mends_scripts: bool = False  # they were written for GNU ld, and clang-for-gcc gives them to lld

    @property
    def is_wasm(self) -> bool:
        return _is_wasm_ld(self.program)

    @property
    def has_gcc_plugin(self) -> bool:
        """GCC passes its LTO plugin to every link."""
        return any("liblto_plugin" in word for word in self.arguments)

    @property
    def is_lld(self) -> bool:
        return self.is_wasm or any(
            "lld" in os.path.basename(p) for p in (self.program, os.path.realpath(self.program))
        )

    def by_lld(self, llvm: Llvm, flags: Sequence[str]) -> LinkerCommand:
        """The same link by the lld of `llvm`, with more flags."""
        program = str(llvm.tool(lld_name(self.is_wasm)))
        arguments = tuple(links.for_lld(self.arguments, flags))
        return replace(self, program=program, arguments=arguments, mends_scripts=not self.is_lld)


def gcc_lto(link: LinkCommand, linker: LinkerCommand) -> tuple[list[str], dict[str, str]]:
    """The arguments and the environment with which GNU ld, in any folder, has GCC do its LTO."""
    plugin = [w for w in linker.arguments if w.startswith("-plugin") or "liblto_plugin" in w]
    flags = [*choosing(link.words[1:]), *(w for w in link.words if w.startswith("-flto"))]
    # Specs files have done their work, and may be named from the build's folder.
    flags = cc1.Flags("-specs ", "--specs ", "-specs=*", "--specs=*").removed_from(flags)
    program = process.located(link.words[0], link.directory)
    quoted = " ".join("'" + flag.replace("'", r"'\''") + "'" for flag in flags or ["-flto"])
    return (
        [re.sub(r"(?<=-fresolution=).*", "~resolution", word) for word in plugin],
        {"COLLECT_GCC": program, "COLLECT_GCC_OPTIONS": quoted},
    )


def linker_command(link: LinkCommand, llvm: Llvm) -> LinkerCommand:
    """Raises CompilerOptError if the compiler refuses the command, or the linker is missing."""
    words, replaced, post_processor = list(link.words), None, None
    behind = None if link.runs_linker_itself else zig.zig_behind(words[0], link.directory)
    if behind and (job := zig.linker_job(words, link.output, link.directory, behind)):
        words = job
    elif not link.runs_linker_itself:
        words = _last_job(link.words, link.directory)
        if _is_wasm_ld(words[0]) and _is_wasm_opt(_jobs(link.words, link.directory)[-1][0]):
            post_processor = "wasm-opt"
        elif any("LLVMgold" in word for word in words):
            # Only lld can load a policy into an LTO link, so policy.cmake chooses it.
            replaced = os.path.basename(words[0])
            lld = ["-fuse-ld=lld", f"--ld-path={llvm.tool('ld.lld')}"]
            words = _last_job([*_LINKER_CHOICE.removed_from(link.words), *lld], link.directory)
    elif any("LLVMgold" in word for word in words):
        replaced, words[0] = os.path.basename(words[0]), str(llvm.tool("ld.lld"))
    if "wasm-component-ld" in os.path.basename(words[0]):
        raise CompilerOptError(
            "it is a WebAssembly component, and only a module can be measured "
            "(link one with -fuse-ld=lld)"
        )
    program = process.which(words[0], link.directory)
    if program is None:
        raise CompilerOptError(f"its linker {words[0]} is not installed")
    arguments = tuple(UnitReader().expand(words[1:], link.directory))
    return LinkerCommand(program, arguments, replaced, post_processor)


def _is_wasm_ld(program: str) -> bool:
    return "wasm-ld" in os.path.basename(program)


def _is_wasm_opt(program: str) -> bool:
    return "wasm-opt" in os.path.basename(program)


def _jobs(words: Sequence[str], directory: str) -> list[list[str]]:
    command = [words[0], "-###", *_DRIVER_EFFECTS.removed_from(words[1:])]
    done = process.run(command, env={"LC_ALL": "C"}, cwd=Path(directory))
    jobs = links.jobs_in(done.stderr)
    if done.status != 0 or not jobs or re.search(r"^\S+: error: ", done.stderr, re.MULTILINE):
        raise CompilerOptError(f"{words[0]} refuses the command: {cc1.Rejected(done).message}")
    return jobs


def _last_job(words: Sequence[str], directory: str) -> list[str]:
    """The linker's. Clang may add wasm-opt after it, if it finds that on PATH."""
    job = [job for job in _jobs(words, directory) if not _is_wasm_opt(job[0])][-1]
    if is_compiler(job[0]):  # for some targets clang leaves the link to GCC
        return _last_job(job, directory)
    if os.path.basename(job[0]) == "collect2":
        chosen = [word.partition("=")[2] for word in job if word.startswith("-fuse-ld=")]
        asked = [words[0], *(w for w in words if w.startswith("-B"))]
        asked.append("-print-prog-name=" + ".".join(["ld", *chosen[-1:]]))
        linker = process.output_of(asked, "find the linker", cwd=Path(directory)).strip()
        return [linker, *_LINKER_CHOICE.removed_from(job[1:])]
    return job
