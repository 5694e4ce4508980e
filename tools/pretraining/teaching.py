"""Turns the measurements of many projects into one policy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.learn.fitting.fit import (
    Examples,
    Fitter,
    targets_from_decisions,
    targets_from_scores,
)
from compiler_opt.policy.policy import Policy
from pretraining.measurements import Rows

_BATCH = 128


@dataclass(frozen=True)
class Teaching:
    steps: int = 2500
    anchor: float = 0.3  # weight of staying near the last policy, against the measurements'
    decay: float = 0.97  # of a measurement's weight, in each round
    opening: float = 0.5  # share of a vanishing callee's weight that its first calls bear
    margin: float = 0.5  # bytes for each call by which a decision must beat the heuristic's
    evenness: float = 0.7  # 1 counts each callee once, however much of it was measured
    most_bytes: float = 2000.0  # cap on one callee's weight


def weights(facts: NDArray[Any], teaching: Teaching) -> NDArray[np.float64]:
    """For each row, an estimate of its project's bytes that inlining such calls saves."""
    fresh = teaching.decay ** (facts["round"].max() - facts["round"].astype(np.float64))
    _, callee = np.unique(facts["callee"] + facts["project"], return_inverse=True)
    saved = facts["bytes"] + teaching.margin * facts["calls"] * np.where(facts["heuristic"], 1, -1)
    share = np.where(facts["coupled"], 1 - teaching.opening, 1)
    saved = saved * fresh * np.where(facts["opening"], teaching.opening, share)
    # A few calls stand for all of a popular callee's, and a doubtful one is measured many times.
    covered = np.bincount(callee, facts["coverage"] * fresh)
    saved /= np.maximum(covered[callee], 0.02) ** teaching.evenness
    total = np.bincount(callee, np.abs(saved))
    return saved / np.maximum(total[callee] / teaching.most_bytes, 1)


def teach(
    fitter: Fitter,
    policy: Policy,
    measured: Rows,
    anchors: Rows,
    sizes: NDArray[Any],
    teaching: Teaching,
    random: np.random.Generator,
) -> Policy:
    """`sizes` are the projects' linked bytes. A larger one counts more, but not in proportion."""
    voice = sizes.astype(np.float64) ** -0.5
    saved = weights(measured.facts, teaching) * voice[measured.facts["project"]]
    held = anchors.columns(policy.used)
    sets = [
        Examples(measured.columns(policy.used), (saved > 0).astype(np.float32), np.abs(saved), 1),
        Examples(
            held,
            targets_from_scores(policy.scores(held)),
            anchors.facts["bytes"] * voice[anchors.facts["project"]],
            teaching.anchor,
        ),
    ]
    return fitter.fit(policy, sets, teaching.steps, _BATCH, random)[0]


def clone_heuristic(
    fitter: Fitter, policy: Policy, anchors: Rows, random: np.random.Generator
) -> Policy:
    targets = targets_from_decisions(anchors.facts["heuristic"])
    examples = Examples(anchors.columns(policy.used), targets, np.ones(len(targets)), 1)
    return fitter.fit(policy, [examples], Teaching.steps // 2, _BATCH, random)[0]
