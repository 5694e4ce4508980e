"""What knobs did for functions, and its form as a trace: one episode for each knob."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.functions import FUNCTION_FEATURES
from compiler_opt.features.spec import REWARD, Feature, Source
from compiler_opt.features.trace import Episode, TraceReader, write_trace
from compiler_opt.learn.passes.trials import Measured

_TRY = Feature("try", Source.PLUGIN)  # a number that the knobs tried together share


@dataclass(frozen=True, eq=False)
class Samples:
    """A row for each knob of each try."""

    values: NDArray[np.float32]  # of FUNCTION_FEATURES
    knobs: NDArray[np.str_]
    added: NDArray[np.bool_]  # if not, the function had the knob and tried doing without
    gains: NDArray[np.float32]  # the bytes that the whole try saved
    traces: NDArray[np.int64]  # the index of its trace
    tries: NDArray[np.int64]  # its number in that trace

    def only(self, rows: NDArray[np.bool_]) -> Samples:
        return Samples(*(getattr(self, field.name)[rows] for field in fields(self)))

    def try_numbers(self) -> NDArray[np.int64]:
        """For each row, a number from zero on that only the rows of its try have."""
        return np.unique(self.traces << 32 | self.tries, return_inverse=True)[1]


def write_samples(path: Path, measured: Iterable[Measured]) -> None:
    by_knob = collections.defaultdict(list)
    for number, (prospects, had, gain) in enumerate(measured):
        for prospect in prospects:
            values = np.append(prospect.visit.features, np.float32(number))
            by_knob[prospect.knob].append((values, prospect.knob in had, gain))

    def episodes() -> Iterator[Episode]:
        for knob, rows in sorted(by_knob.items()):
            values, had, gains = map(np.array, zip(*rows, strict=True))
            yield Episode(knob, values, had, ~had, gains[:, None].astype(np.float32))

    write_trace(path, (*FUNCTION_FEATURES, _TRY), episodes())


def read_samples(paths: Sequence[Path]) -> Samples:
    parts, episodes = [], TraceReader(paths).read((*FUNCTION_FEATURES, _TRY, REWARD))
    for index, path in enumerate(paths):
        for knob in TraceReader(path).modules():
            rows, added = next(episodes)
            knobs, traces = np.full(len(rows), knob), np.full(len(rows), index)
            parts.append((rows[:, :-2], knobs, added, rows[:, -1], traces, rows[:, -2].astype(int)))
    return Samples(*map(np.concatenate, zip(*parts, strict=True)))
