"""A vocabulary: for each feature, the quantiles of the values that it takes.

They are exact up to 16,384 distinct values of a feature. Beyond that, values lose low bits until
they fit, which bounds the memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.spec import Feature

BUCKETS = 1000

# Sorted, from the least value to the greatest. A vector's elements share one entry.
Vocabulary = Mapping[str, NDArray[np.float32]]


def split_columns(
    features: Sequence[Feature], values: NDArray[np.float32]
) -> dict[str, NDArray[np.float32]]:
    """Each feature's columns of a [decisions, columns] matrix."""
    ends = np.cumsum([feature.width for feature in features]).tolist()
    return {f.name: values[:, end - f.width : end] for f, end in zip(features, ends, strict=True)}


def vocabulary_of(features: Sequence[Feature], values: NDArray[np.float32]) -> Vocabulary:
    """The vocabulary of decisions that are already in memory."""
    ranks = np.linspace(0, 1, BUCKETS)
    values = values + np.float32(0)  # which makes -0 into 0; a sort may put the two in any order
    return {
        name: np.sort(columns, axis=None)[np.rint(ranks * (columns.size - 1)).astype(int)]
        for name, columns in split_columns(features, values).items()
    }


def is_constant(quantiles: NDArray[np.float32]) -> bool:
    return bool(quantiles[0] == quantiles[-1])
