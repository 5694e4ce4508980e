"""Sorts a build's commands into compiles, archives and links, each by the file that it makes."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from compiler_opt.corpus.builds import zig
from compiler_opt.corpus.builds.database import Entry
from compiler_opt.corpus.builds.derived import Derivations
from compiler_opt.corpus.builds.units import (
    Unit,
    UnitReader,
    is_compiler,
    is_source,
    simple_commands,
    without_launchers,
)
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1
from compiler_opt.toolchain.clang_for_gcc.words import (
    COMPILER_CHECK,
    TAKE_A_VALUE,
    is_linker,
    output_of,
)

_ARCHIVER = re.compile(r"(.+-)?ar(-[\d.]+)?")
_EDITOR = re.compile(r"(.+-)?(objcopy|strip)(-[\d.]+)?")
_MAKES_NO_CODE = re.compile(
    r"-(E|S|M|MM|###|fsyntax-only|-precompile|cc1|cc1as|-version|-?print-.*|dump\w+)"
)
# With one of these, objcopy reads or writes something else than an object for a link.
_CONVERTS = re.compile(r"-[IO]|--(input-target|output-target|dump-section|only-keep-debug)")
_OBJECT = re.compile(r"[^-=][^=]*\.(o|obj|lo|a)")
_OUTPUT = cc1.Flags("-o ", "--output ", "--output=*")
_ARCHIVER_SETTINGS = cc1.Flags("--plugin ", "--target ")


@dataclass(frozen=True)
class LinkCommand:
    directory: str
    words: tuple[str, ...]  # a compiler or a linker first; names no source
    output: str  # as the command spells it

    @property
    def runs_linker_itself(self) -> bool:
        return is_linker(self.words[0])


@dataclass
class ArchiveCommand:
    members: dict[str, None] = field(default_factory=dict)  # paths, in order
    thin: bool = False


@dataclass(frozen=True)
class EditCommand:
    """A run of objcopy or strip on an object or an archive."""

    directory: str
    program: str
    options: tuple[str, ...]  # without the input and the output
    source: str  # the input's real path, which may be the output's too


@dataclass
class Steps:
    """Each mapping is by the real path of the file that is made."""

    compiles: dict[str, Unit] = field(default_factory=dict)
    archives: dict[str, ArchiveCommand] = field(default_factory=dict)
    links: dict[str, LinkCommand] = field(default_factory=dict)
    edits: dict[str, list[EditCommand]] = field(default_factory=dict)  # in order
    others: list[Entry] = field(default_factory=list)  # lines with a command that is none of these
    programs: set[str] = field(default_factory=set)  # that other commands run, by real path
    _wrappers: set[str] = field(default_factory=set)  # what compiled may link, whatever its name

    @functools.cached_property
    def derivations(self) -> Derivations:
        return Derivations(self.others)

    def add(self, entries: Iterable[Entry]) -> list[str]:
        """Takes in these command lines, and gives the outputs of the links among them."""
        reader, linked = UnitReader(), {}
        for entry in entries:
            for directory, line in simple_commands(entry):
                if not (words := without_launchers(zig.as_one_word(line, directory), directory)):
                    continue
                compiles = is_compiler(words[0]) or ("-c" in words and entry.file in words)
                compiles = compiles or words[0] in self._wrappers
                if not (compiles or is_linker(words[0]) or is_archiver(words[0])):
                    self.programs.add(real_path(directory, words[0]))
                    is_edit = is_editor(words[0]) and self._edit(directory, words)
                    if not is_edit and self.others[-1:] != [entry]:
                        self.others.append(entry)
                    continue
                with contextlib.suppress(CompilerOptError):  # it is reported if it is needed
                    words = list(reader.expand(words, directory))
                if compiles and "--" in line and "-c" not in words:
                    # The launcher of policy.cmake hands this flag on to the linker.
                    ahead = line[: line.index("--")]
                    words += [f"-Wl,{w}" for w in ahead if w.startswith("--load-pass-plugin=")]
                if compiles and is_source(entry.file):
                    self._wrappers.add(words[0])
                if is_archiver(words[0]):
                    self._archive(directory, words)
                elif link := self._compile_or_link(directory, words, entry.file):
                    linked[real_path(directory, link.output)] = link
        self.links |= linked
        return list(linked)

    def _archive(self, directory: str, words: list[str]) -> None:
        plain = [w for w in _ARCHIVER_SETTINGS.removed_from(words[1:]) if not w.startswith("--")]
        count = 1
        while count < len(plain) and plain[count].startswith("-"):
            count += 1
        letters, paths = "".join(plain[:count]), plain[count:]
        paths = paths[any(letter in letters for letter in "abi") :]  # the member to insert beside
        if paths and ("r" in letters or "q" in letters):
            archive = self.archives.setdefault(real_path(directory, paths[0]), ArchiveCommand())
            archive.members |= dict.fromkeys(os.path.join(directory, path) for path in paths[1:])
            archive.thin |= "T" in letters or "--thin" in words

    def _edit(self, directory: str, words: list[str]) -> bool:
        paths = [
            w for w in words[1:] if _OBJECT.fullmatch(w) or real_path(directory, w) in self.compiles
        ]
        if not paths or any(map(_CONVERTS.match, words)):
            return False
        if "strip" not in os.path.basename(words[0]):
            sources = {paths[-1]: paths[0]}
        elif output := output_of(words):
            sources = {output: next((path for path in paths if path != output), output)}
        else:
            sources = {path: path for path in paths}
        options = tuple(word for word in _OUTPUT.removed_from(words[1:]) if word not in paths)
        for output, source in sources.items():
            edit = EditCommand(directory, words[0], options, real_path(directory, source))
            if edit not in (edits := self.edits.setdefault(real_path(directory, output), [])):
                edits.append(edit)
        return True

    def _compile_or_link(self, directory: str, words: list[str], file: str) -> LinkCommand | None:
        output = output_of(words)
        if any(
            COMPILER_CHECK.search(os.path.join(directory, word))
            for word in (output or "", words[-1])
        ):
            return None
        if is_linker(words[0]):
            return LinkCommand(directory, tuple(words), output) if output else None
        values = {at + 1 for at, word in enumerate(words) if word in TAKE_A_VALUE}
        flags = [word for at, word in enumerate(words) if at not in values and word[:1] == "-"]
        inputs = [at for at in range(1, len(words)) if at not in values and words[at][:1] != "-"]
        for_linker = output and any(word.startswith(("-Wl,", "-Xlinker", "-l")) for word in flags)
        if not (inputs or for_linker) or any(map(_MAKES_NO_CODE.fullmatch, flags)):
            return None
        sources = [at for at in inputs if is_source(words[at])]
        if "-c" in flags:
            for at in sources or [at for at in inputs if words[at] == file] or inputs[-1:]:
                self._compile(directory, words, at, sources, output or f"{Path(words[at]).stem}.o")
            return None
        output, linked = output or "a.out", list(words)
        for at in sources:  # compiled and linked by one command
            linked[at] = f"{output}-{at}-{Path(words[at]).stem}.o"
            self._compile(directory, [*words, "-c"], at, inputs, linked[at])
        # Given like this, the driver does not ask for an object file to exist.
        passed = (["-Xlinker", word] if at in inputs else [word] for at, word in enumerate(linked))
        return LinkCommand(directory, tuple(word for pair in passed for word in pair), output)

    def _compile(
        self, directory: str, words: list[str], source: int, inputs: list[int], output: str
    ) -> None:
        kept = [word for at, word in enumerate(words) if at == source or at not in inputs]
        if cc1.values(kept, "-o") != [output]:
            kept = [w for w in _OUTPUT.removed_from(kept) if w != f"-o{output}"] + ["-o", output]
        unit = Unit(Path(directory), tuple(kept), "", os.path.join(directory, words[source]))
        self.compiles[real_path(directory, output)] = unit


def is_archiver(program: str) -> bool:
    return bool(_ARCHIVER.fullmatch(os.path.basename(program)))


def is_editor(program: str) -> bool:
    return bool(_EDITOR.fullmatch(os.path.basename(program)))


def real_path(directory: str | Path, path: str) -> str:
    return os.path.realpath(os.path.join(directory, path))
