"""How a raw feature value becomes two network inputs: its quantile, and its logarithm."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def signed_log(values: Floats) -> Floats:
    return np.sign(values) * np.log(np.float32(1) + np.abs(values))


@dataclass(frozen=True, eq=False)
class Scaling:
    """Derived from a feature's vocabulary alone.

    quantile = levels[number of edges <= x], from -1 to 1
    log      = (signed_log(x clipped to [low, high]) - mean) * gain

    Clipping keeps code far outside the training range from being extrapolated to.
    """

    edges: Floats
    levels: Floats
    low: float
    high: float
    mean: float
    gain: float

    @staticmethod
    def of(quantiles: Floats) -> Scaling:
        edges, counts = np.unique(quantiles, return_counts=True)
        middles = (np.cumsum(counts) - counts / 2) / len(quantiles)
        levels = 2 * np.concatenate([middles[:1], middles]) - 1
        logs = signed_log(quantiles).astype(np.float64)
        # The floor keeps a rarely set feature from reaching dozens of deviations.
        spread = max(float(logs.std()), float(logs[-1] - logs[0]) / 6)
        mean, gain = float(logs.mean()), 1 / spread if logs[-1] > logs[0] else 0.0
        return Scaling(
            edges, levels.astype(np.float32), float(edges[0]), float(edges[-1]), mean, gain
        )

    def quantile(self, values: Floats) -> Floats:
        return self.levels[np.searchsorted(self.edges, values, side="right")]

    def log(self, values: Floats) -> Floats:
        return (signed_log(np.clip(values, self.low, self.high)) - self.mean) * self.gain
