"""What knobs did for functions, and its form as a trace: one episode for each knob."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.functions import FUNCTION_FEATURES
from compiler_opt.features.spec import REWARD
from compiler_opt.features.trace import Episode, TraceReader, write_trace
from compiler_opt.learn.passes.prospects import Prospect


@dataclass(frozen=True, eq=False)
class Samples:
    """A row for each time that a function tried a knob."""

    values: NDArray[np.float32]  # of FUNCTION_FEATURES
    knobs: NDArray[np.str_]
    added: NDArray[np.bool_]  # if not, the function had the knob and tried doing without
    gains: NDArray[np.float32]  # the bytes that the try saved
    traces: NDArray[np.int64]  # the index of its trace


def write_samples(path: Path, measured: Iterable[tuple[Prospect, float, bool]]) -> None:
    """`measured` is as in `Trials`."""
    by_knob = collections.defaultdict(list)
    for prospect, gain, added in measured:
        by_knob[prospect.knob].append((prospect.visit.features, gain, added))

    def episodes() -> Iterator[Episode]:
        for knob, rows in sorted(by_knob.items()):
            values, gains, added = map(np.array, zip(*rows, strict=True))
            yield Episode(knob, values, ~added, added, gains[:, None].astype(np.float32))

    write_trace(path, FUNCTION_FEATURES, episodes())


def read_samples(paths: Sequence[Path]) -> Samples:
    parts = []
    for index, reader in enumerate(map(TraceReader, paths)):
        episodes = reader.read((*FUNCTION_FEATURES, REWARD))
        for knob, (rows, added) in zip(reader.modules(), episodes, strict=True):
            knobs, traces = np.full(len(rows), knob), np.full(len(rows), index)
            parts.append((rows[:, :-1], knobs, added, rows[:, -1], traces))
    return Samples(*map(np.concatenate, zip(*parts, strict=True)))
