"""Chooses decisions to reverse, so that one build can measure many of them apart."""

from __future__ import annotations

import collections
import math
import weakref
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.call_graph import CallGraph

_POPULARITY = 0.5  # a callee with n calls is flipped n ** this times as readily as one with one


@dataclass(frozen=True)
class Part:
    """Calls to one callee whose effects end up in the same functions, so are measured as one."""

    callers: frozenset[int]
    region: frozenset[int]  # the callers, and whatever they are inlined into or folded with
    inline: bool  # what the flip forces
    estimated_bytes: float  # a guess of the size of its effect, in bytes


@dataclass(frozen=True)
class Flip:
    callees: tuple[int, ...]  # one function, and those that fold with it
    parts: tuple[Part, ...]
    coverage: float  # the share of the calls to them that the parts hold
    inlines_all: bool  # whether it leaves no call to them standing


_PARTS: MutableMapping[CallGraph, dict[tuple[int, ...], list[Part]]] = weakref.WeakKeyDictionary()


def parts_of(graph: CallGraph, callees: tuple[int, ...]) -> list[Part]:
    """Groups the calls to `callees` into parts, each set to reverse the build's decision."""
    known = _PARTS.setdefault(graph, {})
    if callees not in known:
        known[callees] = _parts_of(graph, callees)
    return known[callees]


def _parts_of(graph: CallGraph, callees: Sequence[int]) -> list[Part]:
    groups: list[tuple[set[int], set[int]]] = []
    group_of: dict[int, int] = {}
    for caller in sorted({c for callee in callees for c in graph.rows.get(callee, ())}):
        region: set[int] = set()
        for holder in graph.reach(caller):
            if holder not in region:
                region.update(graph.fold_class[holder] if holder in graph.costs else (holder,))
        callers = {caller}
        touched = sorted({group_of[f] for f in region if f in group_of})
        if touched:
            index = max(touched, key=lambda other: len(groups[other][1]))
        else:
            index = len(groups)
            groups.append((set(), set()))
        for other in touched:
            if other != index:
                callers |= groups[other][0]
                region |= groups[other][1]
                groups[other] = (set(), set())
        groups[index][0].update(callers)
        groups[index][1].update(region)
        group_of.update(dict.fromkeys(region, index))
    parts = []
    for callers, region in groups:
        if callers:
            rows = rows_of(graph, callees, callers)
            inline = not graph.inlines(rows)
            estimated_bytes = float(graph.estimated_bytes[rows].sum()) / len(graph.modules_of(rows))
            parts.append(Part(frozenset(callers), frozenset(region), inline, estimated_bytes))
    return parts


def rows_of(
    graph: CallGraph, callees: Iterable[int], callers: frozenset[int] | set[int]
) -> list[int]:
    """The decisions about calls from `callers` to `callees`."""
    found: list[int] = []
    for callee in callees:
        edges = graph.rows.get(callee, {})
        for caller in edges.keys() & callers:
            found += edges[caller]
    return sorted(found)


def flip_of(callees: tuple[int, ...], chosen: Sequence[Part], every: Sequence[Part]) -> Flip:
    return Flip(
        callees,
        tuple(chosen),
        sum(len(part.callers) for part in chosen) / sum(len(part.callers) for part in every),
        all(part.inline for part in chosen) and len(chosen) == sum(p.inline for p in every),
    )


def candidates(
    graph: CallGraph, priority: NDArray[np.floating], random: np.random.Generator
) -> Iterator[tuple[int, ...]]:
    """Callees in a random order that favours those with many calls, and a high `priority`."""
    keys: dict[int, float] = {}
    by_row, copies = priority.tolist(), graph.copies.tolist()
    for callee, edges in graph.rows.items():
        fold_class = graph.fold_class[callee]
        best = max(by_row[rows[0]] for rows in edges.values())
        best += _POPULARITY * math.log(sum(copies[rows[0]] for rows in edges.values()))
        keys[fold_class[0]] = max(best, keys.get(fold_class[0], best))
    noisy = np.array(list(keys.values())) + random.gumbel(size=len(keys))
    firsts = list(keys)
    return (graph.fold_class[firsts[index]] for index in np.argsort(-noisy).tolist())


def choose_flips(
    graph: CallGraph,
    order: Iterable[tuple[int, ...]],
    most_parts: int,
    random: np.random.Generator,
    preferred: NDArray[np.floating] | None = None,
) -> list[Flip]:
    """Takes flips from `order`, skipping any that touches a function that an earlier one does.

    Calls to a popular callee are sampled: `most_parts` of them stand for the rest. But all that
    have a row above zero in `preferred` are taken.
    """
    taken: set[int] = set()
    flips: list[Flip] = []
    for callees in order:
        if not taken.isdisjoint(callees):
            continue
        callers = {caller for callee in callees for caller in graph.rows.get(callee, ())}
        if not any(taken.isdisjoint(graph.reach(caller)) for caller in callers):
            continue
        every = parts_of(graph, callees)
        free = [p for p in every if taken.isdisjoint(p.region) and p.region.isdisjoint(callees)]
        if 2 * len(free) < min(len(every), most_parts):
            continue
        chosen = [free[index] for index in random.permutation(len(free))]
        if preferred is not None and len(chosen) > most_parts:
            worth = {p: preferred[rows_of(graph, callees, p.callers)].max() for p in chosen}
            wanted = sum(value > 0 for value in worth.values())
            chosen = sorted(chosen, key=lambda part: -worth[part])[: max(most_parts, wanted)]
        else:
            del chosen[most_parts:]
        flips.append(flip_of(callees, chosen, every))
        taken.update(callees, *(part.region for part in chosen))
    return flips


def flips_between(before: CallGraph, after: CallGraph) -> list[Flip]:
    """The decisions that differ between two builds, as flips that turn `before` into `after`."""
    changed = collections.defaultdict(set)
    was, now = before.sites["inline"].tolist(), after.sites["inline"].tolist()
    for callee, edges in before.rows.items():
        later = after.rows.get(callee, {})
        for caller, rows in edges.items():
            if caller in later and was[rows[0]] != now[later[caller][0]]:
                changed[before.fold_class[callee][0]].add(caller)
    flips = []
    for first, callers in changed.items():
        callees = before.fold_class[first]
        every = parts_of(before, callees)
        chosen = [part for part in every if not callers.isdisjoint(part.callers)]
        flips.append(flip_of(callees, chosen, every))
    return flips
