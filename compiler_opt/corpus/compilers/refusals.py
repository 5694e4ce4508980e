"""Reads from clang's errors which flags of a command it does not take."""

from __future__ import annotations

import re
from collections.abc import Sequence

from compiler_opt.toolchain.clang_for_gcc.words import options

# An error about the command has no place in a source.
_ERROR = re.compile(
    r"^(?:[^:\n]+: )?(?:fatal )?error: (.*)|(Unknown command line argument '.*?')", re.MULTILINE
)
_SUGGESTION = re.compile(r"[;,] did you mean.*| (only|not) allowed with.*")
# Without one of these the code would be for another processor, or would not link with the rest.
_ESSENTIAL = re.compile(r"-m(cpu|arch|abi|float-abi|fpu|mcu)=|-[xoIDU]|-i|--target|-target")


def refused_flags(stderr: str, arguments: Sequence[str]) -> set[str]:
    """Those that may be left out, named as `compiles.without` takes them."""
    flags = [option for option in options(arguments) if option[0].startswith("-")]
    refused: set[str] = set()
    for match in _ERROR.finditer(stderr):
        message = _SUGGESTION.sub("", match[1] or match[2])
        quoted = re.findall(r"'([^']*)'", message)
        if extension := re.match(r"invalid arch name.* unsupported.* extension '(x\w+)'", message):
            refused.add(f"-march=_{extension[1]}")
        elif {"-Wa,", "-Xassembler"}.intersection(quoted):
            refused |= {f"-Wa,{quoted[0]}", f"-Xassembler {quoted[0]}"}.intersection(_parts(flags))
        else:
            named = [flag for flag in flags if _is_named(flag, quoted)]
            named = named or [flag for flag in flags if _has_value(flag, quoted)]
            refused |= {" ".join(flag) for flag in named if not _is_essential(flag[0], message)}
    return refused


def _parts(flags: Sequence[tuple[str, ...]]) -> set[str]:
    lists = (flag[0].split(",")[1:] for flag in flags if flag[0].startswith("-Wa,"))
    return {f"-Wa,{value}" for values in lists for value in values} | set(map(" ".join, flags))


def _is_named(flag: tuple[str, ...], quoted: Sequence[str]) -> bool:
    word = flag[-1] if flag[0] in ("-mllvm", "-Xclang") else flag[0]
    name, equals, value = word.partition("=")
    if len(quoted) == 2 and quoted[1] == name + equals:  # unsupported argument A to option B
        return quoted[0] in (value, *value.split(","))
    return word in quoted or name + equals in quoted or " ".join(flag) in quoted


def _has_value(flag: tuple[str, ...], quoted: Sequence[str]) -> bool:
    """Past the driver, an error gives the value, or the flag in other words."""
    name, _, value = flag[0].partition("=")
    return name[:2] in ("-m", "-f") and any(
        text and (text == value or text.partition("=")[0] == name[2:]) for text in quoted
    )


def _is_essential(word: str, message: str) -> bool:
    if word.startswith("-std="):
        return message.startswith("invalid value")  # else it is the other language's
    return bool(_ESSENTIAL.match(word)) and not message.startswith("unknown argument")
