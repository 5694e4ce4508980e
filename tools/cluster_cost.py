"""Measures what a compile on a Dask cluster costs the coordinator and the scheduler.

    .venv/bin/python tools/cluster_cost.py CORPUS --policy POLICY --scheduler ADDRESS

Use a cluster of your own whose workers have empty caches. The corpus is compiled once on this
machine. Then the workers answer each job at once with that outcome, in place of running clang, so
that a small machine can load the coordinator as a large cluster would. Times are CPU time.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import socket
import struct
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import distributed
import numpy as np
from numpy.typing import NDArray

from compiler_opt.corpus.format import load_projects
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.cluster import worker
from compiler_opt.rollout.jobs import Job, Pool
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.compile import Compiled, CompileError, compile_module
from compiler_opt.toolchain.plugin_build import training_plugin
from compiler_opt.toolchain.workers import Workers

REPEATS = 40
TCP_INFO_BYTES = struct.Struct("120xQQ")  # tcpi_bytes_acked, tcpi_bytes_received


def traffic() -> tuple[int, int]:
    """Bytes sent and received on this process's open TCP connections, as Linux counts them."""
    sent = received = 0
    for entry in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(entry).startswith("socket:"):
                with socket.socket(fileno=os.dup(int(entry.name))) as connection:
                    info = connection.getsockopt(
                        socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO_BYTES.size
                    )
                out, back = TCP_INFO_BYTES.unpack(info)
                sent, received = sent + out, received + back
    return sent, received


def compiled(pool: Pool, jobs: Iterable[Job]) -> Iterator[Compiled]:
    for outcome in pool.run(jobs):
        if isinstance(outcome, CompileError):
            raise outcome
        yield outcome


def replay(outcomes: Mapping[str, Compiled] | None) -> None:
    """On a worker: answers from `outcomes`, or for None, from clang again."""
    worker.compile_module = (
        compile_module if outcomes is None else lambda llvm, module, *_: outcomes[module.name]
    )


def cost_per_compile(
    client: distributed.Client, pool: Pool, rounds: Sequence[Sequence[Job]]
) -> NDArray[np.float64]:
    """Our CPU seconds, the scheduler's, bytes sent and bytes received."""

    def counters() -> NDArray[np.float64]:
        scheduler = client.run_on_scheduler(lambda: time.process_time())
        return np.array([time.process_time(), scheduler, *traffic()])

    before = counters()
    count = sum(1 for jobs in rounds for _ in compiled(pool, jobs))
    return (counters() - before) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("--policy", required=True)
    parser.add_argument("--scheduler", required=True)
    arguments = parser.parse_args()
    with open_pool(Workers()) as pool:
        advisor = advisor_for(pool.llvm, load_policy(arguments.policy))
        projects = load_projects([arguments.corpus], pool.llvm)
        jobs = [Job(module, advisor) for project in projects for module in project.modules]
        training_plugin(pool.llvm)
        before = sum(os.times()[2:4])
        outcomes = dict(zip((job.module.name for job in jobs), compiled(pool, jobs), strict=True))
        clang = (sum(os.times()[2:4]) - before) / len(jobs)
    with (
        open_pool(Workers(scheduler=arguments.scheduler)) as pool,
        distributed.Client(arguments.scheduler) as client,
    ):
        threads = sum(client.nthreads().values())
        print(f"{len(jobs)} modules, {clang * 1e3:.0f} ms of clang each, {threads} worker threads")
        print("per compile  coordinator ms  scheduler ms  sent kB  received kB  cores fed")
        endless = itertools.cycle(jobs)
        cases = {
            "first use": [jobs],
            "warming up": [jobs * 10],
            "long stream": [jobs * REPEATS],
            "short rounds": [list(itertools.islice(endless, threads)) for _ in range(5)],
        }
        client.run(replay, outcomes)
        try:
            for name, rounds in cases.items():
                ours, scheduler, sent, received = cost_per_compile(client, pool, rounds)
                print(
                    f"{name:12} {ours * 1e3:14.2f} {scheduler * 1e3:13.2f} {sent / 1e3:8.1f}"
                    f" {received / 1e3:12.1f} {clang / max(ours, scheduler):10.0f}"
                )
        finally:
            client.run(replay, None)


if __name__ == "__main__":
    main()
