"""Chooses decisions to reverse, so that one build can measure many of them apart."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.policy.policy import Override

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


def parts_of(graph: CallGraph, callees: Sequence[int]) -> list[Part]:
    """Groups the calls to `callees` into parts, each set to reverse the build's decision."""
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


def overrides_for(graph: CallGraph, flips: Sequence[Flip]) -> dict[int, list[Override]]:
    """By index in `graph.logs`: what forces these flips. Untouched logs are left out."""
    forced = collections.defaultdict(list)
    for flip in flips:
        for callee in flip.callees:
            homes = dict(graph.places[callee])
            for part in flip.parts:
                modules = graph.modules_of(rows_of(graph, (callee,), part.callers))
                # A kept call is copied along with its caller, and must be kept there too.
                for holder in sorted(part.region):
                    for module, index in graph.places[holder]:
                        log = graph.logs[module]
                        if module in modules:
                            name = log.names[homes[module]]
                            fingerprint = int(log.functions["fingerprint"][homes[module]])
                        elif modules and module >= len(graph.build.compiled) and not part.inline:
                            # It was inlined before the LTO link, which would now do it instead.
                            name, fingerprint = graph.name(callee), 0
                        else:
                            continue
                        forced[module].append(
                            Override(log.names[index], name, part.inline, fingerprint)
                        )
    for module, override in _pins(graph, flips, forced.keys()) if forced else ():
        forced[module].append(override)
    return dict(forced)


def _pins(
    graph: CallGraph, flips: Sequence[Flip], modules: Collection[int]
) -> list[tuple[int, Override]]:
    """Holds every other call, in these modules and in the LTO links, as the build decided it.

    A flip changes what the policy sees elsewhere, such as how many calls a callee has left. If the
    policy could react, the bytes that it moved would be credited to unrelated flips.
    """
    flipped = {
        callee: frozenset().union(*(part.region for part in flip.parts))
        for flip in flips
        for callee in flip.callees
    }
    inline, links = graph.sites["inline"].tolist(), len(graph.build.compiled)
    log_of = np.repeat(np.arange(len(graph.logs)), np.diff(graph.starts)).tolist()
    callers, callees = graph.sites["caller"].tolist(), graph.sites["callee"].tolist()
    fingerprints = [log.functions["fingerprint"].tolist() for log in graph.logs]
    pins = []
    for callee, edges in graph.rows.items():
        for caller in edges.keys() - flipped.get(callee, frozenset()):
            # One table serves all modules of a link, so there they must agree.
            answers = collections.defaultdict(set)
            for row in edges[caller]:
                answers[min(log_of[row], links)].add(inline[row])
            for at, row in {log_of[row]: row for row in edges[caller]}.items():
                if (at >= links or at in modules) and len(answers[min(at, links)]) == 1:
                    names, index = graph.logs[at].names, callees[row]
                    pin = (names[callers[row]], names[index], inline[row], fingerprints[at][index])
                    pins.append((at, Override(*pin)))
    return pins
