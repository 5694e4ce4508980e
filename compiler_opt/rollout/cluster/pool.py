"""A pool whose compiles and LTO links run on a Dask cluster. Needs the `dask` extra."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import pickle
import platform
import re
import threading
import uuid
from collections.abc import Coroutine, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, TypeVar, cast

from compiler_opt.errors import CompilerOptError
from compiler_opt.policy.foreign import ForeignPolicy
from compiler_opt.rollout.cluster import worker as cluster_worker
from compiler_opt.rollout.cluster.cache import Blob, file_blob, model_blob
from compiler_opt.rollout.cluster.dispatch import Dispatcher
from compiler_opt.rollout.cluster.worker import Order, Session
from compiler_opt.rollout.jobs import Job, LinkJob, LinkOutput
from compiler_opt.toolchain.channel import ChannelAdvisor
from compiler_opt.toolchain.compile import (
    Advisor,
    Compiled,
    CompileError,
    DeployedAdvisor,
    PluginAdvisor,
)
from compiler_opt.toolchain.link.replay import LinkError
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.plugin_build import training_plugin
from compiler_opt.toolchain.workers import Workers

Result = TypeVar("Result")

# A task costs the coordinator and the scheduler far more than a compile's bytes do.
_LARGEST_BATCH = 32
_WINDOW = 3  # batches per worker thread whose results may be held for the sake of order
_DASK_LOGS = ("distributed", "distributed.client")  # each has a level of its own
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[\da-fA-F:.]+\]):(?P<port>\d{1,5})/?")


class ClusterPool:
    """Gives the same outcomes as a LocalPool, in the same order."""

    def __init__(self, llvm: Llvm, workers: Workers) -> None:
        address, limits = workers.scheduler or "", workers.limits
        form = _ADDRESS.fullmatch(address)
        if form is None or not 0 < int(form["port"]) < 1 << 16:
            raise CompilerOptError(
                f"{address!r} is not the address of a Dask scheduler",
                "give --scheduler tcp://HOST:PORT or tls://HOST:PORT",
            )
        self.llvm, self.workers = llvm, workers
        session = Session(
            uuid.uuid4().hex, llvm, platform.machine(), cluster_worker.code_digest(), limits
        )
        self._dispatcher = Dispatcher(address.removesuffix("/"), session)
        self._file_blob = functools.cache(file_blob)
        self._cores = threading.Semaphore(workers.count)
        self._unfinished: set[Future[Any]] = set()
        self._watch: Future[None] = Future()
        self._log_levels = {log: log.level for log in map(logging.getLogger, _DASK_LOGS)}
        # Dask logs a traceback for each event that the dispatcher handles and reports in a line.
        for log in self._log_levels:
            log.setLevel(logging.CRITICAL + 1)
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: None)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def connect(self) -> None:
        """Waits for the scheduler, and for one worker that is fit."""
        self._start(self._dispatcher.connect()).result()
        self._watch = self._start(self._dispatcher.watch())
        self._result(self._start(self._dispatcher.started()))

    @property
    def width(self) -> int:
        return max(self._dispatcher.threads, self.workers.count)

    def link(self, job: LinkJob) -> LinkOutput | LinkError:
        """Only an LTO link by lld is sent: another takes less time than its objects to travel."""
        if not job.link.takes_policy or job.link.linker:
            with self._cores:
                return job.run(self.llvm, self.workers.timeout, self.workers.count)
        (reply,) = self._result(self._submit([job]))
        return cluster_worker.unpack(reply)[0]

    def run(self, jobs: Iterable[Job]) -> Iterator[Compiled | CompileError]:
        jobs = iter(jobs)
        waiting: collections.deque[Job] = collections.deque()
        pending: collections.deque[Future[list[bytes]]] = collections.deque()
        try:
            while True:
                # Batches shrink as the jobs run out, so that all threads finish together.
                shares = 2 * max(self._dispatcher.threads, 1)
                waiting += itertools.islice(jobs, max(shares * _LARGEST_BATCH - len(waiting), 0))
                if waiting and len(pending) < _WINDOW * max(self._dispatcher.threads, 1):
                    size = min(-(-len(waiting) // shares), _LARGEST_BATCH)
                    pending.append(self._submit([waiting.popleft() for _ in range(size)]))
                elif pending:
                    for reply in self._result(pending.popleft()):
                        yield from cluster_worker.unpack(reply)
                else:
                    return
        finally:
            for future in pending:
                if not self._loop.is_closed():
                    future.cancel()

    def close(self) -> None:
        try:
            for future in self._unfinished.copy():
                future.cancel()
            with contextlib.suppress(TimeoutError):
                self._start(self._dispatcher.close()).result(timeout=3.5)
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(timeout=0.5)
            if not self._loop.is_running():
                self._loop.close()
            for log, level in self._log_levels.items():
                log.setLevel(level)

    def _submit(self, jobs: Sequence[Job | LinkJob]) -> Future[list[bytes]]:
        orders, blobs = [], {}
        advisors = {id(job.advisor): job.advisor for job in jobs}
        split = {key: self._split(advisor) for key, advisor in advisors.items()}
        for job in jobs:
            advisor, needed = split[id(job.advisor)]
            if isinstance(job, Job):
                needed = needed | {"bitcode": self._file_blob(job.module.bitcode)}
                job = Job(job.module, advisor)
            else:
                store = Path(job.link.store or "")
                needed = needed | {f"file:{n}": self._file_blob(store / n) for n in job.captured}
                needed |= {f"object:{n}": model_blob(data) for n, data in job.objects.items()}
                needed |= {f"library:{n}": model_blob(data) for n, data in job.libraries.items()}
                names = (dict.fromkeys(given, b"") for given in (job.objects, job.libraries))
                job = dataclasses.replace(
                    job, objects=next(names), libraries=next(names), advisor=advisor
                )
            orders.append(Order(job, {role: blob.name for role, blob in needed.items()}))
            blobs.update({blob.name: blob for blob in needed.values()})
        return self._start(self._dispatcher.compile(orders, blobs))

    def _split(self, advisor: Advisor) -> tuple[Advisor, dict[str, Blob]]:
        """The advisor without its large files, and those files by role."""
        blobs = {}
        if isinstance(advisor, PluginAdvisor):
            blobs["plugin"] = self._file_blob(advisor.plugin or training_plugin(self.llvm))
            blobs["model"] = model_blob(advisor.model)
            advisor = dataclasses.replace(advisor, model=b"")
        elif isinstance(advisor, ChannelAdvisor):
            if isinstance(advisor.scorer, ForeignPolicy):
                raise CompilerOptError(
                    f"{advisor.scorer.path} needs TensorFlow to run, which workers do not have",
                    "leave out --scheduler for a SavedModel or a TFLite file",
                )
            blobs["scorer"] = _scorer_blob(cast(Hashable, advisor.scorer))
            advisor = dataclasses.replace(advisor, scorer=None)
        elif isinstance(advisor, DeployedAdvisor):
            blobs["plugin"] = self._file_blob(Path(advisor.plugin))
        return advisor, blobs

    def _start(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def _result(self, future: Future[Result]) -> Result:
        """Waits for `future`, unless the cluster as a whole fails first."""
        either: list[Future[Any]] = [future, self._watch]
        wait(either, return_when=FIRST_COMPLETED)
        if not future.done():
            self._watch.result()
        return future.result()


@functools.lru_cache(maxsize=32)
def _scorer_blob(scorer: Hashable) -> Blob:
    return model_blob(pickle.dumps(scorer))
