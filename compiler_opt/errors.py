"""The error that every stage raises for bad input or a broken tool."""

from __future__ import annotations

from typing import Any, get_args


class CompilerOptError(Exception):
    """Says what is wrong, with which file, and what to type next."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message, fix)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        lines = self.message.splitlines() + ([f"Fix: {self.fix}"] if self.fix else [])
        return "\n  ".join(lines)


def require_choice(name: str, value: str, choices: Any) -> None:
    """Refuses a `value` that is not among `choices`: a Literal type, or a collection of names."""
    names = get_args(choices) or choices
    if value not in names:
        raise CompilerOptError(f"{name} is {value!r}", f"use {' or '.join(names)}")
