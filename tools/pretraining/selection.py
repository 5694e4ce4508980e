"""Chooses, on the held-out projects, the policy to ship."""

from __future__ import annotations

import dataclasses

import numpy as np

from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.policy.storage import SHIPPED, save_policy
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.llvm import find_llvm
from pretraining.lane import FEATURES, refitted, round_file
from pretraining.measurements import Rows
from pretraining.workspace import Workspace, summary

SEEDS = range(3)  # each gives a candidate
_GROWTH_PENALTY = 5


def ship(workspace: Workspace, rounds: int, kind: str) -> None:
    stored = [
        Checkpoint.load(round_file(workspace, lane, number))
        for lane in FEATURES
        for number in range(rounds)
    ]
    measured = Rows.join([Rows.read(checkpoint, "measured") for checkpoint in stored])
    judged = []
    for seed in SEEDS:
        policy = refitted(workspace, kind, measured, seed)
        evaluation = workspace.judge(policy, f"{kind}-seed-{seed}")
        print(f"{kind}, seed {seed}, held out: {summary(evaluation)}", flush=True)
        judged.append((merit(evaluation), seed, policy))
    _, seed, policy = max(judged, key=lambda entry: entry[0])
    provenance = {
        "method": "pretraining",
        "projects": [project.name for project in workspace.wide],
        "selected_on": [project.name for project in workspace.holdout],
        "features": kind,
        "seed": seed,
        "compiles": sum(checkpoint.facts["compiles"] for checkpoint in stored),
        "clang": find_llvm().version,
    }
    save_policy(dataclasses.replace(policy, provenance=provenance), SHIPPED[kind])


def merit(evaluation: Evaluation) -> float:
    """Each project counts alike, and one that grew counts several times."""
    percents = np.array([project.linked_percent for project in evaluation.projects])
    return float(np.where(percents < 0, _GROWTH_PENALTY * percents, percents).mean())
