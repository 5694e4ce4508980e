"""Fits a policy for clang's release mode from what an extended run has measured."""

from __future__ import annotations

import dataclasses
import math

import msgspec
import numpy as np

from compiler_opt import progress
from compiler_opt.features.spec import Source
from compiler_opt.learn.learners.protocol import Round
from compiler_opt.learn.run import repair, selection
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.learn.run.phases import lto_kinds, with_phases
from compiler_opt.learn.run.state import RunState
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.policy.storage import SHIPPED, is_policy, load_policy, save_policy
from compiler_opt.policy.widen import widen
from compiler_opt.rollout.linking import build_cost
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.compile import PLAIN
from compiler_opt.toolchain.decisions import PHASES


def release_stage(run: RunState, attempts: int, from_shipped: bool) -> Evaluation:
    """Leaves the policy in RUN/policy-llvm, unless an earlier call did, and gives its saving."""
    record, path = run.folder / "state" / "release.npz", run.folder / "policy-llvm"
    stage = Checkpoint.load(record) if record.exists() else Checkpoint()
    budget = run.builder.budget
    if "policy" in stage.facts:
        repair.restore_policy(stage.get_policy("policy"), path)
    elif not (stage.facts and is_policy(path)):  # release 0.1 kept no copy of the policy
        earlier = run.recipe.earlier
        start = earlier.release_policy if earlier else None
        is_kept = start is not None and not run.tally.iteration  # nothing new was learned
        start = start or (load_policy(SHIPPED["llvm"]) if from_shipped else None)
        attempts = min(attempts, budget.left // build_cost(run.plan.judged))
        if start and is_kept:
            policy, evaluation = start, _measured_again(run, start)
        else:
            policy, evaluation = fit_release_policy(run, attempts, start)
        save_policy(policy, path)
        stage = Checkpoint({"evaluation": dataclasses.asdict(evaluation)})
        stage.put_builder(run.builder)
        stage.put_policy("policy", policy)
        stage.save(record)
    budget.spent = max(budget.spent, stage.facts["compiles"])
    return msgspec.convert(stage.facts["evaluation"], Evaluation)


def _measured_again(run: RunState, policy: Policy) -> Evaluation:
    budget = run.builder.budget
    in_time = budget.clock.left > budget.pace * build_cost(run.plan.judged)
    if not in_time or "full" in lto_kinds(run.plan.judged):
        return Evaluation(())
    with budget.uncounted():
        return selection.compare(run.builder, run.baseline, run.judged_under(policy))


def fit_release_policy(
    run: RunState, attempts: int, start: Policy | None
) -> tuple[Policy, Evaluation]:
    """The best of `attempts` policies with LLVM's features alone, and its measured saving.

    Each attempt costs one build and explores nothing: it learns from the run's measurements, and
    from what the attempt before it changed. Of several attempts, `start` itself is the first.
    Without one the fit begins as a copy of the run's decisions, which is the poorer start: LLVM's
    features cannot tell apart the calls that the census does.
    """
    from compiler_opt.learn.learners.counterfactual import CounterfactualLearner  # TensorFlow

    builder, baseline = run.builder, run.baseline
    random = np.random.default_rng([run.plan.seed, 0, 4])
    features = [feature for feature in run.best.features if feature.source is Source.LLVM]
    vocabulary = run.best.vocabulary
    if start is None:
        policy = new_policy(features, vocabulary, run.plan.seed, NetworkSettings().hidden)
    else:
        policy = widen(start, features, vocabulary)
    # Release mode decides wherever it is switched on, and adds nothing to a link.
    policy = dataclasses.replace(policy, phases=dict.fromkeys(PHASES, "network"), link_round=False)
    if any(module.lto for project in run.plan.training for module in project.modules):
        policy = with_phases(policy, run.plan.training, link_round=False)
    learner = CounterfactualLearner(policy)
    learner.adopt_measurements(run.policy.features, run.learned)
    if start is None:
        policy = learner.clone(policy, run.builds, random)

    best = (-math.inf, policy, Evaluation(()))
    seen, built = run.builds, baseline
    with progress.stage(
        "fitting for release mode", attempts * build_cost(run.plan.judged)
    ) as stage:
        builder.stage = stage
        for attempt in range(attempts):
            round_ = Round(policy, seen, PLAIN, builder, random, run.definitions)
            if start is None or attempt or attempts == 1:
                with builder.budget.reserving(builder.budget.left):  # so it explores nothing
                    policy, _ = learner.improve(round_)
            if not policy.is_finite:
                break
            after = selection.rebuild_under(builder, policy, built, baseline)
            if any(build.link_error for build in after):
                break
            if not run.plan.validates:  # nothing is learned from the projects that select
                learner.observe(dataclasses.replace(round_, builds=built), after)
                seen = after
            built = after
            evaluation = selection.compare(builder, baseline, built)
            score = selection.selection_score(evaluation, builder.objective)
            best = max(best, (score, policy, evaluation), key=lambda entry: entry[0])
        builder.stage = None
    _, policy, evaluation = best
    provenance = {**run.delivered().provenance, "features": "llvm", "gains": None}
    return dataclasses.replace(policy, provenance=provenance), evaluation
