"""What the linked binary says about which flips are worth trying.

A policy decides while it compiles, and cannot see how the link turns out. Afterwards it is plain
which functions were shipped for the sake of one call, and which were inlined and shipped anyway.

Flips that reverse what was measured come first, then callees shipped for one or two calls, which
gain most often. Last come those inlined into their only caller, and those that must stay anyway.
Three kinds gain so reliably that they are applied all at once, and only the result is checked:

- inlining a shipped function's only call;
- inlining its two to four calls, if the extra copies come to at most 90 bytes;
- keeping a call that was inlined against the heuristic, if other calls keep its callee shipped.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.flips import Flip, Part, flip_of, parts_of, rows_of

# About the bytes that trying a flip gains, averaged over those that do and do not succeed. Only
# their order of magnitude matters, as they only decide what is tried first.
_CALLS_LEFT = (1, 2, 3, 6)  # to a shipped function that inlining could remove ...
_GAIN_BY_CALLS_LEFT = (60.0, 30.0, 12.0, 6.0, 5.0)  # ... up to each number, and above the last
_GAIN_INLINED_BUT_SHIPPED = 30.0
_GAIN_PINNED_WITH_ONE_CALL = 10.0  # the link may discard it all the same
_GAIN_INLINED_OFTEN = 4.0  # not shipped, and in several callers
_GAIN_UNLIKELY = 1.0

# Limits for inlining a function away without a trial, chosen on the holdout split.
_FEW_CALLS = 4
_BYTES_OF_COPIES = 90  # of its body, beyond the first


def expected_gains(graph: CallGraph) -> NDArray[np.float32]:
    """For each row, the bytes that trying a flip of its callee is likely to gain."""
    gains = {callees: _expected_gain(graph, callees) for callees in _classes(graph)}
    by_callee = {callee: gain for callees, gain in gains.items() for callee in callees}
    return np.array([by_callee.get(c, _GAIN_UNLIKELY) for c in graph.callees.tolist()], np.float32)


def sure_flips(graph: CallGraph) -> list[Flip]:
    """Flips that gain so reliably that they need no trial."""
    flips = []
    for callees in _classes(graph):
        if graph.costs.keys().isdisjoint(callees):  # only a shipped function has a sure flip
            continue
        calls = _calls_left(graph, callees)
        if parts := _inlining_away(graph, callees, calls) or _inlined_in_vain(
            graph, callees, calls
        ):
            flips.append(flip_of(callees, parts, parts_of(graph, callees)))
    return flips


def _inlining_away(graph: CallGraph, callees: tuple[int, ...], calls: int) -> list[Part]:
    """The calls for which a function is shipped, if there is one, or a few to a small function."""
    if not _is_removable(graph, callees):
        return []
    size = sum(graph.costs.get(c, 0) for c in callees)
    if calls > _FEW_CALLS or (calls - 1) * size > _BYTES_OF_COPIES:
        return []
    return [p for p in parts_of(graph, callees) if p.inline and p.region.isdisjoint(callees)]


def _inlined_in_vain(graph: CallGraph, callees: tuple[int, ...], calls: int) -> list[Part]:
    """The calls that were inlined against the heuristic, to a function that is called anyway."""
    if not _is_inlined_but_shipped(graph, callees, calls):
        return []
    return [
        part
        for part in parts_of(graph, callees)
        if not part.inline
        and part.region.isdisjoint(callees)
        and not graph.sites["heuristic"][rows_of(graph, callees, part.callers)].any()
    ]


def _classes(graph: CallGraph) -> list[tuple[int, ...]]:
    return list(dict.fromkeys(graph.fold_class[callee] for callee in graph.rows))


def _expected_gain(graph: CallGraph, callees: Sequence[int]) -> float:
    if graph.costs.keys().isdisjoint(callees):
        inlined = any(callee in graph.inlined_into for callee in callees)
        holders = graph.costs.keys() & frozenset().union(*map(graph.reach, callees))
        return _GAIN_INLINED_OFTEN if inlined and len(holders) > 1 else _GAIN_UNLIKELY
    calls = _calls_left(graph, callees)
    if _is_removable(graph, callees):
        gain = _GAIN_BY_CALLS_LEFT[bisect.bisect_left(_CALLS_LEFT, calls)]
    else:
        gain = _GAIN_PINNED_WITH_ONE_CALL if calls <= 1 else _GAIN_UNLIKELY
    return (
        max(gain, _GAIN_INLINED_BUT_SHIPPED)
        if _is_inlined_but_shipped(graph, callees, calls)
        else gain
    )


def _is_inlined_but_shipped(graph: CallGraph, callees: Sequence[int], calls: int) -> bool:
    """Whether these shipped functions were copied somewhere, although `calls` to them are left."""
    return calls > 0 and any(callee in graph.inlined_into for callee in callees)


def _is_removable(graph: CallGraph, callees: Sequence[int]) -> bool:
    """Whether these shipped functions would vanish if every call to them were inlined."""
    return all(c not in graph.pinned or c in graph.internalised for c in callees)


def _calls_left(graph: CallGraph, callees: Sequence[int]) -> int:
    """The calls to them in shipped functions. Callers that fold together count once."""
    calls = {}
    for callee in callees:
        for caller, rows in graph.rows.get(callee, {}).items():
            if caller in graph.costs and not graph.inlines(rows):
                last_log = graph.starts[np.searchsorted(graph.starts, rows[-1], side="right") - 1]
                calls[graph.fold_class[caller][0]] = len(rows) - bisect.bisect_left(rows, last_log)
    return sum(calls.values())
