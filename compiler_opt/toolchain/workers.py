"""The user's choice of compiler, machines and limits."""

from __future__ import annotations

import os
from dataclasses import dataclass

from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath
from compiler_opt.toolchain import process

# The most that the system takes. Anything above is as good as no limit.
_MOST_JOBS, _MOST_SECONDS, _MOST_MIB = 1 << 14, 2_000_000, 1 << 42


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
        return min(self.jobs or len(os.sched_getaffinity(0)), _MOST_JOBS)

    @property
    def limits(self) -> process.Limits:
        memory = int(min(self.memory_limit, _MOST_MIB)) << 20 if self.memory_limit else None
        return process.Limits(min(self.timeout, _MOST_SECONDS), memory)
