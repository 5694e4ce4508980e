"""Weighs the measurements of many projects and rounds against each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_COVERAGE = 0.02  # so that one measured call never stands for a great many


@dataclass(frozen=True)
class Weighting:
    decay: float = 0.97  # of a measurement's weight, in each round
    opening: float = 0.5  # share of a vanishing callee's weight that its first calls bear
    margin: float = 0.5  # bytes for each call by which a decision must beat the heuristic's
    evenness: float = 0.7  # 1 counts each callee once, however much of it was measured
    most_bytes: float = 2000.0  # cap on one callee's weight


def weights(facts: NDArray[Any], weighting: Weighting) -> NDArray[np.float64]:
    """For each row of `facts`, the bytes that its project would save by inlining such calls."""
    fresh = weighting.decay ** (facts["round"].max() - facts["round"].astype(np.float64))
    _, callee = np.unique(facts["callee"] + facts["project"], return_inverse=True)
    saved = facts["bytes"] + weighting.margin * facts["calls"] * np.where(facts["heuristic"], 1, -1)
    share = np.where(facts["coupled"], 1 - weighting.opening, 1)
    saved = saved * fresh * np.where(facts["opening"], weighting.opening, share)
    # A few calls stand for all of a popular callee's, and a doubtful one is measured many times.
    covered = np.bincount(callee, facts["coverage"] * fresh)
    saved /= np.maximum(covered[callee], _LEAST_COVERAGE) ** weighting.evenness
    total = np.bincount(callee, np.abs(saved))
    return saved / np.maximum(total[callee] / weighting.most_bytes, 1)
