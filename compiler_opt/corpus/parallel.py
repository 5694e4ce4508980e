"""Threads that each wait for a tool."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from compiler_opt.toolchain import process

Item = TypeVar("Item")
Result = TypeVar("Result")


def run_each(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    jobs: int,
    take: Callable[[Item, Result], object],
) -> None:
    """Hands each result to `take`, in order. Few are held at a time, and no tool is left behind."""
    pending: collections.deque[tuple[Item, Future[Result]]] = collections.deque()

    def drain(down_to: int) -> None:
        while len(pending) > down_to:
            item, future = pending[0]
            take(item, future.result())
            pending.popleft()

    threads = ThreadPoolExecutor(jobs)
    try:
        for item in items:
            pending.append((item, threads.submit(work, item)))
            drain(16 * jobs)
        drain(0)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        while running := [future for _, future in pending if not future.done()]:
            process.kill_all()
            wait(running, timeout=0.05)
