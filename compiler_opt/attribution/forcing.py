"""Turns flips into the decisions that a build is forced to make.

Every other call, in the modules that a flip touches and in the LTO links, is held as the build
decided it. A flip changes what the policy sees elsewhere, such as how many calls a callee has left.
If the policy could react, the bytes that it moved would be credited to unrelated flips.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.flips import Flip, rows_of
from compiler_opt.policy import blob
from compiler_opt.policy.policy import Override


def overrides_for(graph: CallGraph, flips: Sequence[Flip]) -> dict[int, list[Override]]:
    """By index in `graph.logs`: what forces these flips. Untouched logs are left out."""
    forced = _flipped(graph, flips)
    for at, rows in _held(graph, flips, forced.keys()).items():
        log, sites = graph.logs[at], graph.sites[rows]
        fingerprints = log.functions["fingerprint"][sites["callee"]].tolist()
        calls = sites[["caller", "callee", "inline"]].tolist()
        forced.setdefault(at, []).extend(
            Override(log.names[caller], log.names[callee], inline, fingerprint)
            for (caller, callee, inline), fingerprint in zip(calls, fingerprints, strict=True)
        )
    return forced


def tables_for(graph: CallGraph, flips: Sequence[Flip]) -> tuple[dict[int, bytes], bytes]:
    """`overrides_for`, encoded for each touched module and for the links, and made much faster."""
    forced, modules = _flipped(graph, flips), len(graph.build.compiled)
    flipped: dict[int, list[Override]] = collections.defaultdict(list)
    held = collections.defaultdict(list)
    for at, overrides in forced.items():
        flipped[min(at, modules)] += overrides
    for at, rows in _held(graph, flips, forced.keys()).items():
        functions, sites = graph.logs[at].functions, graph.sites[rows]
        callers, callees = functions[sites["caller"]], functions[sites["callee"]]
        held[min(at, modules)].append(
            blob.keyed(callers["key"], callees["key"], callees["fingerprint"], sites["inline"])
        )
    tables = {at: blob.encode_forced(flipped[at], held[at]) for at in [*{**flipped, **held}]}
    return tables, tables.pop(modules, b"")


def _flipped(graph: CallGraph, flips: Sequence[Flip]) -> dict[int, list[Override]]:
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
    return dict(forced)


def _held(
    graph: CallGraph, flips: Sequence[Flip], touched: Collection[int]
) -> dict[int, NDArray[Any]]:
    """By index in `graph.logs`: the rows whose decisions are held."""
    free = np.zeros(len(graph.sites), np.bool_)
    for flip in flips:
        region = frozenset().union(*(part.region for part in flip.parts))
        free[rows_of(graph, flip.callees, region)] = True
    rows = graph.unanimous[~free[graph.unanimous]]
    by_log = np.split(rows, np.searchsorted(rows, graph.starts[1:-1])) if touched else []
    links = len(graph.build.compiled)
    return {
        at: part for at, part in enumerate(by_log) if len(part) and (at >= links or at in touched)
    }
