"""Hands compiles and links to the Dask workers that are fit for them, as they come and go.

Each task is pinned to a worker that has passed `greet` and been sent the task's files. Dask would
wait for ever for a pinned worker that has died, so the retries are ours.

A worker with another clang or another compiler-opt, or that cannot write its cache, is refused by
name. A module is set aside only after five workers have died with it. Links without LTO stay on the
coordinator, as they take less time than their objects would to travel.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import pickle
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

import distributed

from compiler_opt import progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.cluster import worker as cluster_worker
from compiler_opt.rollout.cluster.cache import Blob
from compiler_opt.rollout.cluster.worker import Missing, Order, Refusal, Session

_POLL_SECONDS = 0.25
_GREETING_SECONDS = 10
_ABANDON_SECONDS = 1.5
_BATCHES_PER_THREAD = 2  # one running and one waiting, so that no thread idles for a round trip
_UPLOADS_AT_ONCE = 8
_MOST_DEATHS = 5
_INSTALL = "install the same clang and compiler-opt there (see docs/training.md#on-a-cluster)"


@dataclass(eq=False)
class _Worker:
    address: str
    name: str
    threads: int
    gone: asyncio.Future[None]
    holds: set[str] = field(default_factory=set)  # in its cache, or on the way
    arriving: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    batches: int = 0


class _Lost(Exception):
    """The worker died or was refused before it answered."""


class Dispatcher:
    """Everything here runs on one event loop."""

    def __init__(self, address: str, session: Session) -> None:
        self.threads = 0  # of the workers in use
        self._address, self._session = address, session
        self._client: Any = None
        self._known: dict[str, _Worker] = {}
        self._ready: dict[str, _Worker] = {}
        self._refused: dict[str, str] = {}  # by address: the worker's name and the reason
        self._any_left = False
        self._vacancy = asyncio.Condition()
        self._uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)
        self._background: set[asyncio.Task[None]] = set()
        self._serial = itertools.count()
        self._unanswered = 0  # tasks that were submitted and may still be running

    async def connect(self) -> None:
        progress.say(f"connecting to {self._address} ...")
        try:
            self._client = distributed.Client(
                self._address, asynchronous=True, set_as_default=False, direct_to_workers=False
            )
            await self._client
        except Exception as error:  # what is listening there may answer anything
            raise CompilerOptError(
                f"cannot connect to the Dask scheduler at {self._address}: {error}",
                "start `dask scheduler`, and check the address and any TLS settings",
            ) from None

    async def watch(self) -> None:
        """Follows the cluster's membership. It ends only with an error."""
        said_waiting = False
        while True:
            threads = await self._ask_scheduler(self._client.nthreads)
            for address in self._known.keys() - threads.keys():
                self._forget(self._known[address])
            if joined := threads.keys() - self._known.keys():
                await self._admit(joined)
            if self._refused and self._known.keys() <= self._refused.keys() and not self._any_left:
                reasons = "\n".join(list(self._refused.values())[:5])
                raise CompilerOptError(
                    f"no worker of {self._address} can be used:\n{reasons}", _INSTALL
                )
            waiting = self._known.keys() <= self._refused.keys()
            if waiting and not said_waiting:
                progress.say(f"waiting for a worker to join {self._address}")
            said_waiting = waiting
            await asyncio.sleep(_POLL_SECONDS)

    async def started(self) -> None:
        """Returns once there is a worker to use, and the others have had time to answer."""
        async with self._vacancy:
            await self._vacancy.wait_for(lambda: self._ready)
        if self._background:
            await asyncio.wait(self._background, timeout=_GREETING_SECONDS)

    async def compile(
        self, orders: Sequence[Order], blobs: Mapping[str, Blob], deaths: int = 0
    ) -> list[bytes]:
        """The outcomes of `orders`, in order, as replies for `cluster_worker.unpack`."""
        while deaths < _MOST_DEATHS:
            worker = await self._take_place(orders)
            try:
                reply = await _unless_gone(worker, self._attempt(worker, orders, blobs))
                return [reply]
            except _Lost:
                deaths += worker.address not in self._refused
            except Exception:
                # Dask has many errors for a scheduler that is gone. This raises ours if it is.
                await self._ask_scheduler(self._client.nthreads)
                raise
            finally:
                worker.batches -= 1
                async with self._vacancy:
                    self._vacancy.notify()
            if len(orders) > 1:  # apart, in case it is one of them that kills workers
                parts = await asyncio.gather(*(self.compile([o], blobs, deaths) for o in orders))
                return [reply for part in parts for reply in part]
        cause = f"{deaths} workers died while they had it"
        return [cluster_worker.pack([orders[0].failure(self._session.llvm, cause)])]

    async def close(self) -> None:
        """Ends the clangs that still run for us, and disconnects."""
        busy = list(self._known.values()) if self._unanswered else []
        for task in self._background:
            task.cancel()
        if self._client is not None:
            endings = [self._call(w, cluster_worker.abandon, self._session.name) for w in busy]
            with contextlib.suppress(TimeoutError):
                all_ended = asyncio.gather(*endings, return_exceptions=True)
                await asyncio.wait_for(all_ended, _ABANDON_SECONDS)
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self._client.close(), _ABANDON_SECONDS)

    async def _ask_scheduler(self, question: Callable[[], Awaitable[Any]]) -> Any:
        with contextlib.suppress(Exception):
            answer = asyncio.ensure_future(question())
            while self._client.status == "running":
                if (await asyncio.wait([answer], timeout=_POLL_SECONDS))[0]:
                    if answer.cancelled():
                        break
                    return answer.result()
            answer.cancel()
        raise CompilerOptError(
            f"lost the connection to the Dask scheduler at {self._address}",
            "start it again and repeat the command; `train` and `run` resume",
        )

    async def _admit(self, addresses: set[str]) -> None:
        cluster = await self._ask_scheduler(lambda: self._client.scheduler.identity(n_workers=-1))
        for address in addresses & cluster["workers"].keys():
            facts = cluster["workers"][address]
            gone = asyncio.get_running_loop().create_future()
            self._known[address] = _Worker(address, str(facts["name"]), facts["nthreads"], gone)
            self._spawn(self._greet(self._known[address]))

    async def _greet(self, worker: _Worker) -> None:
        try:
            holds = await self._call(worker, cluster_worker.greet, self._session)
        except _Lost:
            return
        except Exception as error:  # whatever importing this package raised there
            self._refuse(worker, f"it cannot run compiler-opt ({error!r})")
            return
        if not worker.gone.done():
            worker.holds = holds
            self._ready[worker.address] = worker
            self.threads += worker.threads
            async with self._vacancy:
                self._vacancy.notify_all()

    def _retire(self, worker: _Worker) -> None:
        if not worker.gone.done():
            worker.gone.set_result(None)
            if self._ready.pop(worker.address, None):
                self.threads -= worker.threads

    def _refuse(self, worker: _Worker, reason: str) -> None:
        """It gets no more work for as long as it stays in the cluster."""
        if not worker.gone.done():
            self._retire(worker)
            self._refused[worker.address] = f"worker {worker.name} is refused: {reason}"
            progress.say(self._refused[worker.address])

    def _forget(self, worker: _Worker) -> None:
        """Drops a worker that seems dead. If it is alive, the next poll takes it on again."""
        if self._known.get(worker.address) is worker:
            if self._ready.get(worker.address) is worker:
                self._any_left = True
                progress.say(f"worker {worker.name} has left; its compiles go to the others")
            self._retire(worker)
            del self._known[worker.address]
            self._refused.pop(worker.address, None)

    async def _take_place(self, orders: Sequence[Order]) -> _Worker:
        """A place at a worker: an idle thread first, then the cache that has most of the files."""

        def free() -> list[_Worker]:
            return [w for w in self._ready.values() if w.batches < _BATCHES_PER_THREAD * w.threads]

        names = {name for order in orders for name in order.blobs.values()}
        async with self._vacancy:
            worker = min(
                await self._vacancy.wait_for(free),
                key=lambda w: (w.batches >= w.threads, len(names - w.holds), w.batches / w.threads),
            )
            worker.batches += 1
        return worker

    async def _attempt(
        self, worker: _Worker, orders: Sequence[Order], blobs: Mapping[str, Blob]
    ) -> bytes:
        names = {name for order in orders for name in order.blobs.values()}
        request = pickle.dumps((self._session, orders))
        for _ in range(3):
            await self._supply(worker, [blobs[name] for name in names])
            reply = await self._run_task(worker, request)
            if not isinstance(reply, Missing):
                return self._accepted(worker, reply)
            worker.holds -= reply.names - worker.arriving.keys()
        return self._accepted(worker, Refusal("its cache folder keeps losing files"))

    async def _run_task(self, worker: _Worker, request: bytes) -> bytes | Missing | Refusal:
        key = f"compile-{self._session.name}{next(self._serial):08x}"
        future = self._client.submit(
            cluster_worker.compile_batch, request, key=key, workers=[worker.address]
        )
        self._unanswered += 1
        try:
            reply = await future
            self._unanswered -= 1
            return reply
        except (distributed.KilledWorker, CancelledError, OSError):
            self._forget(worker)
            raise _Lost from None
        except ImportError as error:
            raise CompilerOptError(
                f"the scheduler or worker {worker.name} lacks a package: {error}",
                _INSTALL,
            ) from None
        finally:
            future.release()

    async def _supply(self, worker: _Worker, blobs: Sequence[Blob]) -> None:
        if new := [blob for blob in blobs if blob.name not in worker.holds]:
            upload = self._spawn(self._upload(worker, new))
            worker.holds.update(blob.name for blob in new)
            worker.arriving.update((blob.name, upload) for blob in new)
        for upload in {worker.arriving[b.name] for b in blobs if b.name in worker.arriving}:
            await asyncio.shield(upload)  # other batches may be waiting for it too

    async def _upload(self, worker: _Worker, blobs: Sequence[Blob]) -> None:
        async with self._uploads:
            packed = await asyncio.to_thread(lambda: {blob.name: blob.packed() for blob in blobs})
            await _unless_gone(worker, self._call(worker, cluster_worker.store, packed))
        for name in packed:
            del worker.arriving[name]

    async def _call(self, worker: _Worker, function: Callable[[Any], Any], argument: Any) -> Any:
        """Runs a coroutine function on the worker now, ahead of its queue of tasks."""
        try:
            replies = await self._client.run(function, argument, workers=[worker.address])
        except (OSError, KeyError):
            self._forget(worker)
            raise _Lost from None
        return self._accepted(worker, replies[worker.address])

    def _accepted(self, worker: _Worker, reply: Any) -> Any:
        if isinstance(reply, Refusal):
            self._refuse(worker, reply.reason)
            raise _Lost
        return reply

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task


async def _unless_gone(worker: _Worker, work: Coroutine[Any, Any, Any]) -> Any:
    task = asyncio.create_task(work)
    try:
        await asyncio.wait((task, worker.gone), return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return task.result()
        raise _Lost
    finally:
        task.cancel()
