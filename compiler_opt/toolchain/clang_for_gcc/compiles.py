"""Translates a GCC compile into the clang command that means the same.

GCC is asked with the unit's `-m` flags, specs files and sysroot. Clang then gets:

- GCC's target, default processor and float ABI, and its default standard, PIC and `-fcommon`;
- its header search path, with the C++ library and newlib-nano or picolibc, but clang's own
  built-in headers, and a `<stdatomic.h>` that makes newlib's usable;
- the macros and flags that its configuration, a specs file or a wrapper adds;
- its types, such as `int32_t` as `long` and short enums on Arm bare metal, so that layouts and
  mangled names agree with GCC's libraries;
- on bare metal `-fomit-frame-pointer` and `-meabi gnu`, as GCC calls no `__aeabi_memcpy`.

Harmless flags, `-Wa,` options and RISC-V vendor extensions that clang refuses are dropped and
listed. A unit fails if clang refuses its `-mcpu`, `-march`, `-mabi`, `-mfloat-abi` or `-mfpu`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from typing import Callable, NamedTuple, Tuple  # noqa: UP035

from .links import jobs_in
from .words import options

# Runs a command, and gives its standard output and error. Both are empty if it fails.
Ask = Callable[[Tuple[str, ...]], Tuple[str, str]]  # noqa: UP006

PROBE = ("-E", "-dM", "-v", os.devnull)
HEADERS = os.path.join(os.path.dirname(os.path.realpath(__file__)), "include")

# These can change GCC's answers. They choose the processor and the C library, or the dialect.
_MACHINE = re.compile(r"-m(?!llvm)|--?specs|--sysroot|-isysroot|-B|-nostdinc|-E[BL]$|-imultilib")
_CHOOSING = re.compile(rf"{_MACHINE.pattern}|-[fO]|--?std|-ansi")
# These cannot. Many of them read or write a file, or differ from unit to unit.
_NOT_CHOOSING = re.compile(
    r"-f(no-)?(dump|opt-info|stack-usage|callgraph-info|save-|time-|diagnostics|message-length"
    r"|plugin|pass-plugin|profile|auto-profile|test-coverage|branch-prob|\w+-prefix-map|random-seed"
    r"|module|deps|pch|lto|fat-lto|use-linker-plugin|use-ld|syntax-only|preprocessed)"
)
_GCC_LTO = re.compile(r"-f(no-)?(lto|fat-lto-objects|use-linker-plugin)")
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
    "-fno-isolate-erroneous-paths-dereference": "-fno-delete-null-pointer-checks",
    "-fno-tree-loop-distribute-patterns": "-fno-builtin-memset -fno-builtin-memcpy "
    "-fno-builtin-memmove -fno-builtin-strlen",
}
# By the start of a target's name: GCC's flags for what clang does there anyway.
_IMPLIED = {
    "aarch64": ("-mabi=lp64",),
    "arm": ("-mthumb-interwork", "-mno-thumb-interwork", "-fstrict-volatile-bitfields"),
}
BUILT_IN_HEADERS = re.compile(r"/gcc(-cross)?/[^/]+/[^/]+/include(-fixed)?$")
_INTEGER_TYPE = re.compile(r"__(U?INT(_LEAST|_FAST)?(8|16|32|64)|WINT)_(TYPE|MAX|MIN)__")
# What GCC's <stdint.h> needs besides, and clang may not define, or only for its own types.
_OF_STDINT = re.compile(r"__(U?INT(\d+|MAX)_C\(c\)|(WCHAR|WINT|SIG_ATOMIC)_MIN__)")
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


def translate(command: Sequence[str], language: str, clang: str, ask: Ask) -> Translation:
    """For a GCC command. If that GCC is not installed, only its name is there to go by."""
    gcc = (command[0], *choosing(command[1:]), f"-x{language}")
    definitions, log = ask((*gcc, *PROBE))
    macros = _macros(definitions)
    said = re.search(r"^Target: (\S+)", log, re.MULTILINE)
    target = _clang_target(said[1] if said else target_in_name(command[0]))
    own, dropped = _own_flags(options(command[1:]), target)
    before = [f"--target={target}"] if target else []
    jobs = jobs_in(ask((*gcc, "-###", "-S", os.devnull))[1])  # a specs file may add less under -E
    unspoken, lost = _own_flags(_unspoken_options(jobs, command[1:]), target)
    before += unspoken
    after = _header_flags(log)
    is_bare = target and "linux" not in target
    if target and is_bare:
        before += _bare_metal_flags(target, macros)
    if macros:
        is_freestanding = macros.get("__STDC_HOSTED__") == "0"
        if is_bare or is_freestanding:
            theirs = _macros(ask((clang, *before[:1], *_word_size(macros), "-xc", *PROBE))[0])
            before += _integer_types(macros, theirs)
        if is_bare and language == "c":
            after.append(f"-isystem{HEADERS}/atomic")
        if is_freestanding:
            after += _gcc_stdint(command[0], macros, ask)
        before += _language_defaults(macros, language, own)
    return Translation(target, before, own, after, [*dropped, *lost])


def machine_flags_apart(added: Sequence[str]) -> tuple[list[str], list[str]]:
    """Of the flags that a user adds: those that GCC must be asked with, and those for clang."""
    given = options(added)
    machine = [option for option in given if _MACHINE.match(option[0])]
    rest = [word for option in given if option not in machine for word in option]
    return [word for option in machine for word in option], rest


def choosing(arguments: Sequence[str]) -> list[str]:
    """The flags with which a compiler is asked about itself."""
    chosen = (o for o in options(arguments) if _CHOOSING.match(o[0]))
    return [word for option in chosen if not _NOT_CHOOSING.match(option[0]) for word in option]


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
    return dict(re.findall(r"^#define (\w+(?:\(c\))?) (.*)$", definitions, re.MULTILINE))


def _clang_target(target: str | None) -> str | None:
    """Clang knows a bare-metal target only if it names no vendor."""
    bare = re.fullmatch(r"(\w+)(?:-\w+)*-(eabi|eabihf|elf|embed)", target or "")
    if not bare or "linux" in bare[0]:
        return target
    processor = "riscv32" if bare[1] == "riscv" else bare[1]
    return f"{processor}-none-{bare[2]}" if "eabi" in bare[2] else f"{processor}-unknown-elf"


def _own_flags(given: Sequence[tuple[str, ...]], target: str | None) -> tuple[list[str], list[str]]:
    """The build's flags as clang spells them, and those that go."""
    kept: list[str] = []
    dropped = []
    implied = [f for name in _IMPLIED if (target or "").startswith(name) for f in _IMPLIED[name]]
    for option in given:
        word, joined = option[0], "".join(option)
        folder = re.sub("^-(isystem|idirafter|I)", "", joined)
        if word in implied or _GCC_LTO.match(word):
            continue
        elif _GCC_ONLY.match(word):
            # What a specs file means for a compile is in GCC's answer.
            dropped += [] if "specs" in word else [" ".join(option)]
        elif folder != joined and BUILT_IN_HEADERS.search(os.path.normpath(folder)):
            continue
        elif word == "-Xassembler":
            kept.append(f"-Wa,{option[1]}")
        elif re.fullmatch(r"-mpreferred-stack-boundary=\d", word):
            kept.append(f"-mstack-alignment={2 ** int(word[-1])}")
        else:
            word = re.sub(r"(?<=^-mcpu=)(.*)\.small-multiply", r"\1", word)
            kept += _RENAMED[word].split() if word in _RENAMED else [word, *option[1:]]
    return kept, dropped


def _unspoken_options(jobs: list[list[str]], own: Sequence[str]) -> list[tuple[str, ...]]:
    """What GCC's configuration, a specs file or a wrapper script adds on the way to cc1."""
    given = options(next((job[1:] for job in jobs if re.search("/cc1(plus)?$", job[0])), []))
    named = {word.partition("=")[0] for word in own} | {"-mlibarch", "-misa-spec", "-mtune"}
    if "-mcpu" in named or any(option[0].startswith("-mcpu=") for option in given):
        named.add("-march")  # which GCC derives from the other, in its own spelling
    wanted = re.compile(r"-[mfDU]|-std=|-include$|-imacros$")
    return [
        option
        for option in given
        if wanted.match(option[0])
        and not _NOT_CHOOSING.match(option[0])
        and (option[0][1] not in "mfs" or option[0].partition("=")[0] not in named)
    ]


def _bare_metal_flags(target: str, macros: dict[str, str]) -> list[str]:
    flags = ["-fomit-frame-pointer", "-fno-addrsig"]  # no linker script places that table
    if "eabi" in target:
        # Not every C library has __aeabi_memcpy and its like, which GCC never calls.
        flags += ["-meabi", "gnu"]
        flags += ["-fshort-enums"] * (macros.get("__ARM_SIZEOF_MINIMAL_ENUM", "1") == "1")
    if macros and target.startswith(("arm", "aarch64")):
        flags.append(f"-m{'no-' * ('__ARM_FEATURE_UNALIGNED' not in macros)}unaligned-access")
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


def _gcc_stdint(gcc: str, macros: dict[str, str], ask: Ask) -> list[str]:
    """The flags that give a unit with no C library the <stdint.h> that GCC gives it."""
    folder = ask((gcc, "-print-file-name=include"))[0].strip()
    names = (os.path.join(folder, name) for name in ("stdint-gcc.h", "stdint.h"))
    header = next(filter(os.path.isfile, names), "")
    if not os.path.isabs(header):
        return []
    return [
        *("-Wno-macro-redefined", f"-isystem{HEADERS}/freestanding"),
        f'-DCOMPILER_OPT_GCC_STDINT="{header}"',
        *(f"-D{name}={macros[name]}" for name in sorted(filter(_OF_STDINT.fullmatch, macros))),
    ]


def _language_defaults(macros: dict[str, str], language: str, own: Sequence[str]) -> list[str]:
    flags = ["-fPIE" if "__PIE__" in macros else "-fPIC" if "__PIC__" in macros else "-fno-pic"]
    year = macros.get("__cplusplus") or macros.get("__STDC_VERSION__") or "0"
    standard = _STANDARDS.get(language, {}).get(int(year[:4]))
    if standard and not any(word.startswith(("-std=", "--std", "-ansi")) for word in own):
        flags.append(f"-std=gnu{standard}")
    if "_FORTIFY_SOURCE" in macros:  # which some distributions build into their GCC
        flags.append(f"-D_FORTIFY_SOURCE={macros['_FORTIFY_SOURCE']}")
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
    built_in = [f for f in folders if BUILT_IN_HEADERS.search(os.path.normpath(f))]
    ahead = folders[: folders.index(built_in[0])] if built_in else []
    flags = ["-nostdlibinc"]
    for folder in (folder for folder in folders if folder not in built_in):
        kind = "-isystem" if folder in ahead or "/c++/" in folder else "-idirafter"
        flags.append(kind + (os.path.realpath(folder) if os.path.isabs(folder) else folder))
    return flags
