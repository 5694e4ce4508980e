"""Progress on standard error: a live bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

_PLAIN_LINE_SECONDS = 10.0
_enabled = False
_live: Any = None


def enable(verbosity: int = 0) -> None:
    """Turns progress on, and from `verbosity` 1 absl's log. The library alone stays quiet."""
    from absl import flags, logging

    global _enabled
    _enabled = True
    # The handler is absl's alone, or every library's debugging would show too.
    logging.get_absl_logger().addHandler(logging.get_absl_handler())
    logging.get_absl_logger().propagate = False
    flags.FLAGS.mark_as_parsed()
    flags.FLAGS["logtostderr"].value = True
    logging.set_verbosity(verbosity if verbosity > 0 else logging.ERROR)


def say(message: str) -> None:
    """One line for the user, above any live bar."""
    if _live is not None:
        _live.console.print(message, markup=False, highlight=False, soft_wrap=True)
    elif _enabled:
        print(message, file=sys.stderr, flush=True)


class Stage:
    """One piece of long work."""

    def __init__(self, name: str, total: float | None, done: float, within: float) -> None:
        self._name, self._total, self._done, self._note = name, total, done, ""
        self._done_at_start = done
        self._started = self._printed = time.monotonic()
        self._deadline = self._started + within
        self._task = _live.add_task(name, total=total, completed=done, note="") if _live else None

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        self._show()

    def note(self, text: str) -> None:
        """Sets the text beside the bar, such as the best saving so far."""
        self._note = text
        self._show()

    def _show(self) -> None:
        now = time.monotonic()
        remarks = [text for text in (self._time_left(now), self._note) if text]
        if self._task is not None:
            _live.update(self._task, completed=self._done, note=", ".join(remarks))
        elif now - self._printed >= _PLAIN_LINE_SECONDS:
            self._printed = now
            count = f"{self._done:.0f}" + (f"/{self._total:.0f}" if self._total else "")
            say(f"{self._name}: " + ", ".join([count, *remarks]))

    def _time_left(self, now: float) -> str:
        if not self._total or self._done <= self._done_at_start:
            return ""
        pace = (now - self._started) / (self._done - self._done_at_start)
        left = min(pace * (self._total - self._done), self._deadline - now)
        minutes, seconds = divmod(int(max(left, 0)), 60)
        return f"{minutes}:{seconds:02} left"

    def close(self) -> None:
        if self._task is not None:
            _live.remove_task(self._task)


@contextlib.contextmanager
def stage(
    name: str, total: float | None = None, done: float = 0, *, within: float = math.inf
) -> Iterator[Stage]:
    """Shows `name` while the block runs, which is at most `within` seconds. Stages nest."""
    with _display():
        if _live is None:
            say(f"{name} ...")
        current = Stage(name, total, done, within)
        try:
            yield current
        finally:
            current.close()


@contextlib.contextmanager
def _display() -> Iterator[None]:
    global _live
    if _live is not None or not (_enabled and sys.stderr.isatty()):
        yield
        return
    from rich import console, progress

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as _live:
        try:
            yield
        finally:
            _live = None
