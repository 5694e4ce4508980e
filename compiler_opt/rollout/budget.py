"""The compiles that a run may do. This module is light enough for `--help` to import."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

DEFAULT_COMPILES = 2000
DEMO_COMPILES = 360


class Overdrawn(RuntimeError):
    """A stage asked for more compiles than it had checked for, which is a bug."""


class Budget:
    """Counts compiles, and refuses those that would pass the total or eat into a reserve."""

    def __init__(self, total: int = sys.maxsize) -> None:
        self.total = total
        self.spent = 0
        self._reserved = 0

    @property
    def left(self) -> int:
        """The compiles that may be spent now."""
        return max(self.total - self.spent - self._reserved, 0)

    def spend(self, compiles: int) -> None:
        """Called before the compiles start."""
        if compiles > self.left:
            raise Overdrawn(f"{compiles} compiles were asked for, and {self.left} are left")
        self.spent += compiles

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """For repairs, which repeat compiles that were paid for and whose results were lost."""
        total, spent = self.total, self.spent
        self.total = sys.maxsize
        try:
            yield
        finally:
            self.total, self.spent = total, spent

    @contextlib.contextmanager
    def reserving(self, compiles: int) -> Iterator[None]:
        """Keeps these compiles for what comes after the block."""
        self._reserved += compiles
        try:
            yield
        finally:
            self._reserved -= compiles
