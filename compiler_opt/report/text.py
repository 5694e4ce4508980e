"""Users' text and our numbers, made fit to show."""

from __future__ import annotations


def printable(text: str) -> str:
    """`text` with control characters and undecodable bytes spelled out, except line ends."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def percent(value: float) -> str:
    """Two decimals, and no sign on a value that rounds to nothing."""
    return f"{round(value, 2) + 0.0:.2f}%"
