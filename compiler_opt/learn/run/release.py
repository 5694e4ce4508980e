"""Fits a policy for clang's release mode from what an extended run has measured."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from compiler_opt import progress
from compiler_opt.features.spec import Source
from compiler_opt.learn.learners.counterfactual import CounterfactualLearner
from compiler_opt.learn.learners.protocol import Round
from compiler_opt.learn.run import selection
from compiler_opt.learn.run.loop import Loop
from compiler_opt.learn.run.phases import with_phases
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.policy.widen import widen
from compiler_opt.rollout.linking import build_cost
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.compile import PLAIN
from compiler_opt.toolchain.decisions import PHASES


def fit_release_policy(
    loop: Loop, attempts: int, start: Policy | None
) -> tuple[Policy, Evaluation]:
    """The best of `attempts` policies with LLVM's features alone, and its measured saving.

    Each attempt costs one build and explores nothing: it learns from the run's measurements, and
    from what the attempt before it changed. Of several attempts, `start` itself is the first.
    Without one the fit begins as a copy of the run's decisions, which is the poorer start: LLVM's
    features cannot tell apart the calls that the census does.
    """
    builder, baseline = loop.builder, loop.baseline
    random = np.random.default_rng([loop.plan.seed, 0, 4])
    features = [feature for feature in loop.best.features if feature.source is Source.LLVM]
    vocabulary = loop.best.vocabulary
    if start is None:
        policy = new_policy(features, vocabulary, loop.plan.seed, NetworkSettings().hidden)
    else:
        policy = widen(start, features, vocabulary)
    # Release mode decides wherever it is switched on, and adds nothing to a link.
    policy = dataclasses.replace(policy, phases=dict.fromkeys(PHASES, "network"), link_round=False)
    if any(module.lto for project in loop.plan.training for module in project.modules):
        policy = with_phases(policy, loop.plan.training, link_round=False)
    learner = CounterfactualLearner(policy)
    learner.adopt_measurements(loop.policy.features, loop.learner.state())
    if start is None:
        policy = learner.clone(policy, loop.builds, random)

    best = (-math.inf, policy, Evaluation(()))
    seen, built = loop.builds, baseline
    with progress.stage(
        "fitting for release mode", attempts * build_cost(loop.plan.judged)
    ) as stage:
        builder.stage = stage
        for attempt in range(attempts):
            round_ = Round(policy, seen, PLAIN, builder, random, loop.definitions)
            if start is None or attempt or attempts == 1:
                with builder.budget.reserving(builder.budget.left):  # so it explores nothing
                    policy, _ = learner.improve(round_)
            if not policy.is_finite:
                break
            after = selection.rebuild_under(builder, policy, built, baseline)
            if any(build.link_error for build in after):
                break
            if not loop.plan.validates:  # nothing is learned from the projects that select
                learner.observe(dataclasses.replace(round_, builds=built), after)
                seen = after
            built = after
            evaluation = selection.compare(builder, baseline, built)
            score = selection.selection_score(evaluation, builder.objective)
            best = max(best, (score, policy, evaluation), key=lambda entry: entry[0])
        builder.stage = None
    _, policy, evaluation = best
    provenance = {**loop.delivered().provenance, "features": "llvm", "gains": None}
    return dataclasses.replace(policy, provenance=provenance), evaluation
