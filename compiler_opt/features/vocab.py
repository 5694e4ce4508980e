"""The `vocab` stage: from a trace to each feature's quantiles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from compiler_opt import progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.histogram import Histogram
from compiler_opt.features.quantiles import BUCKETS, is_constant, split_columns
from compiler_opt.features.trace import TraceReader, Traces
from compiler_opt.features.vocabulary import MAX_BUCKETS, save_vocabulary
from compiler_opt.files import StrPath
from compiler_opt.outputs import kinds, rule

_BATCH = 1 << 13  # decisions; counting module by module would be mostly overhead


@dataclass(frozen=True)
class VocabResult:
    out: Path
    decisions: int
    features: tuple[str, ...]
    constant: tuple[str, ...]  # those that never varied, which a policy will declare unused


def vocab(
    traces: Traces, out: StrPath, *, buckets: int = BUCKETS, force: bool = False
) -> VocabResult:
    """Writes the quantiles of every input feature, in memory that does not grow with the trace."""
    if not 2 <= buckets <= MAX_BUCKETS:
        raise CompilerOptError(f"buckets is {buckets}", f"give a number from 2 to {MAX_BUCKETS}")
    rule.require_replaceable((out, kinds.VOCABULARY), inputs=[traces], force=force)
    reader = TraceReader(traces)
    histograms = {feature.name: Histogram() for feature in reader.features}
    decisions = 0
    with progress.stage("counting decisions") as stage:
        for values in _batches(reader):
            for name, columns in split_columns(reader.features, values).items():
                histograms[name].add(columns)
            decisions += len(values)
            stage.advance(len(values))
    vocabulary = {name: histogram.quantiles(buckets) for name, histogram in histograms.items()}
    save_vocabulary(vocabulary, out, force=force)
    constant = tuple(name for name, quantiles in vocabulary.items() if is_constant(quantiles))
    return VocabResult(Path(out), decisions, tuple(vocabulary), constant)


def _batches(reader: TraceReader) -> Iterator[NDArray[np.float32]]:
    held, count = [], 0
    for values, _ in reader.read(reader.features):
        held.append(values)
        count += len(values)
        if count >= _BATCH:
            yield np.concatenate(held)
            held, count = [], 0
    if held:
        yield np.concatenate(held)
