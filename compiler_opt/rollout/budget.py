"""The compiles and the time that a run may spend. It is light enough for `--help` to import."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

DEFAULT_COMPILES = 2000
DEMO_COMPILES = 360

_PACE_MARGIN = 1.1  # later compiles may be this much slower than those timed so far


class Overdrawn(RuntimeError):
    """A stage asked for more compiles than it had checked for, which is a bug."""


class Clock:
    """The seconds since a command began, plus those of the interrupted ones that it resumes."""

    def __init__(self, minutes: float | None = None) -> None:
        self.minutes = minutes
        self.earlier = 0.0
        self.kept = 0.0  # seconds of the limit that are kept for the work after the last compile
        self._start = time.monotonic()

    @property
    def seconds(self) -> float:
        return self.earlier + time.monotonic() - self._start

    @property
    def left(self) -> float:
        """The seconds in which there may still be compiles."""
        limit = float("inf") if self.minutes is None else 60 * self.minutes
        return limit - self.seconds - self.kept


class Budget:
    """Counts compiles, and refuses those that would pass the total or eat into a reserve.

    A limit on time is turned into compiles, at the pace measured so far, whenever `review` is
    called. So a stage that keeps within `left` keeps within both limits.
    """

    def __init__(self, total: int = sys.maxsize, clock: Clock | None = None) -> None:
        self.total = total
        self.clock = clock or Clock()
        self.spent = 0
        self.timed = (0.0, 0)  # seconds, and the compiles that were done in them
        self._in_time = sys.maxsize
        self._reserved = 0

    @property
    def reach(self) -> int:
        """What `spent` can come to: the total, or less if time runs out first."""
        return min(self.total, self._in_time)

    @property
    def left(self) -> int:
        """The compiles that may be spent now."""
        return max(self.reach - self.spent - self._reserved, 0)

    @property
    def pace(self) -> float:
        """Seconds for a compile, with all the work around it. Zero until some were timed."""
        seconds, compiles = self.timed
        return seconds / compiles if compiles else 0.0

    def spend(self, compiles: int) -> None:
        """Called before the compiles start."""
        if compiles > self.left:
            raise Overdrawn(f"{compiles} compiles were asked for, and {self.left} are left")
        self.spent += compiles

    def review(self) -> None:
        """Works out again how many compiles the time that is left pays for."""
        if self.clock.left <= 0:
            self._in_time = self.spent
        elif self.clock.minutes is not None and self.pace:
            self._in_time = self.spent + int(self.clock.left / (_PACE_MARGIN * self.pace))

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Lets the work in the block count towards `pace`."""
        start, spent = time.monotonic(), self.spent
        yield
        seconds, compiles = self.timed
        self.timed = (seconds + time.monotonic() - start, compiles + self.spent - spent)

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """For measuring again what an earlier call has paid for, which is usually cached."""
        total, spent, in_time = self.total, self.spent, self._in_time
        self.total = self._in_time = sys.maxsize
        try:
            yield
        finally:
            self.total, self.spent, self._in_time = total, spent, in_time

    @contextlib.contextmanager
    def reserving(self, compiles: int) -> Iterator[None]:
        """Keeps these compiles for what comes after the block."""
        self._reserved += compiles
        try:
            yield
        finally:
            self._reserved -= compiles
