"""Takes all the measurements that the shipped networks learn from."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.learn.pretraining.collector import collect
from compiler_opt.learn.pretraining.corpus import HOLDOUT, PASS_TRAINING, TRAINING, builds_of
from compiler_opt.learn.pretraining.parallel import for_each
from compiler_opt.learn.pretraining.passes import Traced, rounds_for, trace_passes
from compiler_opt.learn.pretraining.teacher import teacher
from compiler_opt.learn.pretraining.workspace import Workspace
from compiler_opt.toolchain.llvm import find_llvm


def measure_all(
    folder: Path, training: Sequence[str] | None = None, holdout: Sequence[str] | None = None
) -> tuple[Workspace, Traced]:
    """The workspace in `folder` after every round, and the traces of passes.

    `training` and `holdout` are corpora, to use in place of the public projects.
    """
    llvm = find_llvm()

    def builds(given: Sequence[str] | None, usual: Mapping[str, str]) -> list[Project]:
        return load_projects(given, llvm) if given else builds_of(llvm, folder / "corpora", usual)

    workspace = Workspace(folder, builds(training, TRAINING), builds(holdout, HOLDOUT))
    for number in range(workspace.schedule.rounds):
        do_round(workspace, number)
    rounds = rounds_for(builds(training, PASS_TRAINING), workspace.training)
    return workspace, trace_passes(workspace, rounds)


def do_round(workspace: Workspace, number: int) -> None:
    """Tunes the calls of the builds, from a fit to what the rounds before have found."""
    builds = (workspace.training[index] for index in workspace.in_round(number))
    waiting = [build for build in builds if not workspace.round_file(number, build).exists()]
    if not waiting:
        return
    policy = teacher("extended")
    if number:
        from compiler_opt.learn.pretraining.refit import Fitting, Refitter  # TensorFlow

        refitter = Refitter("extended", workspace.collected(number))
        policy = refitter.fit(Fitting(), workspace.schedule.steps, seed=number)
    work = functools.partial(collect, workspace, policy, number)
    for_each(waiting, work, f"calls, round {number + 1}")
