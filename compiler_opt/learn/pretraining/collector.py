"""Tunes one build from a policy, and keeps what the search measured and what it chose."""

from __future__ import annotations

from typing import Any

import numpy as np

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.census import take_census
from compiler_opt.corpus.format import Project
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.learners.explorer import Explorer, Trial
from compiler_opt.learn.learners.search import search_round, with_sources
from compiler_opt.learn.pretraining.measurements import LOGGED, NO_ROWS, Rows, anchors, measured
from compiler_opt.learn.pretraining.workspace import Workspace, is_large
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.widen import widen
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.toolchain.decisions import name_key


class _Recorder(Explorer):
    """Keeps every trial, where a search keeps only the gains."""

    def __init__(self) -> None:
        super().__init__()
        self.trials: list[Trial] = []

    def try_flips(self, *arguments: Any, **options: Any) -> list[Trial]:
        self.trials += (found := super().try_flips(*arguments, **options))
        return found


def collect(workspace: Workspace, policy: Policy, number: int, project: Project) -> None:
    """Does round `number` of one training build.

    The policy has no census, and the choice of flips follows no lead from the link. Otherwise the
    measurements would favour the calls that a policy gets wrong, however well it guesses.
    """
    schedule = workspace.schedule
    random, explorer = np.random.default_rng([name_key(project.name), number]), _Recorder()
    if (earlier := workspace.round_file(number - 1, project)).exists():
        explorer.restore(Checkpoint.load(earlier).get_arrays("explorer"))
    policy = widen(policy, LOGGED, {feature.name: np.zeros(2, np.float32) for feature in LOGGED})
    with workspace.builder(jobs=1) as builder:
        advisor = advisor_for(builder.llvm, policy, log_also=LOGGED)
        builds = first = builder.build([project], advisor)
        graph = CallGraph(first[0], builder.objective)
        census, policy = take_census([graph]), with_sources(policy, first)
        if is_large(project):  # to confirm its flips would double the time
            scores = [graph.sites["score"]]
            explorer.try_flips(builder, [graph], scores, advisor, random, schedule.large_trials)
        else:
            for _ in range(schedule.searches):
                policy, builds = search_round(builder, policy, builds, first, explorer, random)
    facts = {"bytes": first[0].linked_bytes, "tuned": builds[0].linked_bytes}
    stored = Checkpoint({"compiles": builder.budget.spent, **facts})
    stored.put_arrays("explorer", explorer.state())
    parts = [measured(trial, census, random) for trial in explorer.trials]
    Rows.join([NO_ROWS, *parts]).write(stored, "measured")
    anchors(CallGraph(builds[0], builder.objective), census, random).write(stored, "anchors")
    stored.save(workspace.round_file(number, project))
