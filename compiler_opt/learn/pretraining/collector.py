"""Builds one project under a policy, and measures flips around that build."""

from __future__ import annotations

import numpy as np

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.census import take_census
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.learners.explorer import Explorer
from compiler_opt.learn.pretraining.measurements import LOGGED, NO_ROWS, Rows, anchors, measured
from compiler_opt.learn.pretraining.workspace import Workspace
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.linking import link_cost
from compiler_opt.toolchain.decisions import name_key


def collect(workspace: Workspace, policy: Policy, number: int, index: int) -> None:
    """Does round `number` of the training project at `index`, unless it is done.

    The policy has no census, and neither has the choice of flips. Otherwise the measurements would
    favour the calls that a policy without one gets wrong, however well it guesses.
    """
    project, schedule = workspace.training[index], workspace.schedule
    if workspace.round_file(number, project).exists():
        return
    random, explorer = np.random.default_rng([name_key(project.name), number]), Explorer()
    if number:
        earlier = Checkpoint.load(workspace.round_file(number - 1, project))
        explorer.restore(earlier.get_arrays("explorer"))
    with workspace.builder(jobs=1) as builder:
        advisor = advisor_for(builder.llvm, policy, log_also=LOGGED)
        (build,) = builder.build([project], advisor)
        graph = CallGraph(build, builder.objective)
        census, scores, parts = take_census([graph]), [graph.sites["score"]], [NO_ROWS]
        for _ in range(schedule.lto_trials if link_cost(project) else schedule.trials):
            for trial in explorer.try_flips(builder, [graph], scores, advisor, random):
                parts.append(measured(trial, census, random))
    stored = Checkpoint({"compiles": builder.budget.spent, "bytes": build.linked_bytes})
    stored.put_arrays("explorer", explorer.state())
    Rows.join(parts).write(stored, "measured")
    anchors(graph, census, random).write(stored, "anchors")
    stored.save(workspace.round_file(number, project))
