"""The arguments that compile a corpus's modules with the clang at hand."""

from __future__ import annotations

import os
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.corpus.description import DESCRIPTION, member
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.llvm import Llvm

BARE_FLAGS = ("-Oz", "-ffunction-sections", "-fdata-sections")

_UNSPECIFIED = ("<UNSPECIFIED>",)  # what extract_ir leaves for a ThinLTO link's command
_FIX = f'extract the corpus again, or give {DESCRIPTION} a "global_command_override"'
# Flags that differ between the supported versions, and do not change the code.
_HARMLESS = {"-fdwarf2-cfi-asm", "-gkey-instructions", "-fprofile-instrument-use=clang"}


class Commands:
    """For one corpus. Modules with equal arguments share them, and clang is asked once."""

    def __init__(self, llvm: Llvm, folder: Path, override: tuple[str, ...] | None) -> None:
        self._llvm, self._folder, self._override = llvm, folder, override
        self._from_driver: dict[tuple[tuple[str, ...], str | None], tuple[str, ...]] = {}
        self._adapted: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._accepted: set[str] = set()
        self._unknown: set[str] = set()

    def of(self, name: str, triple: str | None, pre_link: bool = False) -> tuple[str, ...]:
        given = self._override
        if given is None or (not given and member(self._folder, name, ".cmd").exists()):
            origin = member(self._folder, name, ".cmd")
            given = _read(origin)
        else:
            origin = self._folder / DESCRIPTION
        if given[:1] != ("-cc1",):
            flags = BARE_FLAGS if given in ((), _UNSPECIFIED) else given
            given = self._through_driver(flags, triple, origin)
        arguments = cc1.for_ir(given, pre_link)
        if arguments not in self._adapted:
            placed = cc1.relocate(arguments, self._place)
            self._adapted[arguments] = self._known_to_clang(placed, origin)
        return self._adapted[arguments]

    def _through_driver(
        self, flags: tuple[str, ...], triple: str | None, origin: Path
    ) -> tuple[str, ...]:
        if (flags, triple) not in self._from_driver:
            target = [f"--target={triple}"] if triple else []
            command = [*target, *flags, "-c", "-x", "ir", os.devnull]
            try:
                jobs = cc1.from_driver(self._llvm, command, process.Limits())
            except cc1.Rejected as error:
                raise CompilerOptError(
                    f"clang rejects the command for {self._folder}:\n{error.message}",
                    f'mend "global_command_override" in {origin}',
                ) from None
            if not jobs:
                raise CompilerOptError(f"the command in {origin} compiles nothing", _FIX)
            self._from_driver[flags, triple] = tuple(jobs[-1])
        return self._from_driver[flags, triple]

    def _place(self, path: str) -> str | None:
        if (self._folder / path).is_file():
            return str(self._folder / path)
        progress.say(f"{self._folder}: compiling without {path}, which is missing")
        return None

    def _known_to_clang(self, arguments: tuple[str, ...], origin: Path) -> tuple[str, ...]:
        """Each version of clang has a few -cc1 flags that others lack."""
        if not {a for a in arguments if a.startswith("-")} <= self._accepted | self._unknown:
            done = process.run([self._llvm.clang, *arguments, "-version"])
            unknown = cc1.Rejected(done).unknown
            for flag in sorted(unknown - self._unknown - _HARMLESS):
                progress.say(f"{origin}: leaving out {flag}, unknown to clang {self._llvm.major}")
            self._unknown |= unknown
            self._accepted |= set(arguments) - unknown
        kept = []
        for before, argument in zip(("", *arguments), arguments, strict=False):
            its_value = before in self._unknown and not argument.startswith("-")
            if argument not in self._unknown and not its_value:
                kept.append(argument)
        return tuple(kept)


def _read(path: Path) -> tuple[str, ...]:
    if not path.exists():
        raise CompilerOptError(f"{path}, the module's command, is missing", _FIX)
    text = files.read_text(path, _FIX, errors="surrogateescape", newline="").strip("\0 \r\n")
    if not text:
        raise CompilerOptError(
            f"{path}, the module's command, is empty\n"
            "extract_ir writes such files when the build embedded only the bitcode.",
            f"build with -Xclang -fembed-bitcode=all and {_FIX}",
        )
    if not text.startswith("-cc1\0"):
        raise CompilerOptError(
            f"{path} is not a command that starts with -cc1 and has NUL between its arguments", _FIX
        )
    return tuple(text.split("\0"))
