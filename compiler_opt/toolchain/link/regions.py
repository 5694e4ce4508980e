"""Measures firmware that does not fit the memory regions of its linker script.

lld writes no binary then, whatever its flags. So the link is repeated with each region made longer
by a known amount, and the linker is asked how much of each it used.
"""

from __future__ import annotations

import re

FLAGS = ("--print-memory-usage", "--no-check-sections", "--noinhibit-exec", "--no-fatal-warnings")

_ROOM = 1 << 28  # bytes added to each region
# In `drivers/*.o`, no comment begins.
_COMMENT = re.compile(r'("[^"\n]*")|(?<![\w*.-])/\*.*?\*/', re.DOTALL)
_ORIGIN = r"\b(?:ORIGIN|org|o)\s*="
# A region's length ends where the next region, an INCLUDE or the end of the block begins.
_REGION = re.compile(
    rf"({_ORIGIN}[^;{{}}=]*?\b(?:LENGTH|len|l)\s*=)(.*?)"
    rf"(?=[\s,]+(?:[\w.$-]+|\"[^\"]*\")\s*(?:\([^()]*\))?\s*:\s*{_ORIGIN}|\bINCLUDE\b|\}}|\Z)",
    re.DOTALL,
)
_USAGE = re.compile(r":\s+(\d+) ([KMG]?)B\s+(\d+) ([KMG]?)B\s")
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def without_comments(script: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or " ", script)


def has_regions(script: str) -> bool:
    return bool(_REGION.search(without_comments(script)))


def with_room(script: str) -> str:
    """The script with longer regions. Its own uses of LENGTH() keep their values."""
    script = re.sub(r"\bLENGTH\s*\([^()]*\)", rf"(\g<0> - {_ROOM})", without_comments(script))
    return _REGION.sub(rf"\1 (\2) + {_ROOM} ", script)


def overflow(usage: str) -> int:
    """The bytes over the true lengths, from what a link `with_room` printed under FLAGS."""
    return sum(
        max(int(used) * _UNITS[used_unit] - (int(length) * _UNITS[unit] - _ROOM), 0)
        for used, used_unit, length, unit in _USAGE.findall(usage)
    )
