"""Quantiles of a stream, in bounded memory."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


class Histogram:
    """Counts each distinct value. Past `capacity` of them, values lose low bits until they fit.

    The result does not depend on the order of the values or on how they are batched.
    """

    def __init__(self, capacity: int = 1 << 14) -> None:
        self._capacity = capacity
        self._dropped_bits = 0
        self._values = np.zeros(0, np.float32)
        self._counts = np.zeros(0, np.int64)
        self._least, self._greatest = np.float32(np.inf), np.float32(-np.inf)

    def __len__(self) -> int:
        return len(self._values)

    def add(self, values: NDArray[np.float32]) -> None:
        new, counts = np.unique(values.astype(np.float32), return_counts=True)
        if len(new):
            self._least, self._greatest = min(self._least, new[0]), max(self._greatest, new[-1])
        self._merge(np.concatenate([self._values, new]), np.concatenate([self._counts, counts]))
        while len(self._values) > self._capacity:
            self._dropped_bits += 1
            self._merge(self._values, self._counts)

    def quantiles(self, count: int) -> NDArray[np.float32]:
        """Evenly spaced in rank, from the least value to the greatest, which are exact."""
        ends = np.cumsum(self._counts)
        ranks = np.rint(np.linspace(0, 1, count) * (ends[-1] - 1))
        found = self._values[np.searchsorted(ends, ranks, side="right")]
        found[0], found[-1] = self._least, self._greatest
        return np.clip(found, self._least, self._greatest) + np.float32(0)  # no negative zero

    def _merge(self, values: NDArray[np.float32], counts: NDArray[np.int64]) -> None:
        rounded = values.view(np.uint32) >> self._dropped_bits << self._dropped_bits
        self._values, places = np.unique(rounded.view(np.float32), return_inverse=True)
        self._counts = np.zeros(len(self._values), np.int64)
        np.add.at(self._counts, places, counts)
