"""Which features a policy's network listens to: over many decisions, and in one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compiler_opt.features.spec import Feature
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats

_SHUFFLED_ROWS = 4000  # a smaller sample is shuffled several times, to steady the figures


@dataclass(frozen=True)
class Importance:
    feature: str
    flipped_percent: float  # of decisions, when this feature alone is shuffled among them
    score_shift: float  # the mean absolute change of the score then


@dataclass(frozen=True)
class Influence:
    feature: str
    value: tuple[float, ...]
    typical: float  # the median in the policy's vocabulary
    effect: float  # the score, less the score with the typical value; above zero is for inlining


def rank_features(policy: Policy, values: Floats, seed: int = 0) -> tuple[Importance, ...]:
    """Permutation importance over rows of the used features, greatest first."""
    if policy.follows_heuristic or not len(values):
        return ()
    inputs = np.tile(policy.preprocess(values), (-(-_SHUFFLED_ROWS // len(values)), 1))
    donors = np.random.default_rng(seed).permutation(len(inputs))
    scores = policy.forward(inputs)
    ranking = []
    for feature, _, span in _spans(policy):
        changed = _scores_with(policy, inputs, span, inputs[donors, span])
        flipped = 100 * float(np.mean((changed > 0) != (scores > 0)))
        ranking.append(Importance(feature.name, flipped, float(np.abs(changed - scores).mean())))
    return tuple(sorted(ranking, key=lambda row: (-row.flipped_percent, -row.score_shift)))


def influences(policy: Policy, values: Floats, most: int) -> list[tuple[Influence, ...]]:
    """For each row, the `most` features that moved its score furthest."""
    if policy.follows_heuristic or not policy.used:
        return [() for _ in values]
    quantiles = (policy.vocabulary[name] for name in policy.used_names)
    medians = np.array([q[len(q) // 2] for q in quantiles], np.float32)
    typical = policy.preprocess(np.repeat(medians, [f.width for f in policy.used])[None])
    inputs = policy.preprocess(values)
    scores = policy.forward(inputs)
    spans = list(_spans(policy))
    effects = np.stack(
        [scores - _scores_with(policy, inputs, span, typical[:, span]) for _, _, span in spans], 1
    )
    return [
        tuple(
            Influence(
                spans[index][0].name,
                tuple(row[spans[index][1]].tolist()),
                float(medians[index]),
                float(effect[index]),
            )
            for index in np.argsort(-np.abs(effect), kind="stable")[:most]
            if effect[index]
        )
        for row, effect in zip(values, effects, strict=True)
    ]


def _spans(policy: Policy) -> Iterator[tuple[Feature, slice, slice]]:
    """Each used feature, with its columns before and after preprocessing."""
    start = 0
    for feature in policy.used:
        end = start + feature.width
        yield feature, slice(start, end), slice(2 * start, 2 * end)
        start = end


def _scores_with(policy: Policy, inputs: Floats, span: slice, replacement: Floats) -> Floats:
    original = inputs[:, span].copy()
    inputs[:, span] = replacement
    scores = policy.forward(inputs)
    inputs[:, span] = original
    return scores
