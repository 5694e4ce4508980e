"""What differs between the heuristic's build and the policy's: by module, and by function."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.rollout.objective import OBJECTIVES, ObjectiveName
from compiler_opt.rollout.snapshot import ModuleSize, Snapshot

_Key = tuple[str, str | None, str]  # project, module (None if the linker shares it), symbol


@dataclass(frozen=True)
class ModuleChange:
    before: ModuleSize
    after: ModuleSize

    @property
    def saved(self) -> int:
        return self.before.bytes - self.after.bytes


@dataclass(frozen=True)
class Tally:
    calls: int = 0
    inlined: int = 0


@dataclass(frozen=True)
class EdgeChange:
    """The calls between a function and `other`, which the two builds decided differently."""

    other: str
    before: Tally
    after: Tally
    tuned: bool


@dataclass(frozen=True)
class FunctionChange:
    symbol: str
    module: str
    before: int | None  # bytes; None if that build does not have it
    after: int | None
    folded: tuple[int, int]  # how many functions shared its bytes, before and after
    callees: tuple[EdgeChange, ...]
    callers: tuple[EdgeChange, ...]

    @property
    def saved(self) -> int:
        return (self.before or 0) - (self.after or 0)


def module_changes(baseline: Snapshot, best: Snapshot) -> dict[str, list[ModuleChange]]:
    """By project, the modules that both builds have, greatest saving first."""
    after = {(module.project, module.name): module for module in best.modules}
    projects = collections.defaultdict(list)
    for module in baseline.modules:
        if match := after.get((module.project, module.name)):
            projects[module.project].append(ModuleChange(module, match))
    return {name: sorted(rows, key=lambda row: -row.saved) for name, rows in projects.items()}


def function_changes(
    baseline: Snapshot, best: Snapshot, objective: ObjectiveName, most: int
) -> tuple[list[FunctionChange], list[FunctionChange]]:
    """The `most` functions that shrank most, and those that grew most."""
    shared = {(m.project, m.name) for m in baseline.modules}
    shared &= {(m.project, m.name) for m in best.modules}
    # A phase of LTO that a policy leaves to the heuristic records no decisions.
    logged = {(m.project, m.name) for m in best.modules if m.decisions} & shared
    before, after = (_Side(side, shared, logged, objective) for side in (baseline, best))
    saved = {
        key: (before.size(key) or 0) - (after.size(key) or 0)
        for key in before.functions | after.functions
    }

    def leaders(sign: int) -> list[FunctionChange]:
        changes: list[FunctionChange] = []
        shown: set[_Key] = set()
        for key in sorted(saved, key=lambda key: -sign * saved[key]):
            if sign * saved[key] <= 0 or len(changes) == most:
                break
            if key not in shown:
                symbols = before.aliases(key) | after.aliases(key)
                shown |= {(*key[:2], symbol) for symbol in symbols}
                changes.append(_change(key, sorted(symbols), before, after))
        return changes

    return leaders(1), leaders(-1)


@dataclass
class _Function:
    module: int  # of the first definition, which is the one that the linker keeps
    aliases: set[str]
    folded: int
    bytes: float


class _Side:
    """One build's functions, sized as the objective counts them."""

    def __init__(
        self,
        snapshot: Snapshot,
        shared: set[tuple[str, str]],
        logged: set[tuple[str, str]],
        objective: ObjectiveName,
    ) -> None:
        self._snapshot = snapshot
        self._logged = logged
        self._name_index = {name: index for index, name in enumerate(snapshot.names)}
        self.functions: dict[_Key, _Function] = {}
        bodies: dict[tuple[int, int], set[str]] = collections.defaultdict(set)
        for index, name, local, body, size, folded in snapshot.functions.tolist():
            module, symbol = snapshot.modules[index], snapshot.names[name]
            if (module.project, module.name) not in shared:
                continue
            key = (module.project, module.name if local else None, symbol)
            bodies[index, body].add(symbol)
            if key not in self.functions:
                folded = max(folded, 1) if OBJECTIVES[objective].shares_functions else 1
                self.functions[key] = _Function(index, bodies[index, body], folded, size / folded)
            elif not OBJECTIVES[objective].shares_functions:
                self.functions[key].bytes += size

    def size(self, key: _Key) -> int | None:
        return round(self.functions[key].bytes) if key in self.functions else None

    def folded(self, key: _Key) -> int:
        return self.functions[key].folded if key in self.functions else 1

    def aliases(self, key: _Key) -> set[str]:
        return self.functions[key].aliases if key in self.functions else set()

    def home(self, key: _Key) -> str | None:
        found = self.functions.get(key)
        return self._snapshot.modules[found.module].name if found else None

    def calls(
        self, project: str, module: str | None, role: str, symbols: Sequence[str]
    ) -> NDArray[Any]:
        """The decisions whose `role` is one of `symbols`, in a module or the whole project.

        Those in bitcode modules always count: their functions get a size only in the link.
        """
        inside = np.array(
            [
                m.project == project
                and (module in (None, m.name) or not m.bytes)
                and (project, m.name) in self._logged
                for m in self._snapshot.modules
            ]
        )
        calls = self._snapshot.calls
        wanted = [self._name_index[symbol] for symbol in symbols if symbol in self._name_index]
        return calls[inside[calls["module"]] & np.isin(calls[role], wanted)]

    def tallies(self, calls: NDArray[Any], role: str) -> dict[str, Tally]:
        totals = collections.Counter(calls[role].tolist())
        inlined = collections.Counter(calls[role][calls["inlined"]].tolist())
        return {self._snapshot.names[i]: Tally(count, inlined[i]) for i, count in totals.items()}


def _change(key: _Key, symbols: Sequence[str], before: _Side, after: _Side) -> FunctionChange:
    project, module, symbol = key
    home = after.home(key) or before.home(key) or ""

    def edges(role: str, other: str, modules: Sequence[str | None]) -> tuple[EdgeChange, ...]:
        old = before.tallies(before.calls(project, modules[0], role, symbols), other)
        calls = after.calls(project, modules[1], role, symbols)
        new, tuned = after.tallies(calls, other), after.tallies(calls[calls["forced"]], other)
        rows = [
            EdgeChange(name, old.get(name, Tally()), new.get(name, Tally()), name in tuned)
            for name in old | new
        ]
        return tuple(sorted((row for row in rows if _differs(row)), key=_weight))

    return FunctionChange(
        symbol=symbol,
        module=home,
        before=before.size(key),
        after=after.size(key),
        folded=(before.folded(key), after.folded(key)),
        callees=edges("caller", "callee", (before.home(key) or home, home)),
        callers=edges("callee", "caller", (module, module)),
    )


def _differs(edge: EdgeChange) -> bool:
    """A call that only one build has, and keeps, is a result of inlining and not a cause."""
    return edge.before.inlined != edge.after.inlined


def _weight(edge: EdgeChange) -> tuple[bool, int]:
    """Calls that both builds had come first: the others only follow from earlier inlining."""
    before, after = edge.before, edge.after
    both = bool(before.calls and after.calls)
    return not both, -abs(before.inlined - after.inlined)
