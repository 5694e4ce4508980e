"""The error that every stage raises for bad input or a broken tool."""

from __future__ import annotations


class CompilerOptError(Exception):
    """Says what is wrong, with which file, and what to type next."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message, fix)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        lines = self.message.splitlines() + ([f"Fix: {self.fix}"] if self.fix else [])
        return "\n  ".join(lines)
