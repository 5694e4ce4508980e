"""The user's choice of compiler, machines and limits."""

from __future__ import annotations

import os
from dataclasses import dataclass

from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath
from compiler_opt.toolchain import process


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
