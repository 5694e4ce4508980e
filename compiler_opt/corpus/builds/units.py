"""From a database's entry to the compile in it, if there is one."""

from __future__ import annotations

import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files
from compiler_opt.corpus.builds import shell, zig
from compiler_opt.corpus.builds.database import Entry
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1

_LAUNCHERS = {"ccache", "sccache", "buildcache", "distcc", "icecc", "env"}
_SEPARATORS = {"&&", "||", ";", "|"}
_COMPILER = re.compile(r"(?:(.+-.+|avr|msp430)-)?(clang\+\+|clang|[gc]\+\+|g?cc)(?:-[\w.-]+)?")
_ZIG_SCRIPT = re.compile(r"zig[-_]?(cc|c\+\+|cxx|cpp|clang(\+\+)?)([-.].*)?")
_OTHER_TOOL = re.compile(r"(gcc-(ar|nm|ranlib)|clang-(format|tidy|scan-deps|tblgen))(-[\d.]+)?$")
_NO_LAUNCHER = re.compile(r"echo|printf|which|zig|clang-.*")
_REDIRECTS = (">", "1>", "2>", "&>")
_OTHER_FORMATS = {"cl": "COFF", "clang-cl": "COFF"}
_EMSCRIPTEN = ("emcc", "em++")
_SOURCES = {".c", ".i", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CC", ".CPP", ".ii"}
_SOURCES |= {".m", ".mm", ".cppm", ".ccm", ".cxxm", ".ll", ".bc"}
_ASSEMBLY = {".s", ".sx", ".asm"}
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

    @property
    def object_path(self) -> str:
        """The real path of the output, for a unit of `Steps`, which always names it."""
        return os.path.realpath(self.directory / cc1.values(self.arguments, "-o")[-1])


class UnitReader:
    """Reads the entries of one database, sharing what they have in common."""

    def __init__(self) -> None:
        self._folder: Callable[[str], Path] = functools.cache(Path)
        self._response = functools.lru_cache(256)(_read_response_file)

    def read(self, entry: Entry) -> Unit:
        """Raises CompilerOptError if a response file cannot be read."""
        directory, words = _compile_step(entry)
        words = without_launchers(zig.as_one_word(words, directory))
        source = os.path.join(entry.directory, entry.file)
        if os.path.splitext(source)[1] in _SOURCES | _HEADERS or "-x" in words:
            words = list(self.expand(words, directory))
        return Unit(self._folder(directory), tuple(map(sys.intern, words)), "", source)

    def expand(self, words: Sequence[str], directory: str) -> Iterator[str]:
        """With the words of each response file in place of its name."""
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


def is_compiler(program: str) -> bool:
    name = os.path.basename(program)
    return bool(
        _COMPILER.fullmatch(name) or _ZIG_SCRIPT.fullmatch(name)
    ) and not _OTHER_TOOL.search(name)


def is_source(path: str) -> bool:
    suffix = os.path.splitext(path)[1]
    return suffix in _SOURCES or suffix.lower() in _ASSEMBLY


def is_launcher(word: str) -> bool:
    return os.path.basename(word) in _LAUNCHERS or bool(re.match(r"[A-Za-z_]\w*=", word))


def without_launchers(words: Sequence[str]) -> list[str]:
    """From the tool on: less `ccache`, and whatever else is given a compiler to run."""
    words = list(itertools.dropwhile(is_launcher, words))
    if not words or is_compiler(words[0]) or _NO_LAUNCHER.fullmatch(os.path.basename(words[0])):
        return words
    for at in (1, *(at + 1 for at, word in enumerate(words) if word == "--")):
        rest = list(itertools.dropwhile(is_launcher, words[at:]))
        if rest and is_compiler(rest[0]):
            return rest
    return words


def simple_commands(entry: Entry) -> Iterator[tuple[str, list[str]]]:
    """Of a line such as `cd x && cc -c a.c > log`: each command's folder, and its words."""
    directory = entry.directory
    for separator, group in itertools.groupby(entry.words, _SEPARATORS.__contains__):
        words = list(itertools.takewhile(lambda word: not word.startswith(_REDIRECTS), group))
        if len(words) == 2 and words[0] == "cd":
            directory = os.path.join(directory, words[1])
        elif not separator:
            yield directory, words


def _compile_step(entry: Entry) -> tuple[str, list[str]]:
    if _SEPARATORS.isdisjoint(entry.words):
        return entry.directory, entry.words
    return next((step for step in simple_commands(entry) if "-c" in step[1]), (entry.directory, []))


def reason_to_skip(unit: Unit) -> str | None:
    """Why the command gives no IR, or None if it does."""
    words, suffix = unit.arguments, os.path.splitext(unit.source)[1]
    name = os.path.basename(words[0]).removesuffix(".exe") if words else ""
    if name in _EMSCRIPTEN:
        raise CompilerOptError(
            f"{unit.source_path} is compiled by Emscripten's {name}, "
            "whose link cannot be replayed, since it rewrites what wasm-ld makes",
            "build the same code with clang --target=wasm32-wasi",
        )
    if name in _OTHER_FORMATS:
        raise CompilerOptError(
            f"{unit.source_path} is compiled by {name}, whose objects are {_OTHER_FORMATS[name]}; "
            "only ELF and WebAssembly can be measured",
            "build the same code for an ELF target, such as Linux or bare metal",
        )
    language = next((word[2:] for word in words if word.startswith("-x")), None)
    if language == "" and words[-1] != "-x":
        language = words[words.index("-x") + 1]
    language = language or ""
    if language.startswith("assembler") or suffix.lower() in _ASSEMBLY:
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
