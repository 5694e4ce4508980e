"""Measured decisions, with what it takes to weigh them across projects and repeats."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.census import informed
from compiler_opt.attribution.credit import Credit, credits_of
from compiler_opt.attribution.flips import Flip
from compiler_opt.features.spec import (
    GENERAL_FEATURES,
    LINK_FEATURES,
    LLVM_FEATURES,
    MACHINE_FEATURES,
    NAME_FEATURES,
    PLUGIN_FEATURES,
    SUPERSEDED,
    Feature,
    Source,
)
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.learners.explorer import Trial
from compiler_opt.policy.census import Census
from compiler_opt.policy.scaling import Floats

LOGGED = (
    *(*LLVM_FEATURES, *PLUGIN_FEATURES, *NAME_FEATURES),
    *(*LINK_FEATURES, *GENERAL_FEATURES, *MACHINE_FEATURES),
)
_NAMES = [feature.name for feature in LOGGED]
_COUNTED = [feature.name for feature in LOGGED if feature.source is Source.CENSUS]
_SUCCESSORS = {old.name: name for name, old in SUPERSEDED.items()}
_MOST_ROWS = 3  # for one measurement; copies of a decision teach little more
_ANCHORS = 1000  # for one build

FACTS = np.dtype(
    [
        ("project", "<u2"),
        ("round", "<u2"),
        ("callee", "<u8"),
        ("bytes", "<f4"),  # saved by inlining; for an anchor, the estimated bytes behind it
        ("calls", "<f4"),  # that the row stands for
        ("coverage", "<f4"),  # their share of all calls to the callee
        ("heuristic", "?"),
        ("coupled", "?"),  # the callee vanishes if every call is inlined
        ("tuned", "i1"),  # of an anchor: 1 if the search chose to inline it, -1 if to keep it
        ("opening", "?"),  # a module's first call to such a callee, bearing all of its flip
    ]
)


@dataclass(frozen=True)
class Rows:
    """Decisions, each as a policy sees it without a census and with one."""

    values: Floats  # of LOGGED, without a census
    counted: Floats  # of the census's features, with one
    facts: NDArray[Any]  # of FACTS

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        return Rows(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    @staticmethod
    def read(checkpoint: Checkpoint, name: str) -> Rows:
        return Rows(**checkpoint.get_arrays(name))

    def write(self, checkpoint: Checkpoint, name: str) -> None:
        checkpoint.put_arrays(name, vars(self))

    def only(self, chosen: NDArray[Any]) -> Rows:
        return Rows(*(array[chosen] for array in vars(self).values()))

    def column(self, name: str, census: bool = False) -> Floats:
        if census and name in _COUNTED:
            return self.counted[:, _COUNTED.index(name)]
        return self.values[:, _NAMES.index(_SUCCESSORS.get(name, name))]

    def columns(self, features: Sequence[Feature], census: bool = False) -> Floats:
        return np.array([self.column(feature.name, census) for feature in features]).T


NO_ROWS = Rows(
    np.zeros((0, len(_NAMES)), np.float32),
    np.zeros((0, len(_COUNTED)), np.float32),
    np.zeros(0, FACTS),
)


def anchors(graph: CallGraph, census: Census, random: np.random.Generator) -> Rows:
    """A sample of a tuned build's decisions, drawn in proportion to their estimated bytes."""
    estimates = graph.estimated_bytes.astype(np.float64)
    if not estimates.sum():
        return NO_ROWS
    rows = random.choice(len(estimates), _ANCHORS, p=estimates / estimates.sum())
    facts, sites = np.zeros(_ANCHORS, FACTS), graph.sites[rows]
    facts["bytes"], facts["heuristic"] = estimates.sum() / _ANCHORS, sites["heuristic"]
    facts["tuned"] = np.where(sites["inline"], 1, -1) * sites["forced"]
    return _rows(graph, census, rows, facts)


def measured(trial: Trial, census: Census, random: np.random.Generator) -> Rows:
    """What the flips of `trial` were worth."""
    base, other = trial.base, trial.other
    by_flip: dict[int, list[Credit]] = {}
    for credit in credits_of(base, other, trial.effects):
        by_flip.setdefault(credit.flip.callees[0], []).append(credit)
    rows: dict[CallGraph, list[int]] = {base: [], other: []}
    facts: dict[CallGraph, list[tuple[Any, ...]]] = {base: [], other: []}

    def add(
        graph: CallGraph, callee: int, among: Sequence[int], amounts: Sequence[float], *kind: int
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
            add(credit.winner, callee, credit.rows, amounts, coupled, 0, False)
        if coupled:
            amounts = (sum(credit.bytes_saved for credit in found), sum(calls), 0)
            add(base, callee, _openings(base, flip), amounts, True, 0, True)
    return Rows.join(
        [_rows(g, census, np.array(rows[g], int), np.array(facts[g], FACTS)) for g in rows]
    )


def _rows(graph: CallGraph, census: Census, rows: NDArray[Any], facts: NDArray[Any]) -> Rows:
    parts, places = [NO_ROWS], np.searchsorted(graph.starts, rows, side="right") - 1
    for place in np.unique(places).tolist():
        log, here = graph.logs[place], rows[places == place] - graph.starts[place]
        log = dataclasses.replace(log, values=log.values[here], sites=log.sites[here])
        counted = informed(log, census).select(_COUNTED)
        parts.append(Rows(log.select(_NAMES), counted, facts[places == place]))
    return Rows.join(parts)


def _openings(graph: CallGraph, flip: Flip) -> list[int]:
    """The first decision about each of the flip's callees in each module."""
    found = []
    for callee in flip.callees:
        rows = np.sort([first for first, *_ in graph.rows.get(callee, {}).values()])
        modules = np.searchsorted(graph.starts, rows, side="right")
        found += rows[np.unique(modules, return_index=True)[1]].tolist()
    return found
