"""Measures all the training projects in rounds, each around a policy fitted to those before."""

from __future__ import annotations

import functools
import multiprocessing

from compiler_opt import progress
from compiler_opt.corpus.format import Project
from compiler_opt.learn.pretraining.collector import collect
from compiler_opt.learn.pretraining.teacher import teacher
from compiler_opt.learn.pretraining.workspace import Workspace
from compiler_opt.toolchain.workers import Workers


def do_round(workspace: Workspace, number: int) -> None:
    """Skips what an earlier call finished. Each core has a process, with a project of its own."""
    projects = workspace.training
    waiting = [i for i, p in enumerate(projects) if not workspace.round_file(number, p).exists()]
    waiting.sort(key=lambda index: -_bitcode_bytes(projects[index]))
    if not waiting:
        return
    policy = teacher("extended")
    if number:
        from compiler_opt.learn.pretraining.refit import refit  # TensorFlow

        steps = workspace.schedule.steps // 2
        policy = refit("extended", workspace.collected(number), steps, seed=number)
    work = functools.partial(collect, workspace, policy, number)
    with (
        multiprocessing.get_context("spawn").Pool(min(Workers().count, len(waiting))) as pool,
        progress.stage(f"round {number + 1}", len(waiting)) as stage,
    ):
        for _ in pool.imap_unordered(work, waiting):
            stage.advance()


def _bitcode_bytes(project: Project) -> int:
    return sum(module.bitcode.stat().st_size for module in project.modules)
