"""Splits command lines as a POSIX shell would, without running one.

`shlex.split` gives the same words, but takes a minute over a large database.
"""

from __future__ import annotations

import re

_SPACE = " \t\r\n"
_PIECE = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)""", re.DOTALL)
# Possessive groups would be a little faster, but Python 3.11.2 matches them wrongly.
_WORD = re.compile(
    rf"""(?:[^{_SPACE}'"\\]+|'[^']*'|"[^"\\]*(?:\\.[^"\\]*)*"|\\.)+|[^{_SPACE}]""", re.DOTALL
)


def split(line: str) -> list[str]:
    """Raises ValueError for an open quote."""
    return [
        _unquote(word) if '"' in word or "'" in word or "\\" in word else word
        for word in _WORD.findall(line)
        if word != "\\\n"
    ]


def words_if_any(line: str) -> list[str]:
    """Empty for a line that only a shell can read, as some of a build's own steps are."""
    try:
        return split(line)
    except ValueError:
        return []


def _unquote(word: str) -> str:
    if len(word) == 1:
        raise ValueError("it ends with a backslash" if word == "\\" else f"a {word} is not closed")
    return _PIECE.sub(_piece, word)


def _piece(match: re.Match[str]) -> str:
    single, double, escaped = match.groups()
    if double is not None:
        return re.sub(r'\\(["\\$`])', r"\1", double)
    return single if single is not None else escaped.replace("\n", "")
