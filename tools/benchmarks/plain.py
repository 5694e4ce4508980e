"""Builds a corpus with clang alone, for the rivals that need no training."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.corpus.format import load_projects
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.compile import PLAIN
from compiler_opt.toolchain.workers import Workers


def sizes(corpus: Path, cc1_flags: Sequence[str] = ()) -> tuple[int, int]:
    """(linked bytes, object bytes) with these flags added to every module's."""
    with open_pool(Workers()) as pool:
        projects = [
            dataclasses.replace(
                project,
                modules=tuple(
                    dataclasses.replace(module, arguments=(*module.arguments, *cc1_flags))
                    for module in project.modules
                ),
            )
            for project in load_projects([corpus], pool.llvm)
        ]
        modules = sum(len(project.modules) for project in projects)
        builds = Builder(pool, modules).build(projects, PLAIN)
    return sum(b.linked_bytes for b in builds), sum(b.object_bytes for b in builds)


def seconds_by_module(corpus: Path) -> dict[str, float]:
    """By bitcode path: its share of the wall time, with every core busy and nothing linked."""
    workers = Workers()
    with open_pool(workers) as pool:
        modules = [m for project in load_projects([corpus], pool.llvm) for m in project.modules]
        outcomes = pool.run(Job(module) for module in modules)
        seconds = {}
        for module, outcome in zip(modules, outcomes, strict=True):
            if isinstance(outcome, Exception):
                raise outcome
            seconds[str(module.bitcode)] = outcome.seconds / workers.count
    return seconds
