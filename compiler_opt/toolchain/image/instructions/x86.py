"""Events in x86-64 code. A regular expression steps over the instructions that make none."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable

import numpy as np

from compiler_opt.toolchain.image.instructions.events import (
    BRANCH,
    CALL,
    GROW,
    JUMP,
    MOVE_STACK,
    RETURN,
    TAKE,
    UNKNOWN,
    Events,
    Section,
)


def _bytes(test: Callable[[int], bool]) -> str:
    return "[" + "".join(f"\\x{byte:02x}" for byte in range(256) if test(byte)) + "]"


def _ending(*ends: int, below: int = 256) -> str:
    """A byte whose three lowest bits are one of `ends`."""
    return _bytes(lambda byte: byte < below and byte & 7 in ends)


def _operand(*operations: int) -> str:
    """A ModRM byte with all that it brings. Given `operations`, its middle is one of them."""

    def mode(mod: int, *bases: int) -> str:
        return _bytes(lambda byte: byte >> 6 == mod and byte & 7 in bases)

    plain, base_5 = (0, 1, 2, 3, 6, 7), _ending(5)
    ahead = f"(?={_bytes(lambda byte: byte >> 3 & 7 in operations)})" if operations else ""
    return (
        rf"{ahead}(?>[\xc0-\xff]|{mode(1, 5, *plain)}.|{mode(1, 4)}..|{mode(0, *plain)}"
        f"|{mode(0, 5)}....|{mode(0, 4)}(?:{base_5}....|.)|{mode(2, 4)}.....|.....)"
    )


_OPERAND = _operand()
_ARITHMETIC = [_ending(*ends, below=0x40) for ends in ((0, 1, 2, 3), (4,), (5,))]
_AFTER_0F = (
    rf"[\x05-\x09\x0b\x30-\x37\x77\xa0-\xa2\xa8-\xaa\xc8-\xcf]"
    rf"|[\x70-\x73\xa4\xac\xba\xc2\xc4-\xc6]{_OPERAND}.|.{_OPERAND}"
)
_MAP = [_ending(n) for n in range(4)]  # in a VEX or EVEX prefix
_INSTRUCTION = (
    rf"\x66\x41?(?:(?:{_ARITHMETIC[2]}|[\x68\xa9\xb8-\xbf])..|[\x69\x81\xc7]{_OPERAND}.."
    rf"|\xf7{_operand(0)}..)|\x66[\x42-\x47][\x69\x81\xc7]{_OPERAND}..|[\x48-\x4f][\xb8-\xbf].{{8}}"
    rf"|[\x40-\x4f]?+(?:(?:{_ARITHMETIC[0]}|[\x63\x84-\x8f\xd0-\xd3\xd8-\xdf\xfe\xff]){_OPERAND}"
    rf"|[\x6b\x80\x83\xc0\xc1\xc6]{_OPERAND}.|[\x69\x81\xc7]{_OPERAND}...."
    rf"|\x0f(?:\x38.{_OPERAND}|\x3a.{_OPERAND}.|{_AFTER_0F})"
    rf"|(?:{_ARITHMETIC[1]}|[\xa8\xb0-\xb7\xcd\xe4-\xe7]).|(?:{_ARITHMETIC[2]}|[\xa9\xb8-\xbf])...."
    rf"|\xf6{_operand(0)}.|\xf7{_operand(0)}....|[\xf6\xf7]{_OPERAND}|[\xa0-\xa3].{{8}}"
    rf"|(?:\xc5.|\xc4{_MAP[1]}.|\x62{_MAP[1]}..)(?:{_AFTER_0F})"
    rf"|(?:\xc4{_MAP[3]}|\x62{_MAP[3]}.)..{_OPERAND}.|(?:\xc4|\x62.)...{_OPERAND}|.)"
)  # a prefix counts as an instruction of its own

# Each has one group. It holds a signed number, unless the event has a constant value.
_RELATIVE = "relative"
_EVENTS: tuple[tuple[str, int, int | str | Callable[[int], int]], ...] = (
    (rf"[\x40-\x4f]?([\x50-\x57\x9c]|\x6a.|\x68....|\xff{_operand(6)})", GROW, 8),
    (rf"[\x40-\x4f]?([\x58-\x5f\x9d]|\x8f{_OPERAND})", GROW, -8),
    (r"\x48\x83\xec(.)", GROW, int),
    (r"\x48\x81\xec(....)", GROW, int),
    (r"\x48\x83\xc4(.)", GROW, int.__neg__),
    (r"\x48\x81\xc4(....)", GROW, int.__neg__),
    (r"\x48\x8d\x64\x24(.)", GROW, int.__neg__),
    (r"\x48\x8d\xa4\x24(....)", GROW, int.__neg__),
    (
        r"(\xc9|[\x48\x4c][\x89\x29\x01][\xc4\xcc\xd4\xdc\xec\xf4\xfc]|\x4c[\x89\x29]\xe4"
        r"|\x48(?:\x83\xe4.|\x81\xe4....|\x8d\x65.|\x8d\xa5....))",
        MOVE_STACK,
        0,
    ),
    (r"(\xc3|\xc2..|\x48\xcf)", RETURN, 0),
    (r"\xe8(....)", CALL, _RELATIVE),
    (r"\xe9(....)", JUMP, _RELATIVE),
    (r"\xeb(.)", JUMP, _RELATIVE),
    (r"[\x70-\x7f\xe0-\xe3](.)", BRANCH, _RELATIVE),
    (r"\x0f[\x80-\x8f](....)", BRANCH, _RELATIVE),
    (rf"[\x40-\x4f]?\xff({_operand(2)})", CALL, UNKNOWN),
    (rf"[\x40-\x4f]?\xff({_operand(4)})", JUMP, UNKNOWN),
    (r"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)", TAKE, _RELATIVE),
    (rf"(?:\x41?[\xb8-\xbf]|[\x48-\x4b]\xc7{_OPERAND})(....)", TAKE, int),
)


@functools.cache
def _scanner() -> re.Pattern[bytes]:
    wanted = "|".join(pattern for pattern, _, _ in _EVENTS)
    return re.compile(rf"(?>{_INSTRUCTION})*?(?:{wanted}|\Z)".encode(), re.DOTALL)


def x86_64(section: Section) -> Events:
    edges = np.flatnonzero(np.diff(section.is_code, prepend=False, append=False))
    cuts = np.union1d(edges, section.starts - section.address).tolist()
    rows = []
    for start, end in itertools.pairwise(cuts):
        for found in _scanner().finditer(section.data, start, end * section.is_code[start]):
            if group := found.lastindex:
                _, kind, rule = _EVENTS[group - 1]
                after = section.address + found.end()
                if not isinstance(rule, int):
                    number = int.from_bytes(found[group], "little", signed=True)
                    rule = after + number if isinstance(rule, str) else rule(number)
                rows.append((after - 1, kind, rule))
    return Events(*np.array(rows, np.int64).reshape(-1, 3).T)
