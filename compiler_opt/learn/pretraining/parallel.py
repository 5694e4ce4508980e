"""Gives each core a process with a build of its own, since one small build cannot fill two."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Sequence

from compiler_opt import progress
from compiler_opt.corpus.format import Project
from compiler_opt.learn.pretraining.workspace import bitcode_bytes
from compiler_opt.toolchain.workers import Workers


def for_each(builds: Sequence[Project], work: Callable[[Project], None], doing: str) -> None:
    """The largest come first, so that no core is left with a long one at the end."""
    with (
        multiprocessing.get_context("spawn").Pool(min(Workers().count, len(builds))) as pool,
        progress.stage(doing, len(builds)) as stage,
    ):
        for _ in pool.imap_unordered(work, sorted(builds, key=bitcode_bytes, reverse=True)):
            stage.advance()
