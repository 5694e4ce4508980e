"""The `warmstart` stage: a policy that imitates a trace, by behavioural cloning."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from compiler_opt import files, hyperparameters, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import Vocabulary, is_constant, split_columns
from compiler_opt.features.spec import NEWER_THAN_ML_COMPILER_OPT, Feature, FeatureSet, feature_set
from compiler_opt.features.trace import TraceReader, Traces
from compiler_opt.features.vocabulary import DEFAULT_FOLDER, covered_by, load_vocabulary
from compiler_opt.learn.fitting.cloning import DivergedError, clone
from compiler_opt.learn.settings import CloningSettings, NetworkSettings
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy.policy import new_policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.policy.storage import DESCRIPTION, save_policy


@dataclass(frozen=True)
class WarmstartResult:
    out: Path
    decisions: int  # that it learned from
    agreement: float  # the fraction of them that it makes the same way
    features: tuple[str, ...]
    unused: tuple[str, ...]  # those of them that never varied


def warmstart(
    traces: Traces,
    out: files.StrPath,
    *,
    vocab: files.StrPath | None = None,
    features: FeatureSet | None = None,
    seed: int = 0,
    force: bool = False,
) -> WarmstartResult:
    """Clones the decisions of a trace. By default: all its features, and the shipped vocabulary."""
    out = Path(out)
    rule.require_replaceable((out, kinds.POLICY), inputs=[traces, vocab], force=force)
    reader = TraceReader(traces)
    folder = DEFAULT_FOLDER if vocab is None else Path(vocab)
    spec = covered_by(folder, _choose_features(reader, features))
    vocabulary = load_vocabulary(folder, spec)
    values, labels = _sample(reader, spec, CloningSettings().most_decisions, seed)
    columns = split_columns(spec, values)
    policy = new_policy(spec, _as_seen(vocabulary, columns), seed, NetworkSettings().hidden)
    if not policy.used:
        raise CompilerOptError(
            f"no feature varies both in the {len(labels)} decision(s) of {reader.name} and in "
            f"the vocabulary {folder}, so there is nothing to learn from",
            "trace a larger corpus",
        )
    inputs = policy.preprocess(np.hstack([columns[name] for name in policy.used_names]))
    provenance = {"method": "cloning", "decisions": len(labels), "seed": seed}
    policy = dataclasses.replace(policy, provenance=provenance | {"gin": hyperparameters.current()})
    try:
        policy = clone(policy, inputs, labels, seed)
    except DivergedError as error:
        if (out / DESCRIPTION).exists():
            error.message += f"\nThe policy that was already in {out} is kept."
        elif error.last_good:
            save_policy(error.last_good, out, force=force)
            error.message += f"\nThe last good policy is in {out}."
        raise
    save_policy(policy, out, force=force)
    agreement = float(np.mean((policy.forward(inputs) > 0) == labels))
    names = tuple(feature.name for feature in spec)
    return WarmstartResult(out, len(labels), agreement, names, tuple(sorted(policy.unused)))


def _choose_features(reader: TraceReader, name: FeatureSet | None) -> Sequence[Feature]:
    held = {feature.name: feature for feature in reader.features}
    wanted = set(held) if name is None else {feature.name for feature in feature_set(name)}
    if not NEWER_THAN_ML_COMPILER_OPT & held.keys():
        wanted -= NEWER_THAN_ML_COMPILER_OPT
    if missing := sorted(wanted - held.keys()):
        raise CompilerOptError(
            f"{reader.name} lacks the feature(s) {', '.join(missing)}",
            f"compiler-opt trace CORPUS --features {name} --out FILE, or leave out --features",
        )
    return [feature for feature in reader.features if feature.name in wanted]


def _sample(
    reader: TraceReader, features: Sequence[Feature], most: int, seed: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """All decisions, or a uniform sample of `most` of them, taken in bounded memory."""
    random = np.random.default_rng(seed)
    held: list[tuple[Floats, NDArray[np.bool_], NDArray[np.float64]]] = []
    count = 0

    def thinned() -> tuple[Floats, NDArray[np.bool_], NDArray[np.float64]]:
        values, labels, lots = map(np.concatenate, zip(*held, strict=True))
        kept = np.sort(np.argsort(lots)[:most])
        return values[kept], labels[kept], lots[kept]

    with progress.stage("reading decisions") as stage:
        for values, labels in reader.read(features):
            held.append((values, labels, random.random(len(labels))))
            count += len(labels)
            if count > 1.5 * most:
                held, count = [thinned()], most
            stage.advance(len(labels))
    return thinned()[:2]


def _as_seen(vocabulary: Vocabulary, columns: dict[str, Floats]) -> Vocabulary:
    """A feature that never varies here would keep its random weights, so it is made constant."""
    seen = dict(vocabulary)
    for name, values in columns.items():
        if values.min() == values.max():
            seen[name] = np.full_like(vocabulary[name], values.min())
        elif is_constant(vocabulary[name]):
            progress.say(f"'{name}' varies in the trace, but is unused: its vocabulary is constant")
    return seen
