"""Chooses, on the held-out projects, the policy that a lane ships."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.policy.policy import Layer, Policy
from compiler_opt.policy.storage import SHIPPED, save_policy
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.llvm import find_llvm
from pretraining.lane import GROUPS, round_file
from pretraining.workspace import Workspace, summary

_GROWTH_PENALTY = 5
_PASSES = 3  # the last ones each give a candidate


def ship(workspace: Workspace, rounds: int, kind: str) -> None:
    stored = [Checkpoint.load(round_file(workspace, kind, number)) for number in range(rounds)]
    policies = [checkpoint.get_policy("policy") for checkpoint in stored]
    judged = []
    for end in range(rounds, 0, -GROUPS)[:_PASSES]:
        policy = averaged(policies[max(end - GROUPS, 0) : end])
        evaluation = workspace.judge(policy, f"{kind}-{end}")
        print(f"{kind}, up to round {end}, held out: {summary(evaluation)}", flush=True)
        judged.append((merit(evaluation), end, policy))
    _, end, policy = max(judged, key=lambda entry: entry[0])
    provenance = {
        "method": "pretraining",
        "projects": [project.name for project in workspace.wide],
        "selected_on": [project.name for project in workspace.holdout],
        "features": kind,
        "rounds": end,
        "compiles": sum(checkpoint.facts["compiles"] for checkpoint in stored[:end]),
        "clang": find_llvm().version,
    }
    save_policy(dataclasses.replace(policy, provenance=provenance), SHIPPED[kind])


def averaged(policies: Sequence[Policy]) -> Policy:
    """The mean weights of one lane's rounds, in which no group of projects had the last word."""
    layers = tuple(
        Layer(np.mean([x.kernel for x in same], axis=0), np.mean([x.bias for x in same], axis=0))
        for same in zip(*(policy.layers for policy in policies), strict=True)
    )
    return dataclasses.replace(policies[-1], layers=layers)


def merit(evaluation: Evaluation) -> float:
    """Each project counts alike, and one that grew counts several times."""
    percents = np.array([project.linked_percent for project in evaluation.projects])
    return float(np.where(percents < 0, _GROWTH_PENALTY * percents, percents).mean())
