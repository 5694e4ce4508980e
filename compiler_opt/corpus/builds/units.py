"""From a database's entry to the compile in it, if there is one."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files
from compiler_opt.corpus.builds import shell
from compiler_opt.corpus.builds.database import Entry
from compiler_opt.errors import CompilerOptError

_LAUNCHERS = {"ccache", "sccache", "buildcache", "distcc", "icecc", "env"}
_SEPARATORS = {"&&", "||", ";", "|"}
_COMPILER = re.compile(r"(?:(.+-.+|avr|msp430)-)?(clang\+\+|clang|[gc]\+\+|g?cc)(?:-[\w.-]+)?")
_OTHER_FORMATS = {"cl": "COFF", "clang-cl": "COFF", "emcc": "Wasm", "em++": "Wasm"}
_SOURCES = {".c", ".i", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CC", ".CPP", ".ii"}
_SOURCES |= {".m", ".mm", ".cppm", ".ccm", ".cxxm", ".ll", ".bc"}
_HEADERS = {".h", ".hh", ".hpp", ".hxx", ".H"}
_MAX_RESPONSE_FILES = 1000

PRECOMPILED_HEADER = "precompiled header"


@dataclass(frozen=True, slots=True)
class Unit:
    """One compile of a build."""

    directory: Path
    arguments: tuple[str, ...]  # the compiler first
    project: str
    source: str  # absolute, or from `directory`

    @property
    def source_path(self) -> str:
        return os.path.normpath(os.path.join(self.directory, self.source))

    @property
    def output_path(self) -> str | None:
        for at in reversed(range(1, len(self.arguments))):
            word = self.arguments[at]
            if self.arguments[at - 1] == "-o":
                return os.path.normpath(os.path.join(self.directory, word))
            if word.startswith("-o") and word.endswith((".o", ".obj", ".pch", ".gch")):
                return os.path.normpath(os.path.join(self.directory, word[2:]))
        return None


class UnitReader:
    """Reads the entries of one database, sharing what they have in common."""

    def __init__(self) -> None:
        self._folder: Callable[[str], Path] = functools.cache(Path)
        self._response = functools.lru_cache(256)(_read_response_file)

    def read(self, entry: Entry) -> Unit:
        """Raises CompilerOptError if a response file cannot be read."""
        directory, words = _compile_step(entry)
        start = 0
        while start < len(words) and _is_launcher(words[start]):
            start += 1
        words = words[start:]
        source = os.path.join(entry.directory, entry.file)
        if os.path.splitext(source)[1] in _SOURCES | _HEADERS or "-x" in words:
            words = list(self._expand(words, directory))
        return Unit(self._folder(directory), tuple(map(sys.intern, words)), "", source)

    def _expand(self, words: Sequence[str], directory: str) -> Iterator[str]:
        pending, opened = list(reversed(words)), 0
        while pending:
            word = pending.pop()
            if not word.startswith("@"):
                yield word
                continue
            path = os.path.join(directory, word[1:])
            opened += 1
            if opened > _MAX_RESPONSE_FILES:
                raise CompilerOptError(f"the response file {path} includes itself")
            pending += reversed(self._response(path))


def _read_response_file(path: str) -> list[str]:
    try:
        words = shell.split(files.read_text(Path(path)))
    except ValueError as error:
        raise CompilerOptError(f"the response file {path} cannot be read: {error}") from None
    except CompilerOptError as error:
        raise CompilerOptError(
            f"response file: {error.message} (build first; for Ninja, use -t compdb -x)"
        ) from None
    if "\0" in "".join(words):
        raise CompilerOptError(f"the response file {path} holds a NUL character")
    return words


def _is_launcher(word: str) -> bool:
    return os.path.basename(word) in _LAUNCHERS or bool(re.match(r"[A-Za-z_]\w*=", word))


def _compile_step(entry: Entry) -> tuple[str, list[str]]:
    """Of a line such as `cd x && cc -c a.c && touch b`: where the compile runs, and its words."""
    if _SEPARATORS.isdisjoint(entry.words):
        return entry.directory, entry.words
    steps: list[list[str]] = [[]]
    for word in entry.words:
        if word in _SEPARATORS:
            steps.append([])
        else:
            steps[-1].append(word)
    directory = entry.directory
    for step in steps:
        if len(step) == 2 and step[0] == "cd":
            directory = os.path.join(directory, step[1])
        elif "-c" in step:
            return directory, step
    return entry.directory, []


def reason_to_skip(unit: Unit) -> str | None:
    """Why the command gives no IR, or None if it does."""
    words, suffix = unit.arguments, os.path.splitext(unit.source)[1]
    name = os.path.basename(words[0]).removesuffix(".exe") if words else ""
    if name in _OTHER_FORMATS:
        raise CompilerOptError(
            f"{unit.source_path} is compiled by {name}, whose objects are {_OTHER_FORMATS[name]}; "
            "only ELF can be measured",
            "build the same code for an ELF target, such as Linux or bare metal",
        )
    language = next((word[2:] for word in words if word.startswith("-x")), None)
    if language == "" and words[-1] != "-x":
        language = words[words.index("-x") + 1]
    language = language or ""
    if language.startswith("assembler") or suffix.lower() in (".s", ".sx", ".asm"):
        return "assembly"
    if (
        "-emit-pch" in words
        or language.endswith("-header")
        or (suffix in _HEADERS and not language)
    ):
        return PRECOMPILED_HEADER
    compiles = "-c" in words or _COMPILER.fullmatch(name)
    if not compiles or not {"-E", "-M", "-MM", "-fsyntax-only", "-cc1"}.isdisjoint(words):
        return "not a compile"
    if suffix in (".o", ".obj", ".a", ".so"):
        return "not a compile"
    if suffix not in _SOURCES and not language.startswith(("c", "objective-c")):
        return "another language"
    return None


def implied_flags(compiler: str) -> list[str]:
    """What a name such as `aarch64-linux-gnu-g++-12` says."""
    name = os.path.basename(compiler)
    flags = ["--driver-mode=g++"] if "++" in name else []
    match = _COMPILER.fullmatch(name)
    return [*flags, f"--target={match[1]}"] if match and match[1] else flags
