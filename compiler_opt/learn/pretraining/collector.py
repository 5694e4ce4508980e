"""Collects measurements in rounds: build a group of projects, measure flips in them, and fit.

There is a collector for each feature set. They run side by side, and each also learns from what
the other measured a round earlier.
"""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.flips import flips_between
from compiler_opt.corpus.format import Project
from compiler_opt.learn.fitting.cloning import fit_decisions
from compiler_opt.learn.fitting.fit import Examples, Fitter, targets_from_scores
from compiler_opt.learn.learners.explorer import Explorer
from compiler_opt.learn.pretraining.measurements import LOGGED, NO_ROWS, Rows, anchors, measured
from compiler_opt.learn.pretraining.refit import FEATURES, refit, untrained
from compiler_opt.learn.pretraining.weighting import Weighting, weights
from compiler_opt.learn.pretraining.workspace import Workspace, build_time, summary
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder

_FLIP_BUILDS = 2  # of each project in a round
_STEPS, _BATCH = 2500, 128  # of a round's fit
_ANCHOR = 0.3  # weight of staying near the last policy, against the measurements'
_SIZE_EXPONENT = -0.5  # a larger project counts more, but not in proportion


def collect(workspace: Workspace, kind: str, rounds: int | None = None) -> None:
    """Does the rounds for the feature set `kind`, or only the first `rounds`."""
    collector = _Collector(workspace, kind)
    for number in range(rounds or workspace.schedule.rounds):
        path = workspace.round_file(kind, number)
        if path.exists():
            collector.restore(Checkpoint.load(path), number)
        else:
            collector.do_round(number).save(path)
            collector.builds_file(number - workspace.groups).unlink(missing_ok=True)


class _Collector:
    def __init__(self, workspace: Workspace, kind: str) -> None:
        self.workspace, self.kind = workspace, kind
        self.index = list(FEATURES).index(kind)
        self.anchors = workspace.first_anchors()  # for each project, from its latest build
        self.measured: list[Rows] = []
        self.explorer = Explorer()
        policy, sample = untrained(workspace, kind, self.index), Rows.join(self.anchors)
        self.fitter = Fitter(policy)
        decisions = sample.columns(policy.used), sample.facts["heuristic"]
        random = np.random.default_rng(self.index)
        self.policy = fit_decisions(self.fitter, policy, *decisions, _STEPS // 2, _BATCH, random)

    def do_round(self, number: int) -> Checkpoint:
        random = np.random.default_rng([self.index, number])
        fits_itself = number < self.workspace.schedule.own_rounds
        if not fits_itself:
            self.policy = refit(self.workspace, self.kind, Rows.join(self.measured), number)
        with self.workspace.builder() as builder:
            rows = self._measure(builder, number, random)
        self._take(rows, number)
        if fits_itself:
            self._fit(random)
        stored = Checkpoint({"compiles": builder.budget.spent})
        stored.put_policy("policy", self.policy)
        stored.put_arrays("explorer", self.explorer.state())
        stored.put_arrays("optimiser", self.fitter.optimiser.state())
        rows.write(stored, "measured")
        for index in self._group(number):
            self.anchors[index].write(stored, f"anchors/{index}")
        return stored

    def restore(self, stored: Checkpoint, number: int) -> None:
        self.policy = stored.get_policy("policy")
        self.explorer.restore(stored.get_arrays("explorer"))
        self.fitter.optimiser.restore(stored.get_arrays("optimiser"))
        self._take(Rows.read(stored, "measured"), number)
        for index in self._group(number):
            self.anchors[index] = Rows.read(stored, f"anchors/{index}")

    def builds_file(self, number: int) -> Path:
        return self.workspace.round_file(self.kind, number).with_stem(f"builds-{number}")

    def _measure(self, builder: Builder, number: int, random: np.random.Generator) -> Rows:
        group, groups = self._group(number), self.workspace.groups
        projects = list(group.values())
        advisor = advisor_for(builder.llvm, self.policy, log_also=LOGGED)
        builds, evaluation = self.workspace.build(builder, projects, advisor)
        print(f"{self.kind}, round {number}: {summary(evaluation)}", flush=True)
        earlier = {}
        if number >= groups:
            stored = Checkpoint.load(self.builds_file(number - groups))
            earlier = {b.project.name: b for b in stored.get_builds("builds", projects, builder)}
        linked = {i: build for i, build in zip(group, builds, strict=True) if not build.link_error}
        found = [NO_ROWS]
        for index, build in linked.items():
            graph, parts = CallGraph(build, builder.objective), []
            if build.project.name in earlier:  # what the policy has changed since is a flip too
                before = CallGraph(earlier[build.project.name], builder.objective)
                parts.append(measured(before, graph, flips_between(before, graph), random))
            for _ in range(_FLIP_BUILDS):
                scores = [graph.sites["score"]]
                for trial in self.explorer.try_flips(builder, [graph], scores, advisor, random):
                    parts.append(measured(trial.base, trial.other, trial.flips, random))
            self.anchors[index] = anchors(graph, random)
            for rows in (*parts, self.anchors[index]):
                rows.facts["project"], rows.facts["round"] = index, number
            found += parts
        stored = Checkpoint()
        stored.put_builds("builds", list(linked.values()))
        stored.save(self.builds_file(number))
        return Rows.join(found)

    def _fit(self, random: np.random.Generator) -> None:
        policy, rows, sample = self.policy, Rows.join(self.measured), Rows.join(self.anchors)
        scale = self.workspace.sizes.astype(np.float64) ** _SIZE_EXPONENT
        saved = weights(rows.facts, Weighting()) * scale[rows.facts["project"]]
        held = sample.columns(policy.used)
        held_bytes = sample.facts["bytes"] * scale[sample.facts["project"]]
        examples = [
            Examples(rows.columns(policy.used), (saved > 0).astype(np.float32), np.abs(saved), 1),
            Examples(held, targets_from_scores(policy.scores(held)), held_bytes, _ANCHOR),
        ]
        self.policy, _ = self.fitter.fit(policy, examples, _STEPS, _BATCH, random)

    def _take(self, rows: Rows, number: int) -> None:
        """Adds a round's measurements, and waits for the other collector's of the round before."""
        self.measured.append(rows)
        if number:
            theirs = self.workspace.round_file(list(FEATURES)[1 - self.index], number - 1)
            while not theirs.exists():
                time.sleep(0.5)
            self.measured.append(Rows.read(Checkpoint.load(theirs), "measured"))

    def _group(self, number: int) -> dict[int, Project]:
        """A round's projects, by index. The two collectors are half a pass apart."""
        count = self.workspace.groups
        groups: list[dict[int, Project]] = [{} for _ in range(count)]
        projects = enumerate(self.workspace.training)
        for index, project in sorted(projects, key=lambda p: build_time(p[1]), reverse=True):
            min(groups, key=lambda group: sum(map(build_time, group.values())))[index] = project
        return groups[(number + self.index * count // 2) % count]
