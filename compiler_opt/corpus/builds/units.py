"""From a database's entry to the compile in it, if there is one."""

from __future__ import annotations

import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compiler_opt.corpus.builds import shell, zig
from compiler_opt.corpus.builds.database import Entry
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.clang_for_gcc import launch
from compiler_opt.toolchain.clang_for_gcc.words import (
    expanded,
    has_compiler_name,
    inputs,
    read_response_file,
)

_LAUNCHERS = {"ccache", "sccache", "buildcache", "distcc", "icecc", "env"}
_SEPARATORS = {"&&", "||", ";", "|"}
_ZIG_SCRIPT = re.compile(r"zig[-_]?(cc|c\+\+|cxx|cpp|clang(\+\+)?)([-.].*)?")
_OTHER_TOOL = re.compile(r"(gcc-(ar|nm|ranlib)|clang-(format|tidy|scan-deps|tblgen))(-[\d.]+)?$")
_NO_LAUNCHER = re.compile(r"echo|printf|which|zig|clang-.*")
_REDIRECTS = (">", "1>", "2>", "&>")
_OTHER_FORMATS = {"cl": "COFF", "clang-cl": "COFF"}
_EMSCRIPTEN = ("emcc", "em++")
_COMPILED = re.compile(r"(objective-)?c(\+\+)?(-module)?|.*cpp-output|ir|pcm")
# What a compiler is given, and no launcher is.
_COMPILER_FLAG = re.compile(r"-[co]$|-[IDO]\S|--(cc|cxx|compiler)$")
_CHANGE_NOTHING = {"rm", "echo", "printf", "test", "touch", "chmod", "make", "gmake", "ninja"}

ASSEMBLY, PRECOMPILED_HEADER = "assembly", "precompiled header"


@dataclass(frozen=True, slots=True)
class Unit:
    """One compile of a build."""

    directory: Path
    arguments: tuple[str, ...]  # the compiler first
    project: str
    source: str  # absolute, or from `directory`
    added: int = 0  # how many of the last arguments are not the build's own

    @property
    def as_built(self) -> tuple[str, ...]:
        return self.arguments[: len(self.arguments) - self.added]

    def plus(self, *flags: str) -> Unit:
        return replace(self, arguments=(*self.arguments, *flags), added=self.added + len(flags))

    @property
    def source_path(self) -> str:
        return os.path.normpath(os.path.join(self.directory, self.source))

    @property
    def language(self) -> str | None:
        """As `-x` names it. The suffix counts only if the command does not say."""
        given, name = inputs(self.arguments), os.path.basename(self.source)
        named = [given[path] for path in given if os.path.basename(path) == name]
        return named[-1] if named else _language_by_suffix(self.source)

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
        self._response = functools.lru_cache(256)(read_response_file)

    def read(self, entry: Entry) -> Unit:
        """Raises CompilerOptError if a response file cannot be read."""
        directory, words = _compile_step(entry)
        words = without_launchers(zig.as_one_word(words, directory), directory)
        source = os.path.join(entry.directory, entry.file)
        if _language_by_suffix(source) not in (None, "assembler") or "-c" in words:
            words = self.expand(words, directory)
        given = inputs(words)
        sources = [os.path.join(directory, path) for path in given if given[path]]
        if len(sources) == 1 and os.path.basename(source) not in map(os.path.basename, given):
            source = sources[0]  # for editors, a header may be listed with its includer's command
        return Unit(self._folder(directory), tuple(map(sys.intern, words)), "", source)

    def expand(self, words: Sequence[str], directory: str) -> list[str]:
        """`words`, with the words of each response file in place of its name."""
        try:
            found = expanded(words, directory, self._response)
        except OSError as error:
            raise CompilerOptError(f"response file {error.filename}: {error.strerror}") from None
        if missing := next((word[1:] for word in found if word.startswith("@")), None):
            raise CompilerOptError(
                f"the response file {os.path.join(directory, missing)} does not exist "
                "(build first; for Ninja, use -t compdb -x)"
            )
        return found


def is_compiler(program: str) -> bool:
    name = os.path.basename(program)
    return bool(has_compiler_name(name) or _ZIG_SCRIPT.fullmatch(name)) and not _OTHER_TOOL.search(
        name
    )


def is_source(path: str) -> bool:
    return _language_by_suffix(path) not in (None, "c-header")


def _language_by_suffix(path: str) -> str | None:
    return inputs(["cc", path]).get(path)


def is_launcher(word: str) -> bool:
    return os.path.basename(word) in _LAUNCHERS or bool(re.match(r"[A-Za-z_]\w*=", word))


def behind_ours(words: Sequence[str]) -> list[str]:
    """The build's own command, if the words run it through clang-for-gcc."""
    at = next((at for at, w in enumerate(words[:3]) if os.path.basename(w) == launch.NAME), None)
    return list(words) if at is None else launch.split(words[at + 1 :])[2]


def without_launchers(words: Sequence[str], directory: str = "") -> list[str]:
    """The command without the programs, such as `ccache`, that stand before its tool."""
    words = behind_ours(list(itertools.dropwhile(is_launcher, words)))
    if len(words) < 2 or _NO_LAUNCHER.fullmatch(os.path.basename(words[0])):
        return words
    if is_compiler(words[1]):
        return without_launchers(words[1:], directory)
    if is_compiler(words[0]):
        return words
    for at, word in enumerate(words[1:], 1):
        if _COMPILER_FLAG.match(word) and "--" not in words[at:]:
            break
        rest = words[at + 1 :]
        compiles = "-c" in rest or "-o" in rest or words[at - 1] == "--"
        if compiles and word[:1] != "-" and not is_launcher(word) and is_compiler(word):
            return without_launchers(words[at:], directory)
    # A compiler of any name is a program, where an input is none.
    if "-c" in words and not is_source(words[1]) and process.which(words[1], directory):
        return without_launchers(words[1:], directory)
    return words


def simple_commands(entry: Entry, redirections: bool = False) -> Iterator[tuple[str, list[str]]]:
    """Splits a line such as `cd x && cc -c a.c > log` into each command's folder and words."""
    directory, ends = entry.directory, () if redirections else _REDIRECTS
    for separator, group in itertools.groupby(entry.words, _SEPARATORS.__contains__):
        words = list(itertools.takewhile(lambda word: not word.startswith(ends), group))
        if len(words) == 2 and words[0] == "cd":
            directory = os.path.join(directory, words[1])
        elif not separator:
            yield directory, words


def files_named(entry: Entry) -> set[str]:
    """The real paths that a line's words could name, as arguments or in redirections.

    The programs that it runs are not among them, nor what its compilers are given.
    """
    if entry.words[0].endswith("sh") and entry.words[1:2] == ["-c"]:  # a line for a shell
        entry = Entry(entry.directory, entry.file, shell.words_if_any(" ".join(entry.words[2:])))
    found = set()
    for directory, line in simple_commands(entry, redirections=True):
        words = list(itertools.dropwhile(is_launcher, line))
        if words and not (is_compiler(words[0]) or os.path.basename(words[0]) in _CHANGE_NOTHING):
            names = (re.sub(r"^(\d?>+|<|[^=]*=)", "", word) for word in words[1:])
            found |= {os.path.realpath(os.path.join(directory, name)) for name in names}
    return found


def _compile_step(entry: Entry) -> tuple[str, list[str]]:
    if _SEPARATORS.isdisjoint(entry.words):
        return entry.directory, entry.words
    return next((step for step in simple_commands(entry) if "-c" in step[1]), (entry.directory, []))


def reason_to_skip(unit: Unit) -> str | None:
    """Why the command gives no IR, or None if it does."""
    words, language = unit.arguments, unit.language or ""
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
    if language.startswith("assembler"):
        return ASSEMBLY
    if "-emit-pch" in words or language.endswith("-header"):
        return PRECOMPILED_HEADER
    compiles = "-c" in words or has_compiler_name(name)
    if not compiles or not {"-E", "-M", "-MM", "-fsyntax-only", "-cc1"}.isdisjoint(words):
        return "not a compile"
    if unit.source.endswith((".o", ".obj", ".a", ".so")):
        return "not a compile"
    return None if _COMPILED.fullmatch(language) else "another language"
