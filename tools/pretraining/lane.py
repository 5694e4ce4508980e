"""One policy's rounds. Each builds a group of projects, measures flips in them, and fits.

The two lanes run side by side, and each also learns from what the other measured a round earlier.
"""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path

import numpy as np

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.flips import flips_between
from compiler_opt.corpus.format import Project
from compiler_opt.features.spec import LLVM_FEATURES, NAME_FEATURES, PLUGIN_FEATURES, Source
from compiler_opt.learn.fitting.fit import Fitter
from compiler_opt.learn.fitting.groups import Groups
from compiler_opt.learn.learners.explorer import Explorer
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from pretraining.measurements import LOGGED, Rows, anchors, measured
from pretraining.refit import refit
from pretraining.teaching import Teaching, clone_heuristic, teach
from pretraining.workspace import Workspace, summary, weight

GROUPS = 6  # rounds in one pass over the corpus
OWN_ROUNDS = 24  # after these, a lane measures around a refit, to find that one's mistakes
_FLIP_BUILDS = 2
# The size of a module says more about which project it is in than about what to inline.
_OF_THE_MODULE = ("node_count", "edge_count")
FEATURES = {
    "extended": tuple(
        feature
        for feature in (*LLVM_FEATURES, *PLUGIN_FEATURES, *NAME_FEATURES)
        if feature.source is not Source.CENSUS and feature.name not in _OF_THE_MODULE
    ),
    "llvm": LLVM_FEATURES,
}


def round_file(workspace: Workspace, kind: str, number: int) -> Path:
    return workspace.folder / kind / f"round-{number}.npz"


def untrained(workspace: Workspace, kind: str, seed: int) -> Policy:
    policy = new_policy(FEATURES[kind], workspace.vocabulary(), seed)
    if kind == "llvm":
        return policy
    return dataclasses.replace(policy, growth_limit=TrainingSettings().ir_growth_limit)


def refitted(workspace: Workspace, kind: str, measured: Rows, seed: int) -> Policy:
    start = untrained(workspace, kind, seed)
    groups = Groups(start)
    groups.alive[0] = ~np.isin(start.used_names, _OF_THE_MODULE)
    return refit(groups.without_dead(start), measured, workspace.sizes, seed)


def run_lane(workspace: Workspace, rounds: int, kind: str) -> None:
    Lane(workspace, kind).run(rounds)


class Lane:
    def __init__(self, workspace: Workspace, kind: str) -> None:
        self.workspace, self.kind = workspace, kind
        self.index = list(FEATURES).index(kind)
        self.anchors = workspace.first_anchors()  # for each project, from its latest build
        self.measured: list[Rows] = []
        self.explorer = Explorer()
        policy = untrained(workspace, kind, self.index)
        self.fitter = Fitter(policy)
        random = np.random.default_rng(self.index)
        self.policy = clone_heuristic(self.fitter, policy, Rows.join(self.anchors), random)

    def run(self, rounds: int) -> None:
        for number in range(rounds):
            path = round_file(self.workspace, self.kind, number)
            if path.exists():
                self._restore(Checkpoint.load(path), number)
            else:
                self._round(number).save(path)
                self._builds_file(number - GROUPS).unlink(missing_ok=True)

    def _round(self, number: int) -> Checkpoint:
        random = np.random.default_rng([self.index, number])
        projects, stored = self._group(number), Checkpoint()
        if number >= OWN_ROUNDS:
            self.policy = refitted(self.workspace, self.kind, Rows.join(self.measured), number)
        with self.workspace.builder() as builder:
            builds, rows = self._measure(builder, projects, number, random)
        evaluation = self.workspace.compare(builds)
        print(f"{self.kind}, round {number}: {summary(evaluation)}", flush=True)
        self._take(rows, number)
        if number < OWN_ROUNDS:
            self.policy = teach(
                self.fitter,
                self.policy,
                Rows.join(self.measured),
                Rows.join(self.anchors),
                self.workspace.sizes,
                Teaching(),
                random,
            )
        stored.facts["compiles"] = builder.budget.spent
        stored.put_policy("policy", self.policy)
        stored.put_arrays("explorer", self.explorer.state())
        stored.put_arrays("optimiser", self.fitter.optimiser.state())
        rows.write(stored, "measured")
        for index in map(self.workspace.wide.index, projects):
            self.anchors[index].write(stored, f"anchors/{index}")
        return stored

    def _restore(self, stored: Checkpoint, number: int) -> None:
        self.policy = stored.get_policy("policy")
        self.explorer.restore(stored.get_arrays("explorer"))
        self.fitter.optimiser.restore(stored.get_arrays("optimiser"))
        self._take(Rows.read(stored, "measured"), number)
        for index in map(self.workspace.wide.index, self._group(number)):
            self.anchors[index] = Rows.read(stored, f"anchors/{index}")

    def _measure(
        self, builder: Builder, projects: list[Project], number: int, random: np.random.Generator
    ) -> tuple[list[Build], Rows]:
        advisor = advisor_for(builder.llvm, self.policy, log_also=LOGGED)
        builds = builder.build(projects, advisor)
        earlier: list[Build] = []
        if number >= GROUPS:
            stored = Checkpoint.load(self._builds_file(number - GROUPS))
            earlier = stored.get_builds("builds", projects, builder)
        found = []
        for position, (project, build) in enumerate(zip(projects, builds, strict=True)):
            graph, index = CallGraph(build, builder.objective), self.workspace.wide.index(project)
            parts = []
            if earlier:  # what the policy changed since the last pass is a flip too
                before = CallGraph(earlier[position], builder.objective)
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
        stored.put_builds("builds", builds)
        stored.save(self._builds_file(number))
        return builds, Rows.join(found)

    def _take(self, rows: Rows, number: int) -> None:
        self.measured.append(rows)
        if number:
            theirs = round_file(self.workspace, list(FEATURES)[1 - self.index], number - 1)
            while not theirs.exists():
                time.sleep(0.5)
            self.measured.append(Rows.read(Checkpoint.load(theirs), "measured"))

    def _group(self, number: int) -> list[Project]:
        """The groups cost about the same, and the lanes are half a pass apart."""
        groups: list[list[Project]] = [[] for _ in range(GROUPS)]
        for project in sorted(self.workspace.wide, key=weight, reverse=True):
            min(groups, key=lambda group: sum(map(weight, group))).append(project)
        return groups[(number + self.index * GROUPS // 2) % GROUPS]

    def _builds_file(self, number: int) -> Path:
        return self.workspace.folder / self.kind / f"builds-{number}.npz"
