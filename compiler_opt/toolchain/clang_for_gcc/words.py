"""Reads a compiler's command line: its response files, options and inputs."""

from __future__ import annotations

import errno
import json
import os
import re
from collections.abc import Callable, Sequence

_MAX_RESPONSE_FILES = 1000
_SUFFIXES = {
    "c": ".c .i",
    "c++": ".cc .cp .cpp .cxx .c++ .C .CC .CPP .ii .cppm .ccm .cxxm",
    "objective-c": ".m",
    "objective-c++": ".mm",
    "ir": ".ll .bc",
    "pcm": ".pcm",
    "assembler": ".s .S .sx .asm .ASM",
    "c-header": ".h .hh .hpp .hxx .H",
}
_LANGUAGES = {suffix: name for name, text in _SUFFIXES.items() for suffix in text.split()}
# Flags whose value is the next word, which is thus no input.
TAKE_A_VALUE = {
    *("-o", "-x", "-D", "-U", "-I", "-L", "-l", "-T", "-B", "-u", "-e", "-z", "-target"),
    *("-MF", "-MT", "-MQ", "-MJ", "-include", "-imacros", "-include-pch", "--sysroot", "--param"),
    *("-isystem", "-iquote", "-idirafter", "-isysroot", "-iprefix", "-ivfsoverlay", "-specs"),
    *("-Xlinker", "-Xclang", "-Xassembler", "-Xpreprocessor", "-mllvm", "-resource-dir", "-rpath"),
    *("--config", "--serialize-diagnostics", "-dumpdir", "-dumpbase", "-gcc-toolchain", "--output"),
    *("--specs", "-dumpbase-ext", "-aux-info", "-wrapper", "-imultilib", "--language"),
}
# Where CMake, Meson and Autoconf try the compiler.
COMPILER_CHECK = re.compile(
    r"/CMakeFiles/(\d[\w.-]*/CompilerId|CMakeTmp/|CMakeScratch/|_CMakeLTO)|/meson-private/"
    r"|/conftest[^/]*$|^/dev/null$"
)
_COMPILER = re.compile(r"(?:(.+-.+|avr|msp430)-)?(clang\+\+|clang|[gc]\+\+|g?cc)(?:-[\w.-]+)?")
_LINKER = re.compile(r"(.+-)?ld(\.(bfd|gold|lld|mold))?(-[\d.]+)?|mold")


def split_response_file(text: str) -> list[str]:
    """As clang does. Unlike in a shell, a backslash escapes anything, and a quote may stay open."""
    quoted = r"""'((?:\\.|[^'])*)'?|"((?:\\.|[^"])*)"?"""
    words = (m[0] for m in re.finditer(rf"(?s)(?:\\.|{quoted}|[^ \t\r\n])+", text))

    def plain(piece: re.Match[str]) -> str:
        return piece[3] or re.sub(r"(?s)\\(.)", r"\1", piece[1] or piece[2] or "")

    return list(filter(None, (re.sub(rf"(?s){quoted}|\\(.)", plain, word) for word in words)))


def read_response_file(path: str) -> list[str]:
    """The words of a response file in UTF-8 or UTF-16, both of which clang reads."""
    with open(path, "rb") as file:
        data = file.read()
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError:
        raise OSError(errno.EILSEQ, "it is not text", path) from None
    if "\0" in text:
        raise OSError(errno.EILSEQ, "it holds a NUL character", path)
    return split_response_file(text)


def expanded(
    words: Sequence[str], folder: str = "", read: Callable[[str], list[str]] = read_response_file
) -> list[str]:
    """The words, with each `@FILE` that names a file replaced by the words in it."""
    found, pending, opened = [], list(reversed(words)), 0
    while pending:
        word = pending.pop()
        if word.startswith("@") and os.path.isfile(path := os.path.join(folder, word[1:])):
            opened += 1
            if opened > _MAX_RESPONSE_FILES:
                raise OSError(errno.ELOOP, "it includes itself", path)
            pending += reversed(read(path))
        else:
            found.append(word)
    return found


def options(arguments: Sequence[str]) -> list[tuple[str, ...]]:
    """Each flag with its value, and each input."""
    rest = iter(arguments)
    return [(word, next(rest, "")) if word in TAKE_A_VALUE else (word,) for word in rest]


def inputs(command: Sequence[str]) -> dict[str, str | None]:
    """The language of each file that a compiler is given, as `-x` names it."""
    found: dict[str, str | None] = {}
    chosen = "none"
    for option in options(command[1:]):
        word = option[0]
        if word[:1] not in "-@":
            language = _LANGUAGES.get(os.path.splitext(word)[1])
            if language == "c" and "++" in os.path.basename(command[0]):
                language = "c++"
            found[word] = language if chosen == "none" else chosen
        elif word.startswith(("-x", "--language")):
            chosen = re.sub("^(-x|--language=?)", "", "".join(option))
    return found


def has_compiler_name(program: str) -> bool:
    return bool(_COMPILER.fullmatch(os.path.basename(program)))


def is_linker(program: str) -> bool:
    return bool(_LINKER.fullmatch(os.path.basename(program)))


def output_of(command: Sequence[str]) -> str | None:
    """The file that a compiler or a linker is told to write."""
    for at in reversed(range(1, len(command))):
        if command[at - 1] in ("-o", "--output"):
            return command[at]
        if joined := re.fullmatch(r"(?:--output=|-o(?!bj|format|magic|rphan))(.+)", command[at]):
            return joined[1]
    return None


def has_lto(command: Sequence[str]) -> bool:
    given = [word for word in command if re.fullmatch(r"-flto(=.*)?|-fno-lto", word)]
    return bool(given) and given[-1] != "-fno-lto"
