"""Threads that each wait for a tool, and that leave no tool running when they are closed."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from compiler_opt.toolchain import process

Item = TypeVar("Item")
Result = TypeVar("Result")

_HELD_PER_THREAD = 16  # results that may wait for an earlier one, which bounds memory


class Threads(contextlib.AbstractContextManager["Threads"]):
    def __init__(self, count: int) -> None:
        self._window = _HELD_PER_THREAD * count
        self._executor = ThreadPoolExecutor(count)
        self._unfinished: set[Future[Any]] = set()

    def submit(self, work: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future = self._executor.submit(work, *arguments)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The result for each item, in order. Items are drawn only a little ahead of the work."""
        pending: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            pending.append(self.submit(work, item))
            if len(pending) >= self._window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def __exit__(self, *exception: object) -> None:
        """Drops the work that has not started, and kills the tools that the rest waits for."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        while running := [future for future in self._unfinished.copy() if not future.done()]:
            process.kill_all()
            wait(running, timeout=0.05)


def map_each(
    work: Callable[[Item], Result], items: Iterable[Item], jobs: int
) -> dict[Item, Result]:
    """The result of `work` for each item, in their order, worked out on `jobs` threads."""
    with Threads(jobs) as threads:
        return dict(threads.map(lambda item: (item, work(item)), items))
