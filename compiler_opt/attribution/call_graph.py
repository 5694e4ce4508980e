"""The decisions of a whole build as one call graph."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from compiler_opt.rollout.build import Build
from compiler_opt.rollout.objective import Objective
from compiler_opt.rollout.size_map import function_ids

_LAST_CALL_BONUS = 15000  # what LLVM takes off the cost of the last call to a static function
_CALL_BYTES = 10  # about what a call and its arguments take
_BYTES_PER_COST = 0.4  # turns LLVM's inline cost into a guess of bytes


class CallGraph:
    """A function is known by its id (`function_ids`), and a decision by its row among all logs."""

    def __init__(self, build: Build, objective: Objective) -> None:
        self.build = build
        self.logs = build.logs
        self.ids = [
            function_ids(log.functions, build.scope(index)) for index, log in enumerate(self.logs)
        ]
        self.sites = np.concatenate([log.sites for log in self.logs])
        pairs = list(zip(self.ids, self.logs, strict=True))
        self.callers = np.concatenate([ids[log.sites["caller"]] for ids, log in pairs])
        self.callees = np.concatenate([ids[log.sites["callee"]] for ids, log in pairs])
        self.starts = np.cumsum([0, *map(len, self.logs)])
        self._first_in_links = sum(map(len, self.logs[: len(build.compiled)]))
        self.costs = objective.costs(build)
        self.counts_data = objective.shares_functions  # which only a link can discard
        self._folding = objective.shares_functions and any(link.folds for link in build.linked)
        self._reach: dict[int, frozenset[int]] = {}

    @functools.cached_property
    def rows(self) -> Mapping[int, Mapping[int, list[int]]]:
        """callee -> caller -> the rows that decide about that edge, but for discarded callers."""
        rows: dict[int, dict[int, list[int]]] = collections.defaultdict(dict)
        edges = zip(self.callers.tolist(), self.callees.tolist(), strict=True)
        for row, (caller, callee) in itertools.compress(enumerate(edges), self.live.tolist()):
            rows[callee].setdefault(caller, []).append(row)
        return dict(rows)

    @functools.cached_property
    def live(self) -> NDArray[np.bool_]:
        """For each row, whether the links kept any copy of its caller's code."""
        callers, positions = np.unique(self.callers, return_inverse=True)
        return np.array([self.is_live(caller) for caller in callers.tolist()], np.bool_)[positions]

    @functools.cached_property
    def unanimous(self) -> NDArray[np.intp]:
        """In order, a live row for each edge of each log that was decided one way throughout.

        One table serves all the modules of a link, so the links' logs must agree with each other.
        """
        rows = np.flatnonzero(self.live)
        logs = np.searchsorted(self.starts, rows, side="right") - 1
        order = np.lexsort((logs, self.callers[rows], self.callees[rows]))
        rows, logs = rows[order], logs[order]

        def begins(places: NDArray[np.intp]) -> NDArray[np.bool_]:
            columns = (self.callees[rows], self.callers[rows], places)
            differs = np.any([column[1:] != column[:-1] for column in columns], axis=0)
            return np.append(True, differs)[: len(rows)]

        group = np.cumsum(begins(np.minimum(logs, len(self.build.compiled)))) - 1
        inlined = np.bincount(group, self.sites["inline"][rows])
        agreed = (inlined == 0) | (inlined == np.bincount(group))
        return np.sort(rows[agreed[group] & np.roll(begins(logs), -1)])

    @functools.cached_property
    def copies(self) -> NDArray[np.float32]:
        """For each row, how many shipped functions hold its caller's code; one or more if live."""
        callers, positions = np.unique(self.callers, return_inverse=True)
        counts = [len(self.costs.keys() & self.reach(caller)) for caller in callers.tolist()]
        return np.maximum(np.array(counts, np.float32)[positions], self.live)

    def is_live(self, function: int) -> bool:
        """Whether any copy of its code is shipped. The estimate discards nothing."""
        return not (self.build.project.links and self.costs.keys().isdisjoint(self.reach(function)))

    @functools.cached_property
    def _inline(self) -> list[bool]:
        return self.sites["inline"].tolist()  # type: ignore[no-any-return]

    @functools.cached_property
    def _log_of(self) -> list[int]:
        return [at for at, log in enumerate(self.logs) for _ in range(len(log))]

    def inlines(self, rows: Sequence[int]) -> bool:
        """Whether these decisions leave no call standing.

        A call that is kept is asked about again in each copy, so one "no" settles it. But what an
        LTO link decides overrules what was decided before the link.
        """
        in_links = [row for row in rows if row >= self._first_in_links]
        return all(map(self._inline.__getitem__, in_links or rows))

    @functools.cached_property
    def inlined_into(self) -> Mapping[int, set[int]]:
        into = collections.defaultdict(set)
        for ids, log in zip(self.ids, self.logs, strict=True):
            for caller, callee in ids[log.inlinings].tolist():
                into[callee].add(caller)
        return dict(into)

    def reach(self, function: int) -> frozenset[int]:
        """The functions that hold a copy of its body, itself included."""
        if function not in self._reach:
            found, pending = {function}, [function]
            while pending:
                for caller in self.inlined_into.get(pending.pop(), ()):
                    if caller in self._reach:
                        found |= self._reach[caller]
                    elif caller not in found:
                        found.add(caller)
                        pending.append(caller)
            self._reach[function] = frozenset(found)
        return self._reach[function]

    @functools.cached_property
    def places(self) -> Mapping[int, list[tuple[int, int]]]:
        """function -> (module, index in that module's log) for each module that defines it."""
        places = collections.defaultdict(list)
        for module, ids in enumerate(self.ids):
            for index, function in enumerate(ids.tolist()):
                places[function].append((module, index))
        return dict(places)

    @functools.cached_property
    def pinned(self) -> frozenset[int]:
        """The functions that stay even when every call to them is inlined."""
        pairs = zip(self.ids, self.logs, strict=True)
        return frozenset(f for ids, log in pairs for f in ids[log.functions["pinned"] > 0].tolist())

    @functools.cached_property
    def internalised(self) -> frozenset[int]:
        """The functions that an LTO link is free to discard, whatever their modules had to keep."""
        free: set[int] = set()
        held: set[int] = set()
        for ids, log in list(zip(self.ids, self.logs, strict=True))[len(self.build.compiled) :]:
            free.update(ids[log.functions["pinned"] == 0].tolist())
            held.update(ids[log.functions["pinned"] > 0].tolist())
        return frozenset(free - held)

    @functools.cached_property
    def fold_class(self) -> Mapping[int, tuple[int, ...]]:
        """function -> those that the linker folds it with, itself included.

        A function that was inlined away has no address; its shape says what it would fold with.
        """
        classes = collections.defaultdict(list)
        shapes = [log.functions["shape"].tolist() for log in self.logs]
        for function, ((module, index), *_) in self.places.items():
            key: tuple[str, object]
            if not self._folding:
                key = ("alone", function)
            elif function in self.build.sizes.addresses:
                key = ("address", self.build.sizes.addresses[function])
            else:
                key = ("shape", shapes[module][index] or function)
            classes[key].append(function)
        return {f: members for members in map(tuple, classes.values()) for f in members}

    @functools.cached_property
    def estimated_bytes(self) -> NDArray[np.float32]:
        """For each row, a rough guess of the bytes that a wrong decision would cost."""
        cost, is_last_call = self.values(["cost_estimate", "last_call_to_static_bonus"]).T
        body = np.maximum(cost + _LAST_CALL_BONUS * (is_last_call > 0), 0)
        return _CALL_BYTES + _BYTES_PER_COST * body

    def name(self, function: int) -> str:
        module, index = self.places[function][0]
        return self.logs[module].names[index]

    def modules_of(self, rows: Iterable[int]) -> set[int]:
        return set(map(self._log_of.__getitem__, rows))

    def values(self, names: list[str]) -> NDArray[np.float32]:
        """The values of the named features, with a row for each decision."""
        return np.concatenate([log.select(names) for log in self.logs])
