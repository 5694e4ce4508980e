"""Weighs the measurements of many projects and rounds against each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.learn.pretraining.measurements import Rows

_LEAST_COVERAGE = 0.02  # so that one measured call never stands for a great many


@dataclass(frozen=True)
class Weighting:
    decay: float = 0.85  # of a measurement's weight, in each round
    opening: float = 0.5  # share of a vanishing callee's weight that its first calls bear
    margin: float = 0.5  # bytes for each call by which a decision must beat the heuristic's
    evenness: float = 0.85  # 1 counts each callee once, however much of it was measured
    most: float = 0.02  # cap on one callee's weight, as a share of its build
    # The same for a gain over the heuristic in C. A windfall there says little about other
    # programs, and a network must not bet on one: a loss of that size is what makes an image grow.
    most_gain: float = 0.003
    # Of a gain before a ThinLTO link, the share that is lost by leaving the call to the link. That
    # knows for sure when a single module defines the callee.
    haste: float = 0.3


def weights(rows: Rows, sizes: NDArray[Any], weighting: Weighting) -> NDArray[np.float64]:
    """For each row, the bytes that its build would save by inlining such calls.

    `sizes` has the bytes of each build.
    """
    facts = rows.facts
    fresh = weighting.decay ** (facts["round"].max() - facts["round"].astype(np.float64))
    _, callee = np.unique(facts["callee"] + facts["project"], return_inverse=True)
    saved = facts["bytes"] + weighting.margin * facts["calls"] * np.where(facts["heuristic"], 1, -1)
    can_wait = (rows.column("phase_is_pre_link") > 0) & (rows.column("callee_modules", True) == 1)
    saved = saved * np.where(can_wait & (saved > 0) & ~facts["heuristic"], weighting.haste, 1)
    share = np.where(facts["coupled"], 1 - weighting.opening, 1)
    saved = saved * fresh * np.where(facts["opening"], weighting.opening, share)
    # A few calls stand for all of a popular callee's, and a doubtful one is measured many times.
    covered = np.bincount(callee, facts["coverage"] * fresh)
    saved /= np.maximum(covered[callee], _LEAST_COVERAGE) ** weighting.evenness
    was_right = (saved > 0) == facts["heuristic"]
    is_windfall = ~was_right & (rows.column("callee_is_cxx") == 0)
    cap = sizes[facts["project"]] * np.where(is_windfall, weighting.most_gain, weighting.most)
    side = 2 * callee + was_right
    return saved / np.maximum(np.bincount(side, np.abs(saved))[side] / cap, 1)
