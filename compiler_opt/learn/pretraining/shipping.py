"""Chooses, on the held-out projects, the policy to ship."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path

import numpy as np

from compiler_opt.learn.pretraining.deferral import deferring
from compiler_opt.learn.pretraining.refit import refit
from compiler_opt.learn.pretraining.workspace import Workspace
from compiler_opt.policy.storage import save_policy
from compiler_opt.policy.versions import next_name
from compiler_opt.rollout.linking import link_cost
from compiler_opt.rollout.savings import Evaluation

MARGIN = 0.25  # a score nearer to zero than this leaves the call to the heuristic
_GROWTH_PENALTY = 5  # milder than a run's, since some unseen project always grows a little


def ship(workspace: Workspace, out: Path, kind: str) -> None:
    """Writes the best fit for the feature set `kind` into `out`, under its shipped name."""
    schedule, collected = workspace.schedule, workspace.collected(workspace.schedule.rounds)
    holdout = [p for p in workspace.holdout if kind == "extended" or not link_cost(p)]
    candidates = []
    for seed in range(schedule.candidates):
        policy = deferring(refit(kind, collected, schedule.steps, seed), MARGIN)
        evaluation = workspace.evaluate(policy, holdout)
        savings = ", ".join(f"{p.name} {p.linked_percent:.2f}" for p in evaluation.projects)
        print(f"{kind}, seed {seed}, held out: {savings}", flush=True)
        candidates.append((holdout_score(evaluation), seed, policy))
    _, seed, policy = max(candidates, key=lambda candidate: candidate[0])
    provenance = {
        "method": "pretraining",
        "projects": [project.name for project in workspace.training],
        "selected_on": [project.name for project in holdout],
        "features": kind,
        "seed": seed,
        "compiles": collected.compiles,
        "clang": workspace.llvm.version,
    }
    save_policy(dataclasses.replace(policy, provenance=provenance), out / next_name(kind))


def holdout_score(evaluation: Evaluation) -> float:
    """Like `selection_score`, but in percent, so that small and large projects count alike."""
    if evaluation.link_errors:
        return -math.inf
    percents = np.array([project.linked_percent for project in evaluation.projects])
    return float(np.where(percents < 0, _GROWTH_PENALTY * percents, percents).mean())
