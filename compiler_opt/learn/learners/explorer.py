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
from compiler_opt.policy.policy import Override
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
    """A trial for each project whose flips the budget can pay for, and that still links.

    `advisor` is what made the graphs' builds. A project's flips are drawn from `flips` while the
    project before it compiles.
    """
    assert isinstance(advisor, PluginAdvisor)
    made: list[Sequence[Flip]] = []

    def forcing(overrides: Sequence[Override]) -> Advisor:
        return dataclasses.replace(advisor, forced=blob.encode_forced(overrides))

    def changes(graph: CallGraph, chosen: Sequence[Flip]) -> Changes:
        made.append(chosen)
        forced, modules = overrides_for(graph, chosen), len(graph.build.compiled)
        # One table serves all modules of a link, in which a callee's fingerprint can differ.
        in_links = [
            dataclasses.replace(override, fingerprint=0)
            for log, overrides in forced.items()
            if log >= modules
            for override in overrides
        ]
        wanted = Changes(
            {
                module: forcing(overrides)
                for module, overrides in forced.items()
                if module < modules
            },
            forcing(in_links) if in_links else None,
        )
        return wanted if builder.cost(graph.build, wanted) <= builder.budget.left else Changes()

    builds = builder.rebuild([graph.build for graph in graphs], map(changes, graphs, flips))
    return [
        Trial(graphs[project], CallGraph(build, builder.objective), made[project])
        for project, build in enumerate(builds)
        if build is not graphs[project].build and not build.link_error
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
        times: int = 1,
    ) -> list[Trial]:
        """Builds each project `times` times at once, each time with other flips.

        Large callees, scores near zero and untried callees are flipped first.
        """
        settings = self._settings

        def flips_for(graph: CallGraph, score: Floats) -> Sequence[Flip]:
            priority = (
                np.log(graph.estimated_bytes)
                - np.abs(score) / settings.temperature
                - settings.novelty * self._times_tried(graph)
            )
            order = candidates(graph, priority, random)
            flips = choose_flips(graph, order, settings.most_parts, random)
            callees = np.array([c for flip in flips for c in flip.callees], np.uint64)
            coverage = np.array([f.coverage for f in flips for _ in f.callees], np.float32)
            self._tried = np.concatenate([self._tried, callees ^ _salt(graph)])[-settings.memory :]
            self._coverage = np.concatenate([self._coverage, coverage])[-settings.memory :]
            return flips

        graphs, scores = [*graphs] * times, [*scores] * times
        return build_flipped(builder, graphs, map(flips_for, graphs, scores), advisor)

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
