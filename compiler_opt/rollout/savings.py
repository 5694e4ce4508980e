"""Sizes under a policy beside sizes under the heuristic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_opt.rollout.build import Objective


@dataclass(frozen=True)
class Saving:
    """One project, or the total of several."""

    name: str
    modules: int
    heuristic_object: int
    policy_object: int
    heuristic_linked: int
    policy_linked: int

    @property
    def object_percent(self) -> float:
        return _percent(self.heuristic_object, self.policy_object)

    @property
    def linked_percent(self) -> float:
        return _percent(self.heuristic_linked, self.policy_linked)

    def percent(self, objective: Objective) -> float:
        return self.linked_percent if objective == "linked" else self.object_percent


@dataclass(frozen=True)
class SetAside:
    """A module that clang failed on. It counts on neither side of a comparison."""

    module: str
    cause: str
    output: str
    command: str  # reproduces it


@dataclass(frozen=True)
class Evaluation:
    projects: tuple[Saving, ...]
    set_aside: tuple[SetAside, ...] = ()

    @property
    def total(self) -> Saving:
        return total(self.projects)

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Evaluation:
        """The inverse of `dataclasses.asdict`."""
        return Evaluation(
            tuple(Saving(**row) for row in data["projects"]),
            tuple(SetAside(**row) for row in data["set_aside"]),
        )


def total(rows: Sequence[Saving]) -> Saving:
    return Saving(
        "total",
        sum(row.modules for row in rows),
        sum(row.heuristic_object for row in rows),
        sum(row.policy_object for row in rows),
        sum(row.heuristic_linked for row in rows),
        sum(row.policy_linked for row in rows),
    )


def _percent(before: int, after: int) -> float:
    return 100 * (before - after) / before if before else 0.0
