"""Runs many compiles and links at once, on this machine or on a cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.failures import compile_or_blame
from compiler_opt.rollout.jobs import Job, LinkJob, LinkOutput, Pool
from compiler_opt.toolchain.compile import Compiled, CompileError, PluginAdvisor
from compiler_opt.toolchain.link.replay import LinkError
from compiler_opt.toolchain.llvm import Llvm, find_llvm
from compiler_opt.toolchain.plugin_build import training_plugin
from compiler_opt.toolchain.threads import Threads
from compiler_opt.toolchain.warm import WarmClangs
from compiler_opt.toolchain.workers import Workers


class LocalPool:
    """Threads that each wait for a clang on this machine."""

    def __init__(self, llvm: Llvm, workers: Workers, threads: Threads, warm: WarmClangs) -> None:
        self.llvm, self.workers, self._threads, self._warm = llvm, workers, threads, warm

    @property
    def width(self) -> int:
        return self.workers.count

    def link(self, job: LinkJob) -> LinkOutput | LinkError:
        return job.run(self.llvm, self.workers.timeout, self.workers.count)

    def run(self, jobs: Iterable[Job]) -> Iterator[Compiled | CompileError]:
        return self._threads.map(self._compile, map(self._prepared, jobs))

    def _prepared(self, job: Job) -> Job:
        if isinstance(job.advisor, PluginAdvisor):
            training_plugin(self.llvm)  # not on a thread, so that building it shows progress
        return job

    def _compile(self, job: Job) -> Compiled | CompileError:
        return compile_or_blame(self.llvm, job.module, job.advisor, self.workers.limits, self._warm)


@contextlib.contextmanager
def open_pool(workers: Workers) -> Iterator[Pool]:
    """Leaving the block, for whatever reason, leaves no clang behind."""
    llvm = find_llvm(workers.clang)
    if workers.scheduler is None:
        with contextlib.closing(WarmClangs(llvm)) as warm, Threads(workers.count) as threads:
            yield LocalPool(llvm, workers, threads, warm)
        return
    try:
        from compiler_opt.rollout.cluster.pool import ClusterPool
    except ModuleNotFoundError as error:
        raise CompilerOptError(
            f"--scheduler needs the package {error.name}, which is not installed",
            "in the checkout, run: pip install '.[dask]'",
        ) from None
    with contextlib.closing(ClusterPool(llvm, workers)) as cluster:
        cluster.connect()
        yield cluster
