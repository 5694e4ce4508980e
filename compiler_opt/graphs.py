"""Two walks over graphs whose nodes are any hashable values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """`starts`, and every node that a path leads to from one of them."""
    found, pending = set(), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += successors(node)
    return found


def joined(groups: Sequence[set[Node]]) -> list[set[Node]]:
    """Unites the groups that overlap. The unions come in the order of their last groups.

    `joined([{1, 2}, {3}, {2, 4}])` is `[{3}, {1, 2, 4}]`.
    """
    home: dict[Node, set[Node]] = {}
    for group in groups:
        union, *others = sorted((home.get(node, {node}) for node in group), key=len, reverse=True)
        for other in others:
            if other is not union:
                union |= other
                home.update(dict.fromkeys(other, union))
        home.update(dict.fromkeys(group, union))
    last_first = (home[next(iter(group))] for group in reversed(groups))
    return list({id(union): union for union in last_first}.values())[::-1]
