"""Runs many compiles at once."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Protocol

from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath
from compiler_opt.toolchain import process
from compiler_opt.toolchain.compile import (
    Compiled,
    CompileError,
    PluginSteering,
    Steering,
    compile_module,
)
from compiler_opt.toolchain.llvm import Llvm, find_llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.plugin_build import training_plugin


@dataclass(frozen=True, kw_only=True)
class Workers:
    """Which clang compiles, where, and within what limits."""

    clang: StrPath | None = None  # default: the best one on PATH
    jobs: int | None = None  # default: every core
    scheduler: str | None = None  # the address of a Dask scheduler
    timeout: float = 600.0  # seconds for one compile
    memory_limit: int | None = None  # MiB of address space for one compile

    def __post_init__(self) -> None:
        for name in ("jobs", "timeout", "memory_limit"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise CompilerOptError(f"{name} is {value}", "give a number above zero")

    @property
    def count(self) -> int:
        return self.jobs or len(os.sched_getaffinity(0))

    @property
    def limits(self) -> process.Limits:
        return process.Limits(self.timeout, self.memory_limit << 20 if self.memory_limit else None)


@dataclass(frozen=True)
class Job:
    module: Module
    steering: Steering


class Pool(Protocol):
    llvm: Llvm

    def run(self, jobs: Iterable[Job]) -> Iterator[Compiled | CompileError]:
        """The outcome of each job, in order. Only a bounded number are held at a time."""


class LocalPool:
    """Threads that each wait for a clang on this machine."""

    def __init__(self, llvm: Llvm, workers: Workers) -> None:
        self.llvm = llvm
        self._limits = workers.limits
        self._window = 16 * workers.count
        self._threads = ThreadPoolExecutor(workers.count)
        self._unfinished: set[Future[Compiled | CompileError]] = set()

    def run(self, jobs: Iterable[Job]) -> Iterator[Compiled | CompileError]:
        pending: collections.deque[Future[Compiled | CompileError]] = collections.deque()
        for job in jobs:
            if isinstance(job.steering, PluginSteering):
                training_plugin(self.llvm)  # here, so that it is built once and shows progress
            pending.append(self._threads.submit(self._compile, job))
            self._unfinished.add(pending[-1])
            pending[-1].add_done_callback(self._unfinished.discard)
            if len(pending) >= self._window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _compile(self, job: Job) -> Compiled | CompileError:
        try:
            return compile_module(self.llvm, job.module, job.steering, self._limits)
        except CompileError as error:
            return error

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        while running := [future for future in self._unfinished.copy() if not future.done()]:
            process.kill_all()
            wait(running, timeout=0.05)


@contextlib.contextmanager
def open_pool(workers: Workers) -> Iterator[Pool]:
    """Leaving the block, for whatever reason, leaves no clang behind."""
    llvm = find_llvm(workers.clang)
    if workers.scheduler is None:
        with contextlib.closing(LocalPool(llvm, workers)) as pool:
            yield pool
        return
    try:
        from compiler_opt.rollout.cluster import ClusterPool
    except ModuleNotFoundError as error:
        raise CompilerOptError(
            f"--scheduler needs the package {error.name}, which is not installed",
            "in the checkout, run: pip install '.[dask]'",
        ) from None
    with contextlib.closing(ClusterPool(llvm, workers.scheduler, workers.limits)) as cluster:
        cluster.connect()
        yield cluster
