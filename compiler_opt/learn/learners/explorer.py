"""Builds projects with decisions flipped, and remembers which callees it has tried."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.flips import Flip, candidates, choose_flips, overrides_for
from compiler_opt.learn.settings import CounterfactualSettings
from compiler_opt.policy import blob
from compiler_opt.policy.scaling import Floats
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.toolchain.compile import Advisor, PluginAdvisor
from compiler_opt.toolchain.decisions import name_key


@dataclass(frozen=True)
class Trial:
    """One project, built without and with some flips."""

    base: CallGraph
    other: CallGraph
    flips: Sequence[Flip]


def build_flipped(
    builder: Builder, graphs: Sequence[CallGraph], flips: Iterable[Sequence[Flip]], advisor: Advisor
) -> list[Trial]:
    """A trial for each project whose flips the budget can pay for.

    `advisor` is what made the graphs' builds. A project's flips are drawn from `flips` while the
    project before it compiles.
    """
    assert isinstance(advisor, PluginAdvisor)
    made: list[Sequence[Flip]] = []

    def changes(graph: CallGraph, chosen: Sequence[Flip]) -> Changes:
        made.append(chosen)
        wanted = Changes(
            {
                module: dataclasses.replace(advisor, forced=blob.encode_forced(overrides))
                for module, overrides in overrides_for(graph, chosen).items()
            }
        )
        return wanted if builder.cost(graph.build, wanted) <= builder.budget.left else Changes()

    builds = builder.rebuild([graph.build for graph in graphs], map(changes, graphs, flips))
    return [
        Trial(graphs[project], CallGraph(build, builder.objective), made[project])
        for project, build in enumerate(builds)
        if build is not graphs[project].build
    ]


class Explorer:
    def __init__(self) -> None:
        self._settings = CounterfactualSettings()
        # A row for each flipped callee, with the share of its calls that was flipped.
        self._tried = np.zeros(0, np.uint64)
        self._coverage = np.zeros(0, np.float32)

    def try_flips(
        self,
        builder: Builder,
        graphs: Sequence[CallGraph],
        scores: Sequence[Floats],
        advisor: Advisor,
        random: np.random.Generator,
    ) -> list[Trial]:
        """Builds once with flips. Large callees, scores near zero and untried callees go first."""
        settings = self._settings

        def flips_for(graph: CallGraph, score: Floats) -> Sequence[Flip]:
            priority = (
                np.log(graph.estimated_bytes)
                - np.abs(score) / settings.temperature
                - settings.novelty * self._times_tried(graph)
            )
            order = candidates(graph, priority, random)
            return choose_flips(graph, order, settings.most_parts, random)

        trials = build_flipped(builder, graphs, map(flips_for, graphs, scores), advisor)
        for trial in trials:
            callees = np.array([c for flip in trial.flips for c in flip.callees], np.uint64)
            coverage = np.array([f.coverage for f in trial.flips for _ in f.callees], np.float32)
            self._tried = np.concatenate([self._tried, callees ^ _salt(trial.base)])
            self._coverage = np.concatenate([self._coverage, coverage])
        self._tried = self._tried[-settings.memory :]
        self._coverage = self._coverage[-settings.memory :]
        return trials

    def _times_tried(self, graph: CallGraph) -> NDArray[Any]:
        callees, positions = np.unique(
            np.concatenate([graph.callees ^ _salt(graph), self._tried]), return_inverse=True
        )
        rows = len(graph.callees)
        return np.bincount(positions[rows:], self._coverage, len(callees))[positions[:rows]]

    def state(self) -> dict[str, NDArray[Any]]:
        return {"tried": self._tried, "coverage": self._coverage}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._tried, self._coverage = state["tried"], state["coverage"]


def _salt(graph: CallGraph) -> np.uint64:
    return np.uint64(name_key(graph.build.project.name))
