"""What runs on a Dask worker. It needs clang, NumPy and this package, but no TensorFlow."""

from __future__ import annotations

import asyncio
import collections
import dataclasses
import functools
import hashlib
import os
import pickle
import platform
import shutil
import signal
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import zstandard

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.cluster import cache as cluster_cache
from compiler_opt.rollout.jobs import Job, LinkJob, LinkOutput
from compiler_opt.toolchain import process
from compiler_opt.toolchain.channel import ChannelAdvisor
from compiler_opt.toolchain.compile import (
    Compiled,
    CompileError,
    DeployedAdvisor,
    PluginAdvisor,
    compile_module,
)
from compiler_opt.toolchain.decisions import Column
from compiler_opt.toolchain.link.replay import LinkError
from compiler_opt.toolchain.llvm import Llvm, find_llvm

Outcome = Compiled | CompileError | LinkOutput | LinkError

_SWEEP_SECONDS = 1800
_OUTSIDE_SIGNALS = [str(signal.strsignal(n)) for n in (signal.SIGTERM, signal.SIGKILL)]


@dataclass(frozen=True)
class Session:
    """A coordinator, and what it requires of a worker."""

    name: str
    llvm: Llvm
    machine: str
    code: str
    limits: process.Limits


@dataclass(frozen=True)
class Order:
    """A job whose large files are replaced by their names in the worker's cache."""

    job: Job | LinkJob  # with the coordinator's paths, and without its model, scorer or objects
    blobs: Mapping[str, str]  # by role: bitcode, plugin, model, scorer, or KIND:NAME for a link

    def failure(self, llvm: Llvm, cause: str) -> CompileError | LinkError:
        if isinstance(self.job, LinkJob):
            return LinkError(f"cannot link {self.job.link.artefact}: {cause}")
        return CompileError(self.job.module.name, cause, "", self.job.module.reproducer(llvm))


@dataclass(frozen=True)
class Refusal:
    """This worker cannot be used."""

    reason: str


@dataclass(frozen=True)
class Missing:
    """The cache has lost these files."""

    names: frozenset[str]


class _State:
    """Shared by every session that uses this worker process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.running: collections.Counter[str] = collections.Counter()  # batches, by session
        self.abandoned: set[str] = set()
        self.kills = 0
        self.swept = time.monotonic()


_state = _State()


@functools.cache
def code_digest() -> str:
    """A hash of the source files that must be equal on the coordinator and on every worker."""
    here = Path(__file__)
    sources = [here, here.parents[1] / "jobs.py"]
    sources += sorted((here.parents[2] / "toolchain").rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


async def greet(session: Session) -> set[str] | Refusal:
    """The names in this worker's cache."""
    try:
        await asyncio.to_thread(_matching_llvm, session)
        return await asyncio.to_thread(cluster_cache.sweep)
    except (CompilerOptError, OSError) as error:
        return _refusal(error)


async def store(packed: Mapping[str, bytes]) -> Refusal | None:
    try:
        if time.monotonic() - _state.swept > _SWEEP_SECONDS:
            _state.swept = time.monotonic()
            await asyncio.to_thread(cluster_cache.sweep)
        await asyncio.to_thread(cluster_cache.store, packed)
    except OSError as error:
        return _refusal(error)
    return None


async def abandon(session: str) -> None:
    """Ends a session's compiles now."""
    _state.abandoned.add(session)
    while _state.running[session]:
        _state.kills += 1
        process.kill_all()
        await asyncio.sleep(0.05)


def compile_batch(request: bytes) -> bytes | Missing | Refusal:
    """The outcomes of a pickled session and orders, for `unpack`.

    Both ways it is plain bytes, which Dask passes on without walking through them.
    """
    session, orders = pickle.loads(request)
    with _state.lock:
        _state.running[session.name] += 1
    try:
        llvm = _matching_llvm(session)
        names = {name for order in orders for name in order.blobs.values()}
        if lost := frozenset(name for name in names if not cluster_cache.is_intact(name)):
            return Missing(lost)
        return pack([_outcome(llvm, order, session) for order in orders])
    except (_Unfit, OSError) as error:
        return _refusal(error)
    finally:
        with _state.lock:
            _state.running[session.name] -= 1


def pack(outcomes: list[Outcome]) -> bytes:
    """Equal lists of features are sent once, or they would be half of the cost of `unpack`."""
    seen: dict[tuple[Column, ...], tuple[Column, ...]] = {}

    def shared(outcome: Outcome) -> Outcome:
        if not isinstance(outcome, Compiled) or outcome.decisions is None:
            return outcome
        columns = seen.setdefault(outcome.decisions.columns, outcome.decisions.columns)
        decisions = dataclasses.replace(outcome.decisions, columns=columns)
        return dataclasses.replace(outcome, decisions=decisions)

    return zstandard.compress(pickle.dumps([*map(shared, outcomes)], pickle.HIGHEST_PROTOCOL))


def unpack(reply: bytes) -> list[Any]:
    # As a stream, so that each array is decompressed straight into its place.
    return pickle.load(zstandard.ZstdDecompressor().stream_reader(reply))


def _outcome(llvm: Llvm, order: Order, session: Session) -> Outcome:
    """Runs one order. A tool that was killed from outside does not count as a failure."""
    signalled = False
    while session.name not in _state.abandoned:
        kills = _state.kills
        outcome = _run(llvm, order, session)
        if not isinstance(outcome, CompilerOptError):
            return outcome
        if "Could not load library" in outcome.message:
            raise _Unfit(f"it cannot load the coordinator's plugin: {outcome.message}")
        if kills == _state.kills:
            if signalled or not any(name in outcome.message for name in _OUTSIDE_SIGNALS):
                return outcome
            signalled = True
    raise _Unfit("the session has ended")


def _run(llvm: Llvm, order: Order, session: Session) -> Outcome:
    job = order.job
    if (isinstance(job, LinkJob) or job.module.lto) and llvm.find_tool("ld.lld") is None:
        raise _Unfit("it has no ld.lld, which an LTO build needs")
    paths = {role: cluster_cache.folder() / name for role, name in order.blobs.items()}
    advisor = job.advisor
    if isinstance(advisor, PluginAdvisor):
        model = paths["model"].read_bytes()
        advisor = dataclasses.replace(advisor, model=model, plugin=paths["plugin"])
    elif isinstance(advisor, ChannelAdvisor):
        advisor = dataclasses.replace(advisor, scorer=pickle.loads(paths["scorer"].read_bytes()))
    elif isinstance(advisor, DeployedAdvisor):
        advisor = DeployedAdvisor(paths["plugin"])
    if isinstance(job, LinkJob):
        return _link(llvm, dataclasses.replace(job, advisor=advisor), paths, session.limits)
    module = dataclasses.replace(job.module, bitcode=paths["bitcode"])
    try:
        return compile_module(llvm, module, advisor, session.limits)
    except CompileError as error:
        # The user will reproduce it on the coordinator.
        output = error.output.replace(str(module.bitcode), str(job.module.bitcode))
        command = job.module.reproducer(session.llvm)
        return CompileError(error.module, error.cause, output, command)


def _link(llvm: Llvm, job: LinkJob, paths: Mapping[str, Path], limits: process.Limits) -> Outcome:
    with files.scratch_folder() as store:
        for name in job.captured:
            (store / name).symlink_to(paths[f"file:{name}"])
        here = dataclasses.replace(
            job,
            link=msgspec.structs.replace(job.link, store=store),
            objects={name: paths[f"object:{name}"].read_bytes() for name in job.objects},
            libraries={name: paths[f"library:{name}"].read_bytes() for name in job.libraries},
        )
        return here.run(llvm, limits.seconds, threads=1)


class _Unfit(CompilerOptError):
    """The fault lies with this worker, not with a module."""


@functools.lru_cache(maxsize=16)
def _matching_llvm(session: Session) -> Llvm:
    """$COMPILER_OPT_CLANG, else the coordinator's path, else the same major version on PATH."""
    if session.code != code_digest():
        raise _Unfit("it has a different version of compiler-opt")
    usual = filter(shutil.which, (str(session.llvm.clang), f"clang-{session.llvm.major}"))
    try:
        llvm = find_llvm(os.environ.get("COMPILER_OPT_CLANG") or next(usual, None))
    except CompilerOptError as error:
        raise _Unfit(error.message) from None
    if (llvm.version, platform.machine()) != (session.llvm.version, session.machine):
        raise _Unfit(
            f"it has {llvm.version} on {platform.machine()}, "
            f"not {session.llvm.version} on {session.machine}"
        )
    return llvm


def _refusal(error: CompilerOptError | OSError) -> Refusal:
    return Refusal(error.message if isinstance(error, CompilerOptError) else str(error))
