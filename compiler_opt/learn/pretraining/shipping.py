"""Chooses, on the held-out projects, the policy to ship."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path

import numpy as np

from compiler_opt.learn.pretraining.measurements import Rows
from compiler_opt.learn.pretraining.refit import FEATURES, refit
from compiler_opt.learn.pretraining.workspace import Workspace, summary
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.policy.storage import save_policy
from compiler_opt.policy.versions import next_name
from compiler_opt.rollout.savings import Evaluation

_GROWTH_PENALTY = 5  # milder than a run's, since some unseen project always grows a little


def ship(workspace: Workspace, out: Path, kind: str) -> None:
    """Writes the best refit for the feature set `kind` into `out`, under its shipped name."""
    stored = [
        Checkpoint.load(workspace.round_file(collector, number))
        for collector in FEATURES
        for number in range(workspace.schedule.rounds)
    ]
    measured = Rows.join([Rows.read(checkpoint, "measured") for checkpoint in stored])
    candidates = []
    for seed in range(workspace.schedule.candidates):
        policy = refit(workspace, kind, measured, seed)
        evaluation = workspace.evaluate(policy)
        print(f"{kind}, seed {seed}, held out: {summary(evaluation)}", flush=True)
        candidates.append((holdout_score(evaluation), seed, policy))
    _, seed, policy = max(candidates, key=lambda candidate: candidate[0])
    provenance = {
        "method": "pretraining",
        "projects": [project.name for project in workspace.training],
        "selected_on": [project.name for project in workspace.holdout],
        "features": kind,
        "seed": seed,
        "compiles": sum(checkpoint.facts["compiles"] for checkpoint in stored),
        "clang": workspace.llvm.version,
    }
    save_policy(dataclasses.replace(policy, provenance=provenance), out / next_name(kind))


def holdout_score(evaluation: Evaluation) -> float:
    """Like `selection_score`, but in percent, so that small and large projects count alike."""
    if evaluation.link_errors:
        return -math.inf
    percents = np.array([project.linked_percent for project in evaluation.projects])
    return float(np.where(percents < 0, _GROWTH_PENALTY * percents, percents).mean())
