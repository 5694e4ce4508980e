"""Works out, from two builds, how many bytes each flipped decision is worth.

A flip is credited with the change in the functions that it touched. It can change later decisions,
so those come from the logs of both builds. Where two flips turn out to share a function, the
measurement is dropped, unless one dwarfs the other. A flip is also charged for a variable or an
import that it brings into the binary, such as the vtable that a kept constructor refers to.

A callee's body is saved only by all of its calls. Suppose that a 60-byte callee has three, and that
inlining them adds 10, 15 and 20 bytes: each alone is a loss, but all three save 15. So if the body
outweighs the total growth, each call is taught to be inlined, with a share of the surplus. If not,
a call is taught that only where it shrinks its own caller.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.flips import Flip, Part, rows_of

# When several flips touch one function, a flip's measurement is kept only if the others'
# estimated bytes are at most this share of its own.
_TOLERATED_RIVALRY = 0.35


@dataclass(frozen=True)
class Credit:
    """What inlining the calls in one part of a flip was measured to be worth."""

    flip: Flip
    part: Part
    bytes_saved: float  # by inlining rather than keeping these calls; negative if it costs
    winner: CallGraph  # the build that decided them the better way
    rows: Sequence[int]  # its decisions about them


@dataclass(frozen=True)
class Effect:
    """What one flip did to the build, as far as it can be told apart from the others."""

    flip: Flip
    growth: Mapping[Part, float]  # bytes that each cleanly measured part's region gained
    callee_growth: float  # bytes that the callees gained: negative if they vanished
    clean: bool  # whether no other flip touched any of it

    @property
    def total(self) -> float:
        return sum(self.growth.values()) + self.callee_growth


def effects(
    base: CallGraph,
    other: CallGraph,
    flips: Sequence[Flip],
    shares: Mapping[int, float] | None = None,
    apportion: bool = False,
) -> list[Effect]:
    """Splits the difference between two builds among the flips that made it.

    `shares` discounts functions that modules outside the build define too. A part that shares a
    function with rivals is left out or, with `apportion`, gets its estimated share of the change.
    """
    shares = shares or {}

    def grown(functions: set[int] | Sequence[int]) -> float:
        return sum(
            (other.costs.get(f, 0) - base.costs.get(f, 0)) * shares.get(f, 1)
            for f in sorted(functions)
        )

    # A flip can change later decisions, so its regions are known only from both builds' logs.
    side_effects = _side_effects(base, other, {c for flip in flips for c in flip.callees})
    regions = [[_region(other, part, side_effects) for part in flip.parts] for flip in flips]
    claims: dict[int, list[float]] = collections.defaultdict(list)
    for flip, parts in zip(flips, regions, strict=True):
        for part, region in zip(flip.parts, parts, strict=True):
            for function in (f for f in region if f in base.costs or f in other.costs):
                claims[function].append(part.estimated_bytes)
        for callee in flip.callees:
            if (callee in base.costs) != (callee in other.costs):
                claims[callee].append(base.costs.get(callee) or other.costs.get(callee, 0))

    data = _data_changes(base, other)
    found = []
    for flip, parts in zip(flips, regions, strict=True):
        growth = {}
        for part, region in zip(flip.parts, parts, strict=True):
            if _was_merged(base, other, part):
                continue
            rivals = max(
                (sum(claims[f]) - part.estimated_bytes for f in region if f in claims), default=0
            )
            if rivals <= _TOLERATED_RIVALRY * part.estimated_bytes:
                growth[part] = grown(region)
            elif apportion:
                growth[part] = sum(
                    grown([f]) * part.estimated_bytes / sum(claims[f])
                    for f in sorted(region)
                    if f in claims
                )
        for users, bytes_ in data:
            touched = [p for p, r in zip(flip.parts, parts, strict=True) if not users.isdisjoint(r)]
            causes = touched if users.isdisjoint(flip.callees) else flip.parts
            for part in growth.keys() & causes:
                growth[part] += bytes_ / len(causes)
        clean = all(
            len(claims.get(f, ())) <= 1 for region in (*parts, flip.callees) for f in region
        )
        found.append(
            Effect(flip, growth, grown(flip.callees) + _borrowed(base, other, flip), clean)
        )
    return found


def credits(
    base: CallGraph,
    other: CallGraph,
    flips: Sequence[Flip],
    shares: Mapping[int, float] | None = None,
    apportion: bool = False,
) -> list[Credit]:
    """`credits_of` the `effects` of these flips."""
    return credits_of(base, other, effects(base, other, flips, shares, apportion), shares)


def credits_of(
    base: CallGraph,
    other: CallGraph,
    measurements: Sequence[Effect],
    shares: Mapping[int, float] | None = None,
) -> list[Credit]:
    """Bytes saved by inlining, for each part that was measured cleanly.

    Inlining a part costs its region's growth. Inlining *every* call also saves the callee's own
    body. If that body outweighs all the growth, each part is worth inlining and gets a share of
    the surplus; if not, the body only offsets each part's cost in proportion.
    """
    found = []
    for effect in measurements:
        flip = effect.flip
        cost = {part: bytes_ if part.inline else -bytes_ for part, bytes_ in effect.growth.items()}
        if not cost:
            continue
        calls = sum(len(part.callers) for part in cost)
        measured = flip.coverage * calls / sum(len(part.callers) for part in flip.parts)
        body = measured * _removable_bytes(base, other, flip, shares or {})
        price = sum(max(bytes_, 0) for bytes_ in cost.values())
        for part, bytes_ in cost.items():
            if body > price:
                saved = max(-bytes_, 0) + (body - price) * len(part.callers) / calls
            else:
                saved = -bytes_ * (1 - body / price) if bytes_ > 0 else -bytes_
            winner = other if (saved > 0) == part.inline else base
            inline = winner.sites["inline"]
            rows = rows_of(winner, flip.callees, part.region)
            rows = [row for row in rows if inline[row] == (saved > 0)]
            if saved and rows:
                found.append(Credit(flip, part, saved, winner, rows))
    return found


def _removable_bytes(
    base: CallGraph, other: CallGraph, flip: Flip, shares: Mapping[int, float]
) -> float:
    """What would vanish if every call to the flip's callees were inlined."""
    before, after = (
        sum(graph.costs.get(callee, 0) * shares.get(callee, 1) for callee in flip.callees)
        for graph in (base, other)
    )
    if before and after and (flip.inlines_all or not base.pinned.isdisjoint(flip.callees)):
        return 0
    return before or after


def _borrowed(base: CallGraph, other: CallGraph, flip: Flip) -> float:
    """The bytes of this flip's callees that other flips pay for, and it would pay for alone.

    A flip that keeps a call can bring back a callee that was inlined away. If two flips each bring
    back a function of 100 bytes, and the linker folds the two, each costs only 50 in `other`. The
    result for either flip is then the other 50.
    """
    total = 0.0
    for callee in flip.callees:
        if callee in other.costs and base.costs.keys().isdisjoint(
            fold := other.fold_class.get(callee, (callee,))
        ):
            own = len(set(fold).intersection(flip.callees))
            total += other.costs[callee] * (len(fold) / own - 1)
    return total


def _data_changes(base: CallGraph, other: CallGraph) -> list[tuple[set[int], int]]:
    """For each variable or import in only one of the builds: its users, and the bytes it added."""
    changes = []
    for has, lacks, sign in ((other.build, base.build, 1), (base.build, other.build, -1)):
        names = has.data_bytes.keys() - lacks.data_bytes.keys() if base.counts_data else set()
        users = sorted(has.users(names).items())
        changes += [(functions, sign * has.data_bytes[name]) for name, functions in users]
    return changes


def _region(other: CallGraph, part: Part, side_effects: Mapping[int, set[int]]) -> set[int]:
    region = set(part.region)
    for caller in part.callers:
        region |= other.reach(caller)
    for function in list(region):
        region |= side_effects.get(function, set())
    for function in list(region):
        if function in other.costs:
            region.update(other.fold_class.get(function, ()))
    return region


def _was_merged(base: CallGraph, other: CallGraph, part: Part) -> bool:
    """Whether a caller vanished without being inlined, as when full LTO merges it with another.

    The bytes that it saved then depend on a function that the logs do not name.
    """
    return base.build.has_lto and any(
        f in base.costs and f not in other.costs and f not in other.inlined_into
        for f in part.region
    )


def _side_effects(base: CallGraph, other: CallGraph, flipped: set[int]) -> dict[int, set[int]]:
    """For each caller: the unflipped callees that it keeps alive in one build but not the other."""
    found = collections.defaultdict(set)
    for alive, gone in ((base, other), (other, base)):
        done = alive.sites["done"]
        for callee in alive.costs.keys() - gone.costs.keys() - flipped:
            for caller, rows in alive.rows.get(callee, {}).items():
                if not done[rows].all():
                    found[caller].add(callee)
    return found
