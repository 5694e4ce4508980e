"""Measured decisions, with what it takes to weigh them across projects and repeats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.credit import Credit, credits
from compiler_opt.attribution.flips import Flip
from compiler_opt.features.quantiles import split_columns
from compiler_opt.features.spec import LINK_FEATURES, OPTIONAL_FEATURES, Feature, feature_set
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.policy.scaling import Floats

LOGGED = tuple(dict.fromkeys(feature_set("extended") + OPTIONAL_FEATURES + LINK_FEATURES))
_NAMES = [feature.name for feature in LOGGED]
_MOST_ROWS = 3  # for one measurement; copies of a decision teach little more
_ANCHORS = 3000  # for one build

FACTS = np.dtype(
    [
        ("project", "<u2"),
        ("round", "<u2"),
        ("callee", "<u8"),
        (
            "bytes",
            "<f4",
        ),  # saved by inlining; for an anchor, the estimated bytes that it stands for
        ("calls", "<f4"),  # that the row stands for
        ("coverage", "<f4"),  # their share of all calls to the callee
        ("heuristic", "?"),
        ("coupled", "?"),  # the callee vanishes if every call is inlined
        ("opening", "?"),  # a module's first call to such a callee, bearing all of its flip
    ]
)


@dataclass(frozen=True)
class Rows:
    values: Floats  # of LOGGED
    facts: NDArray[Any]  # of FACTS

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        return Rows(*(np.concatenate([vars(p)[key] for p in parts]) for key in ("values", "facts")))

    @staticmethod
    def read(checkpoint: Checkpoint, name: str) -> Rows:
        return Rows(**checkpoint.get_arrays(name))

    def write(self, checkpoint: Checkpoint, name: str) -> None:
        checkpoint.put_arrays(name, vars(self))

    def columns(self, features: Sequence[Feature]) -> Floats:
        columns = split_columns(LOGGED, self.values)
        return np.concatenate([columns[feature.name] for feature in features], axis=1)


NO_ROWS = Rows(np.zeros((0, sum(f.width for f in LOGGED)), np.float32), np.zeros(0, FACTS))


def all_values(graph: CallGraph) -> Floats:
    return graph.values(_NAMES)


def anchors(graph: CallGraph, random: np.random.Generator) -> Rows:
    """A sample of the build's decisions, drawn in proportion to their estimated bytes."""
    estimates = graph.estimated_bytes.astype(np.float64)
    if not estimates.sum():
        return NO_ROWS
    rows = random.choice(len(estimates), _ANCHORS, p=estimates / estimates.sum())
    facts = np.zeros(_ANCHORS, FACTS)
    facts["bytes"], facts["heuristic"] = estimates.sum() / _ANCHORS, graph.sites["heuristic"][rows]
    return Rows(all_values(graph)[rows], facts)


def measured(
    base: CallGraph, other: CallGraph, flips: Sequence[Flip], random: np.random.Generator
) -> Rows:
    """What the flips that turn `base` into `other` were worth."""
    by_flip: dict[int, list[Credit]] = {}
    for credit in credits(base, other, flips):
        by_flip.setdefault(credit.flip.callees[0], []).append(credit)
    rows: dict[CallGraph, list[int]] = {base: [], other: []}
    facts: dict[CallGraph, list[tuple[Any, ...]]] = {base: [], other: []}

    def add(
        graph: CallGraph, callee: int, among: Sequence[int], amounts: Sequence[float], *kind: bool
    ) -> None:
        some = random.permutation(among)[:_MOST_ROWS].tolist()
        shares = [amount / len(some) for amount in amounts]
        rows[graph] += some
        facts[graph] += [(0, 0, callee, *shares, graph.sites["heuristic"][r], *kind) for r in some]

    for callee, found in by_flip.items():
        flip = found[0].flip
        coupled = base.pinned.isdisjoint(flip.callees)
        per_call = flip.coverage / sum(len(part.callers) for part in flip.parts)
        calls = [len(credit.part.callers) for credit in found]
        for credit, count in zip(found, calls, strict=True):
            amounts = (credit.bytes_saved, count, count * per_call)
            add(credit.winner, callee, credit.rows, amounts, coupled, False)
        if coupled:
            amounts = (sum(credit.bytes_saved for credit in found), sum(calls), 0)
            add(base, callee, _openings(base, flip), amounts, True, True)
    return Rows.join([Rows(all_values(g)[rows[g]], np.array(facts[g], FACTS)) for g in rows])


def _openings(graph: CallGraph, flip: Flip) -> list[int]:
    """The first decision about each of the flip's callees in each module."""
    found = []
    for callee in flip.callees:
        rows = np.sort([first for first, *_ in graph.rows.get(callee, {}).values()])
        modules = np.searchsorted(graph.starts, rows, side="right")
        found += rows[np.unique(modules, return_index=True)[1]].tolist()
    return found
