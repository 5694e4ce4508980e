"""The deepest chain of calls from each function of an image."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

from compiler_opt.toolchain.image.bodies import Body

# Why the stack may go deeper than any chain that the code shows.
Gap = Literal["pointer", "recursion", "variable frame"]


class Chains:
    """A chain passes no function twice, and ends at a call through a pointer.

    Among functions that call each other, it takes the way from one to another that needs the least
    stack. The longest way is too costly to find, and a guess at it would change between two builds
    by more than their stacks do.
    """

    def __init__(self, bodies: Sequence[Body]) -> None:
        self._bodies = bodies
        self._cycle: dict[int, frozenset[int]] = {}
        self._exit: dict[int, tuple[int, int | None]] = {}  # out of its cycle: depth, and callee
        self._ways: dict[int, tuple[int, list[int]]] = {}  # depth, and the way through its cycle
        # By function: for each kind of gap below it, one function that has it.
        self.gaps: dict[int, dict[Gap, int]] = {}
        self.recursions: list[list[int]] = []  # the cycles that need more stack each time round
        for members in _cycles(bodies):
            self._add(members)

    def depth(self, function: int) -> int:
        """The bytes of stack that its deepest chain needs."""
        return self._way(function)[0]

    def chain(self, function: int) -> list[tuple[int, int]]:
        """Each function of its deepest chain, and the bytes that it holds while the rest run."""
        way: list[int] = []
        following: int | None = function
        while following is not None:
            way += self._way(following)[1]
            following = self._exit[way[-1]][1]
        held = [self._bodies[a].calls[b] for a, b in itertools.pairwise(way)]
        return list(zip(way, [*held, self._bodies[way[-1]].frame], strict=True))

    def _add(self, members: list[int]) -> None:
        """Takes in one cycle, or one function that is in none, after all that it calls."""
        cycle = frozenset(members)
        gaps: dict[Gap, int] = {}
        below: dict[Gap, int] = {}
        for member in sorted(members):
            body = self._bodies[member]
            deepest: tuple[int, int | None] = (body.frame, None)
            for callee, held in body.calls.items():
                if callee not in cycle:
                    below = self.gaps[callee] | below
                    if held + self.depth(callee) > deepest[0]:
                        deepest = (held + self.depth(callee), callee)
                elif held:  # a cycle of tail calls is a loop
                    gaps.setdefault("recursion", member)
            if body.calls_pointer:
                gaps.setdefault("pointer", member)
            if body.variable_frame:
                gaps.setdefault("variable frame", member)
            self._cycle[member], self._exit[member] = cycle, deepest
        if "recursion" in gaps:
            self.recursions.append(members)
        self.gaps |= dict.fromkeys(members, below | gaps)

    def _way(self, function: int) -> tuple[int, list[int]]:
        """Its deepest chain's bytes, and the part of that chain within the function's own cycle."""
        if function not in self._ways:
            cycle = self._cycle[function]
            reached: dict[int, tuple[int, int]] = {}  # the least stack held, and by way of whom
            queue = [(0, function, function)]
            while queue:  # Dijkstra's algorithm
                above, member, caller = heapq.heappop(queue)
                if member not in reached:
                    reached[member] = above, caller
                    for callee, held in self._bodies[member].calls.items():
                        if callee in cycle and callee not in reached:
                            heapq.heappush(queue, (above + held, callee, member))
            depth, last = max((reached[m][0] + self._exit[m][0], m) for m in reached)
            way = [last]
            while way[-1] != function:
                way.append(reached[way[-1]][1])
            self._ways[function] = depth, way[::-1]
        return self._ways[function]


def _cycles(bodies: Sequence[Body]) -> Iterator[list[int]]:
    """The strongly connected components, callees first, by Tarjan's algorithm."""
    done = len(bodies)
    low: dict[int, int] = {}
    open_: list[int] = []
    for root in range(len(bodies)):
        path: list[tuple[int, int, Iterator[int]]] = []
        function = None if root in low else root
        while function is not None or path:
            if function is not None:
                low[function] = len(open_)
                path.append((function, len(open_), iter(bodies[function].calls)))
                open_.append(function)
            caller, position, callees = path[-1]
            function = next((callee for callee in callees if callee not in low), None)
            if function is None:
                path.pop()
                low[caller] = min([position, *(low[callee] for callee in bodies[caller].calls)])
                if low[caller] == position:
                    members, open_[position:] = open_[position:], []
                    low |= dict.fromkeys(members, done)
                    yield members
