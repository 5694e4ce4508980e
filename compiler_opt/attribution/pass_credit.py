"""Shares out a build's change in size among the functions that tried knobs in it.

Functions go by their name keys. A *holder* of a function is a symbol of the binary that holds its
code: the function itself, or one that it was inlined into.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from compiler_opt.graphs import joined, reachable
from compiler_opt.rollout.build import Build, logs_of
from compiler_opt.rollout.size_map import OUTLINED, function_ids
from compiler_opt.toolchain.decisions import name_key


@dataclass
class Sizes:
    """What some builds spend on each function, and where their functions went."""

    bytes: dict[int, float]
    inlined: dict[int, list[int]]  # by caller: its inlined callees, sorted
    frames: dict[int, int]  # bytes of stack

    @staticmethod
    def of(builds: Sequence[Build]) -> Sizes:
        total: dict[int, float] = collections.defaultdict(float)
        for build in builds:
            costs = dict(build.costs)
            for given in build.shipped_code():
                ids = function_ids(given.function_sizes, given.module).tolist()
                for function, key in zip(ids, given.function_sizes["key"].tolist(), strict=True):
                    if function in costs:
                        total[key] += costs.pop(function)
        inlined = collections.defaultdict(list)
        for log in logs_of(builds):
            for caller, callee in log.functions["key"][log.inlinings].tolist():
                inlined[caller].append(callee)
        frames = {name_key(name): size for build in builds for name, size in build.frames.items()}
        return Sizes(dict(total), {caller: sorted(own) for caller, own in inlined.items()}, frames)

    def holders(self) -> Mapping[int, frozenset[int]]:
        """For each function that has left code in a binary: the symbols that hold that code."""
        found: dict[int, set[int]] = collections.defaultdict(set)
        for holder in self.bytes:
            for key in reachable([holder], lambda caller: self.inlined.get(caller, ())):
                found[key].add(holder)
        return {key: frozenset(own) for key, own in found.items()}

    def take(self, other: Sizes, keys: Collection[int]) -> None:
        """Makes these functions as they are in `other`."""
        for key in keys:
            self.bytes.pop(key, None)
            self.inlined[key] = other.inlined.get(key, [])
            self.frames[key] = other.frames.get(key, 0)
            if key in other.bytes:
                self.bytes[key] = other.bytes[key]


@dataclass(frozen=True)
class Cluster:
    """Functions whose sizes moved together, so that their knobs stand or fall together."""

    tried: tuple[int, ...]
    members: frozenset[int]
    gain: float  # bytes
    deepens: bool  # whether a member's stack frame grew


def clusters(
    before: Sizes,
    after: Sizes,
    reach: Mapping[int, frozenset[int]],
    holders: Mapping[int, frozenset[int]],
) -> list[Cluster]:
    """Groups the functions whose sizes the knobs of one trial changed together.

    `reach` gives, for each function that tried a knob, the holders that the knob bears on.
    `holders` is from `Sizes.holders`. A knob can also change what is inlined, which moves bytes
    between a caller and a callee.
    """
    groups = [{key, *own} for key, own in reach.items()]
    for caller in before.inlined.keys() | after.inlined.keys():
        old, new = before.inlined.get(caller, []), after.inlined.get(caller, [])
        if old != new:
            moved = {key for key in {*old, *new} if old.count(key) != new.count(key)}
            telling = (k for k in moved if k in reach or (k in before.bytes) != (k in after.bytes))
            groups.append({caller, *holders.get(caller, ()), *telling})
    return [
        Cluster(
            tuple(sorted(members & reach.keys())),
            frozenset(members),
            sum(before.bytes.get(key, 0) - after.bytes.get(key, 0) for key in sorted(members)),
            any(after.frames.get(key, 0) > before.frames.get(key, 0) for key in members),
        )
        for members in sorted(joined(groups), key=min)
        if not members.isdisjoint(reach)
    ]


def has_outlined_code(builds: Sequence[Build]) -> bool:
    code = (given.code for build in builds for given in build.shipped_code())
    return any(symbol.name.startswith(OUTLINED) for own in code for symbol in own.functions())
