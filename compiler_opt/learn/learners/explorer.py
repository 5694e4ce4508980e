"""Builds projects with decisions flipped, and remembers which callees it has tried."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.credit import Credit, Effect, effects
from compiler_opt.attribution.flips import Flip, candidates, choose_flips, rows_of
from compiler_opt.attribution.forcing import tables_for
from compiler_opt.attribution.prospects import expected_gains
from compiler_opt.attribution.unshipped import unshipped
from compiler_opt.learn.settings import CounterfactualSettings
from compiler_opt.policy import blob
from compiler_opt.policy.scaling import Floats
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.toolchain.compile import Advisor, PluginAdvisor
from compiler_opt.toolchain.decisions import name_key

_LEAD_PRIORITY = 8.0  # above that of any call that was never measured
_USUAL_GAIN = 8.0  # bytes; `expected_gains` above this raise a priority


@dataclass(frozen=True)
class Trial:
    """One project, built without and with some flips. `other` lacks code that is not shipped."""

    base: CallGraph
    other: CallGraph
    flips: Sequence[Flip]
    effects: Sequence[Effect]


def build_flipped(
    builder: Builder, graphs: Sequence[CallGraph], flips: Iterable[Sequence[Flip]], advisor: Advisor
) -> list[Trial]:
    """A trial for each project whose flips the budget can pay for, and that still links.

    `advisor` is what made the graphs' builds. A project's flips are drawn from `flips` while the
    project before it compiles, and their effects are worked out while the one after it does.
    """
    assert isinstance(advisor, PluginAdvisor)
    made: list[Sequence[Flip]] = []

    def forcing(forced: bytes, skipped: Mapping[int, bool]) -> Advisor:
        return dataclasses.replace(advisor, forced=forced, skipped=blob.encode_skipped(skipped))

    def changes(graph: CallGraph, chosen: Sequence[Flip]) -> Changes:
        made.append(chosen)
        (in_modules, in_links), skipped = tables_for(graph, chosen), unshipped(graph, chosen)
        wanted = Changes(
            {at: forcing(table, skipped.get(at, {})) for at, table in in_modules.items()},
            forcing(in_links, {}) if in_links else None,
        )
        return wanted if builder.cost(graph.build, wanted) <= builder.budget.left else Changes()

    builds = builder.rebuild([graph.build for graph in graphs], map(changes, graphs, flips))
    trials = []
    for index, (base, build) in enumerate(zip(graphs, builds, strict=True)):
        if build is not base.build and not build.link_error:
            other = CallGraph(build, builder.objective)
            trials.append(Trial(base, other, made[index], effects(base, other, made[index])))
    return trials


class Explorer:
    """With `follows_leads` it seeks gains, as tuning does.

    It then first flips the calls that are decided against their last measurement, and after them
    those that `expected_gains` favours.
    """

    def __init__(self, follows_leads: bool = False) -> None:
        self._settings, self._follows_leads = CounterfactualSettings(), follows_leads
        # A row for each flipped callee, with the share of its calls that was flipped.
        self._tried = np.zeros(0, np.uint64)
        self._coverage = np.zeros(0, np.float32)
        self._measured: dict[int, float] = {}  # by `_edges`: the bytes that inlining last saved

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
        settings, gains_of = self._settings, functools.cache(expected_gains)

        def flips_for(graph: CallGraph, score: Floats) -> Sequence[Flip]:
            size, doubt = np.log(graph.estimated_bytes), -np.abs(score) / settings.temperature
            novelty = -settings.novelty * self._times_tried(graph)
            priority, leads = size + doubt + novelty, np.zeros(len(score))
            if self._follows_leads:
                # Tuning looks for gains, where training also learns from what loses.
                promise = np.log(gains_of(graph) / _USUAL_GAIN)
                priority, leads = 2 * (promise + novelty) + (size + doubt) / 2, self._leads(graph)
                priority = np.where(leads > 0, _LEAD_PRIORITY + np.log1p(leads), priority)
            order = candidates(graph, priority, random)
            flips = choose_flips(
                graph, order, settings.most_parts, random, leads if leads.any() else None
            )
            if self._follows_leads:  # each is followed once
                self.forget(graph, flips)
            callees = np.array([c for flip in flips for c in flip.callees], np.uint64)
            coverage = np.array([f.coverage for f in flips for _ in f.callees], np.float32)
            self._tried = np.concatenate([self._tried, callees ^ _salt(graph)])[-settings.memory :]
            self._coverage = np.concatenate([self._coverage, coverage])[-settings.memory :]
            return flips

        graphs, scores = [*graphs] * times, [*scores] * times
        return build_flipped(builder, graphs, map(flips_for, graphs, scores), advisor)

    def remember(self, base: CallGraph, found: Sequence[Credit], extend: bool = False) -> None:
        """Notes what was measured about the calls of `base`, as leads for tuning.

        With `extend`, a sample of a callee's calls that clearly gained makes leads of the others.
        """
        edges = _edges(base)
        samples = collections.defaultdict(list)
        for credit in found:
            if credit.flip.coverage < 1 and extend:
                samples[credit.flip.callees, credit.part.inline].append(credit.bytes_saved)
        for (callees, inline), sample in samples.items():
            mean, error = np.mean(sample), np.std(sample) / np.sqrt(max(len(sample) - 1, 1))
            if len(sample) > 1 and (mean if inline else -mean) > error:
                callers = {caller for callee in callees for caller in base.rows.get(callee, ())}
                for edge in edges[rows_of(base, callees, callers)].tolist():
                    self._measured.setdefault(edge, float(mean))
        for credit in found:
            rows = rows_of(base, credit.flip.callees, credit.part.callers)
            self._measured |= dict.fromkeys(edges[rows].tolist(), credit.bytes_saved)

    def forget(self, graph: CallGraph, flips: Iterable[Flip]) -> None:
        """Drops what was measured about these flips' calls, so that they are leads no more."""
        rows = [r for f in flips for p in f.parts for r in rows_of(graph, f.callees, p.callers)]
        for edge in _edges(graph)[rows].tolist():
            self._measured.pop(edge, None)

    def _leads(self, graph: CallGraph) -> NDArray[Any]:
        """For each row, the bytes that reversing it would save by the last measurement, or zero."""
        leads, edges = np.zeros(len(graph.callees)), _edges(graph).tolist()
        for callers in graph.rows.values():
            for rows in callers.values():
                if saved := self._measured.get(edges[rows[0]]):
                    leads[rows] = max(-saved if graph.inlines(rows) else saved, 0)
        return leads

    def _times_tried(self, graph: CallGraph) -> NDArray[Any]:
        callees, positions = np.unique(
            np.concatenate([graph.callees ^ _salt(graph), self._tried]), return_inverse=True
        )
        rows = len(graph.callees)
        return np.bincount(positions[rows:], self._coverage, len(callees))[positions[:rows]]

    def state(self) -> dict[str, NDArray[Any]]:
        return {
            "tried": self._tried,
            "coverage": self._coverage,
            "edges": np.array(list(self._measured), np.uint64),
            "edge_bytes": np.array(list(self._measured.values())),
        }

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._tried, self._coverage = state["tried"], state["coverage"]
        if "edges" in state:
            self._measured = dict(
                zip(state["edges"].tolist(), state["edge_bytes"].tolist(), strict=True)
            )


def _edges(graph: CallGraph) -> NDArray[np.uint64]:
    """For each row, a hash of its project, caller and callee."""
    return (graph.callers >> np.uint64(1)) ^ graph.callees ^ _salt(graph)


def _salt(graph: CallGraph) -> np.uint64:
    return np.uint64(name_key(graph.build.project.name))
