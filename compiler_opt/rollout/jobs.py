"""A compile to be done, and what a pool that does them offers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from compiler_opt.toolchain.compile import PLAIN, Advisor, Compiled, CompileError
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.workers import Workers


@dataclass(frozen=True)
class Job:
    module: Module
    advisor: Advisor = PLAIN


class Pool(Protocol):
    llvm: Llvm
    workers: Workers

    def run(self, jobs: Iterable[Job]) -> Iterator[Compiled | CompileError]:
        """The outcome of each job, in order. Only a bounded number are held at a time."""
