"""Runs a GCC compile with clang: `clang-for-gcc [CLANG_FLAG...] gcc -Os -c a.c`.

Any other command, such as a link, stays with GCC. What is particular to one build is in the
file of this name with `.json` added.

compiler-opt extracts with these functions and copies this file into the corpus, so that a build
gets the code that was measured. It must therefore need nothing but the standard library.
"""

from __future__ import annotations

import errno
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

# Runs a command, and gives its standard output and error. Both are empty if it fails.
Ask = Callable[[tuple[str, ...]], tuple[str, str]]

_MAX_RESPONSE_FILES = 1000
PROBE = ("-E", "-dM", "-v", os.devnull)
MENDED_HEADERS = os.path.realpath(__file__).removesuffix(".py") + ".include"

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
# These can change GCC's answer: they choose the processor, the C library or its variant.
_CHOOSING = re.compile(r"-m(?!llvm)|--?specs|--sysroot|-isysroot|-B|-nostdinc|-E[BL]$|-imultilib")
# Clang would take these for something else, or take their values for inputs.
_GCC_ONLY = re.compile(
    r"--?specs|--param|-dump(dir|base)|-aux-info|-wrapper|-imultilib|-fplugin|-fprofile-use"
    r"|-fauto-profile|-mfpu=auto|-mabi=sysv|-fdiagnostics-format"
)
_RENAMED = {
    "-nostdinc": "-nostdlibinc",  # clang's built-in headers take the place of GCC's
    "-fno-freestanding": "-fhosted",
    "-fno-hosted": "-ffreestanding",
    "-fsingle-precision-constant": "-cl-single-precision-constant",
    "-fno-signed-char": "-funsigned-char",
    "-mno-thumb": "-marm",
}
_BUILT_IN_HEADERS = re.compile(r"/gcc(-cross)?/[^/]+/[^/]+/include(-fixed)?$")
_INTEGER_TYPE = re.compile(r"__(U?INT(_LEAST|_FAST)?(8|16|32|64)|WINT)_(TYPE|MAX|MIN)__")
_STANDARDS = {
    "c": {1999: "99", 2011: "11", 2017: "17", 2023: "23"},
    "c++": {1997: "++98", 2011: "++11", 2014: "++14", 2017: "++17", 2020: "++20"},
}


class Translation(NamedTuple):
    """Clang's command is `before`, `own` and `after`, so the build's own flags override ours."""

    target: str | None
    before: list[str]
    own: list[str]
    after: list[str]
    dropped: list[str]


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


def translate(command: Sequence[str], language: str, clang: str, ask: Ask) -> Translation:
    """For a GCC command. If that GCC is not installed, only its name is there to go by."""
    given = options(command[1:])
    choosing = [word for option in given if _CHOOSING.match(option[0]) for word in option]
    definitions, log = ask((command[0], *choosing, f"-x{language}", *PROBE))
    macros = _macros(definitions)
    said = re.search(r"^Target: (\S+)", log, re.MULTILINE)
    target = _clang_target(said[1] if said else target_in_name(command[0]))
    own, dropped = _own_flags(given)
    before = [f"--target={target}"] if target else []
    before += _unspoken_flags(log, own)
    after = _header_flags(log)
    if target and "linux" not in target:
        before += _bare_metal_flags(target, macros)
        if macros:
            theirs = _macros(ask((clang, *before[:1], *_word_size(macros), "-xc", *PROBE))[0])
            before += _integer_types(macros, theirs)
            after += [f"-isystem{MENDED_HEADERS}"] * (language == "c")
    if macros:
        before += _language_defaults(macros, language, own)
    return Translation(target, before, own, after, dropped)


def target_in_name(compiler: str) -> str | None:
    """What a name such as `aarch64-linux-gnu-g++-12` says."""
    pattern = r"(.+-.+|avr|msp430)-(clang\+\+|clang|[gc]\+\+|g?cc)(-[\w.-]+)?"
    match = re.fullmatch(pattern, os.path.basename(compiler))
    return match[1] if match else None


def without(arguments: Sequence[str], refused: Collection[str]) -> list[str]:
    """Less the flags that clang refuses. One with a value is known by both, with a space."""
    kept: list[str] = []
    for option in options(arguments):
        word = option[0]
        if word.startswith("-Wa,"):
            values = [value for value in word.split(",")[1:] if f"-Wa,{value}" not in refused]
            kept += [",".join(["-Wa", *values])] if values else []
        elif word.startswith("-march=rv"):
            base, *extensions = word.split("_")
            kept.append("_".join([base, *(x for x in extensions if f"-march=_{x}" not in refused)]))
        elif " ".join(option) not in refused:
            kept += option
    return kept


def _macros(definitions: str) -> dict[str, str]:
    return dict(re.findall(r"^#define (\w+) (.*)$", definitions, re.MULTILINE))


def _clang_target(target: str | None) -> str | None:
    """Clang knows a bare-metal target only if it names no vendor."""
    bare = re.fullmatch(r"(\w+)(?:-\w+)*-(eabi|eabihf|elf|embed)", target or "")
    if not bare or "linux" in bare[0]:
        return target
    processor = "riscv32" if bare[1] == "riscv" else bare[1]
    return f"{processor}-none-{bare[2]}" if "eabi" in bare[2] else f"{processor}-unknown-elf"


def _own_flags(given: Sequence[tuple[str, ...]]) -> tuple[list[str], list[str]]:
    """The build's flags as clang spells them, and those that go."""
    kept: list[str] = []
    dropped = []
    for option in given:
        word, joined = option[0], "".join(option)
        folder = re.sub("^-(isystem|idirafter|I)", "", joined)
        if _GCC_ONLY.match(word):
            # What a specs file means for a compile is in GCC's answer.
            dropped += [] if "specs" in word else [" ".join(option)]
        elif folder != joined and _BUILT_IN_HEADERS.search(os.path.normpath(folder)):
            continue
        elif word == "-Xassembler":
            kept.append(f"-Wa,{option[1]}")
        elif re.fullmatch(r"-mpreferred-stack-boundary=\d", word):
            kept.append(f"-mstack-alignment={2 ** int(word[-1])}")
        else:
            word = re.sub(r"(?<=^-mcpu=)(.*)\.small-multiply", r"\1", word)
            kept += [_RENAMED.get(word, word), *option[1:]]
    return kept, dropped


def _unspoken_flags(log: str, own: Sequence[str]) -> list[str]:
    """What GCC's configuration, a specs file or a wrapper script adds to the command."""
    lines = re.findall(r"^COLLECT_GCC_OPTIONS=(.*)$", log, re.MULTILINE)
    added = [word for word in shlex.split("".join(lines[:1])) if re.match("-[mf]|-std=", word)]
    named = {word.partition("=")[0] for word in own} | {"-mlibarch", "-misa-spec", "-mtune"}
    if any(word.startswith("-mcpu=") for word in (*own, *added)) or "-march" in named:
        named.add("-march")  # which GCC derives from the other, in its own spelling
    flags = _own_flags([(word,) for word in added if word.partition("=")[0] not in named])[0]
    job = "".join(re.findall(r"^ \S*/cc1(?:plus)? .*$", log, re.MULTILINE)[:1])
    flags += [f"-D{macro}" for macro in re.findall(r" -D ?(\w\S*)", job)]
    return flags + re.findall(r"(?<= )-ftls-model=\S+", job)


def _bare_metal_flags(target: str, macros: dict[str, str]) -> list[str]:
    flags = ["-fomit-frame-pointer", "-fno-addrsig"]  # no linker script places that table
    if "eabi" in target:
        # Not every C library has __aeabi_memcpy and its like, which GCC never calls.
        flags += ["-meabi", "gnu"]
        flags += ["-fshort-enums"] * (macros.get("__ARM_SIZEOF_MINIMAL_ENUM", "1") == "1")
    return flags


def _word_size(macros: dict[str, str]) -> list[str]:
    """One GCC may serve both sizes of a processor."""
    if "__riscv_xlen" in macros:
        return [f"-march=rv{macros['__riscv_xlen']}i"]
    return ["-m32"] * ("__i386__" in macros)


def _integer_types(gcc: dict[str, str], clang: dict[str, str]) -> list[str]:
    """GCC's int32_t may be long, and its int_fast8_t an int. Mangled names and layouts follow."""

    def meaning(text: str) -> object:
        number = re.fullmatch(r"(0x[\da-f]+|\d+)U?L*", text)
        return int(number[1], 0) if number else sorted(set(text.split()) - {"int"})

    shared = sorted(filter(_INTEGER_TYPE.fullmatch, gcc.keys() & clang.keys()))
    differing = (name for name in shared if meaning(gcc[name]) != meaning(clang[name]))
    flags = [f"-D{name}={gcc[name]}" for name in differing]
    return ["-Wno-macro-redefined", *flags] if flags else []


def _language_defaults(macros: dict[str, str], language: str, own: Sequence[str]) -> list[str]:
    flags = ["-fPIE" if "__PIE__" in macros else "-fPIC" if "__PIC__" in macros else "-fno-pic"]
    year = macros.get("__cplusplus") or macros.get("__STDC_VERSION__") or "0"
    standard = _STANDARDS.get(language, {}).get(int(year[:4]))
    if standard and not any(word.startswith(("-std=", "--std", "-ansi")) for word in own):
        flags.append(f"-std=gnu{standard}")
    return flags + ["-fcommon"] * (int(macros.get("__GNUC__", "10")) < 10)


def _header_flags(log: str) -> list[str]:
    """GCC's search path, with clang's built-in headers where GCC has its own.

    GCC's cannot stay behind them: clang's <limits.h> and <stdatomic.h> would go on to those,
    and not to the C library's.
    """
    listed = re.search(r"<\.\.\.> search starts here:\n(.*?)End of search list", log, re.DOTALL)
    if not listed:
        return []
    folders = [line.strip() for line in listed[1].splitlines()]
    built_in = [f for f in folders if _BUILT_IN_HEADERS.search(os.path.normpath(f))]
    ahead = folders[: folders.index(built_in[0])] if built_in else []
    flags = ["-nostdlibinc"]
    for folder in (folder for folder in folders if folder not in built_in):
        kind = "-isystem" if folder in ahead or "/c++/" in folder else "-idirafter"
        flags.append(kind + (os.path.realpath(folder) if os.path.isabs(folder) else folder))
    return flags


def _ask(command: tuple[str, ...]) -> tuple[str, str]:
    environment = {**os.environ, "LC_ALL": "C"}
    done = subprocess.run(command, capture_output=True, env=environment, check=False)
    return ("", "") if done.returncode else (os.fsdecode(done.stdout), os.fsdecode(done.stderr))


def _headers_as_text(arguments: Sequence[str], sources: dict[str, str]) -> list[str]:
    """Clang's driver would read the header that GCC has precompiled."""
    words: list[str] = []
    for option in options(arguments):
        if option[0] == "-include":
            header = option[1] if os.path.exists(option[1]) else sources.get(option[1], option[1])
            option = ("-Xclang", "-include", "-Xclang", header)
        words += option
    return words


def _with_clang(command: Sequence[str], extra: Sequence[str]) -> list[str] | None:
    """Clang's command, or None for what stays with GCC."""
    with open(f"{os.path.realpath(__file__)}.json", encoding="utf-8") as file:
        build = json.load(file)
    command = [*expanded(command), *build["added"]]
    sources = inputs(command)
    levels = [option[0] for option in options(command) if option[0].startswith("-O")]
    if len(sources) != 1 or "-c" not in command or levels[-1:] not in (["-Os"], ["-Oz"]):
        return None
    ((source, language),) = sources.items()
    path = os.path.realpath(source)
    if language not in ("c", "c++") or path in build["left_to_gcc"] or COMPILER_CHECK.search(path):
        return None
    made = translate(command, language, build["clang"], _ask)
    refused = build["refused"].get(f"{made.target} {language}", ())
    own = [word for word in made.own if not word.startswith(("-Werror", "-save-temps"))]
    words = without([*made.before, *_headers_as_text(own, build["headers"]), *made.after], refused)
    mode = ["--driver-mode=g++"] * (language == "c++")
    return [build["clang"], *mode, *words, "-Wno-everything", *extra]


def _with_gcc(command: Sequence[str]) -> list[str]:
    """On bare metal only clang's objects say that the stack holds no code, and GNU ld warns."""
    strict = "-c" not in command and any(
        word[:4] == "-Wl," and "-fatal-warnings" in word for word in expanded(command)
    )
    return [*command, *["-Wl,-z,noexecstack"] * strict]


def main(arguments: list[str]) -> None:
    start = next((at for at, word in enumerate(arguments) if not word.startswith("-")), None)
    if start is None:
        sys.exit("usage: clang-for-gcc [CLANG_FLAG...] GCC ARGUMENT...")
    extra, command = arguments[:start], arguments[start:]
    try:
        command = _with_clang(command, extra) or _with_gcc(command)
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"clang-for-gcc: {error.filename or command[0]}: {error.strerror}")
    except (ValueError, KeyError) as error:
        sys.exit(f"clang-for-gcc: {__file__}.json is damaged ({error}); extract the corpus again")


if __name__ == "__main__":
    main(sys.argv[1:])
