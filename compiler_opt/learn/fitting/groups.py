"""The parts of a network that can be removed whole: input features and hidden units."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from compiler_opt.policy.dense import Layer
from compiler_opt.policy.policy import Policy

Cost = Literal["flops", "params"]
_SCALING_FLOPS = 12  # for one value, besides the search for its quantile: a clip, a log, a product


def macs(policy: Policy) -> int:
    """Multiply-accumulates for one decision."""
    return sum(layer.kernel.size for layer in policy.layers)


def fewest_macs(policy: Policy) -> int:
    """The cost of the smallest possible network: the narrowest feature, and a unit per layer."""
    return 2 * min(feature.width for feature in policy.used) + len(policy.layers) - 1


class Groups:
    """Which groups of a policy are alive. Level 0 is its features, then each hidden layer."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._widths = np.array([feature.width for feature in policy.used])
        self.feature_of_row = np.repeat(np.arange(len(self._widths)), 2 * self._widths)
        sizes = [len(self._widths), *(len(layer.bias) for layer in policy.layers[:-1])]
        self.alive = [np.ones(size, np.bool_) for size in sizes]

    @property
    def macs(self) -> int:
        return sum(rows * columns for rows, columns in itertools.pairwise(self._counts))

    def masks(self) -> list[NDArray[np.bool_]]:
        """For each kernel, the weights that join two live groups."""
        return [np.outer(rows, columns) for rows, columns in itertools.pairwise(self._lines)]

    def weights(self) -> list[NDArray[np.int64]]:
        """For each group, how many live weights go with it; each is one multiply-accumulate."""
        counts = self._counts
        return [2 * self._widths * counts[1]] + [
            np.full(len(alive), counts[level - 1] + counts[level + 1])
            for level, alive in enumerate(self.alive[1:], 1)
        ]

    def costs(self, cost: Cost) -> list[NDArray[np.float64]]:
        """For each group, the operations or the parameters that removing it would save."""
        features, *units = (weights.astype(np.float64) for weights in self.weights())
        if cost == "params":
            return [features, *(weights + 1 for weights in units)]
        edges = np.array([len(self._policy.scalings[n].edges) for n in self._policy.used_names])
        scaling = self._widths * (np.log2(edges) + _SCALING_FLOPS)
        return [2 * features + scaling, *(2 * weights for weights in units)]

    def without_dead(self, policy: Policy) -> Policy:
        """`policy` without the dead groups. It must have the shape that they were made for."""
        layers = tuple(
            Layer(layer.kernel[np.ix_(rows, columns)], layer.bias[columns])
            for layer, (rows, columns) in zip(
                policy.layers, itertools.pairwise(self._lines), strict=True
            )
        )
        dropped = itertools.compress(policy.used_names, ~self.alive[0])
        return dataclasses.replace(policy, layers=layers, unused=policy.unused.union(dropped))

    @property
    def _lines(self) -> list[NDArray[np.bool_]]:
        """Which of the first kernel's rows, and then of each kernel's columns, are alive."""
        return [self.alive[0][self.feature_of_row], *self.alive[1:], np.ones(1, np.bool_)]

    @property
    def _counts(self) -> list[int]:
        return [int(line.sum()) for line in self._lines]
