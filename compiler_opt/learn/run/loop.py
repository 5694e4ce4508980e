"""The training loop that all learners share: improve, build, judge, save."""

from __future__ import annotations

import dataclasses
import math
import time

import numpy as np

from compiler_opt import progress
from compiler_opt.learn.learners.protocol import Round
from compiler_opt.learn.run import opening, phases
from compiler_opt.learn.run.division import FEWEST_TUNING_BUILDS, MOST_TUNING_BUILDS
from compiler_opt.learn.run.result import Stop, TrainResult, exhausted
from compiler_opt.learn.run.state import RunState
from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.linking import build_cost

_LEAST_EXPLORATION = 0.3  # of a build; with less left, another iteration is not worth its links
_PATIENCE_WITH_BUILDS_TO_SPARE = 3  # times the usual
_BUILDS_PER_PATIENCE = 6  # an iteration takes two, so a third of training may go by without gain
_FEWEST_BUILDS_TO_COMPARE = 16  # in a smaller budget, an iteration that fails costs too much
_MOST_SETTLING = 0.2  # of the budget, for trying a phase of ThinLTO without the policy


def train_to_end(run: RunState) -> TrainResult:
    """Begins the run, or goes on from its last checkpoint."""
    builder, budget = run.builder, run.builder.budget
    if resumed := run.resume():
        opening.retry_set_aside(run)
    name = "training" if run.recipe.learns else "adapting"
    total = run.recipe.share(budget.total)
    with progress.stage(name, total, budget.spent, within=budget.clock.left) as builder.stage:
        if not resumed:
            opening.begin(run)
            if run.recipe.learns:
                run.save()
        while run.tally.stopped == "running":
            saving = run.evaluation().total.percent(builder.objective.name)
            builder.stage.note(f"best saving {saving:.2f}%")
            budget.review()
            with budget.timing(), budget.reserving(_after_training(run)):
                run.tally.stopped = _reason_to_stop(run) or _iterate(run)
                if run.tally.stopped != "running":
                    if run.tally.unjudged:
                        with budget.whatever_the_time():
                            run.judge()
                    _settle_phases(run)
            run.save()
    builder.stage = None
    return run.result()


def _iterate(run: RunState) -> Stop:
    tally, builder, plan = run.tally, run.builder, run.plan
    decider = dataclasses.replace(run.policy, follows_heuristic=tally.follows_heuristic)
    advisor = advisor_for(builder.llvm, decider, log_also=decider.features)
    if plan.batch_size and tally.iteration:
        run.builds = builder.build(plan.batch(tally.iteration), advisor)
    random = np.random.default_rng([plan.seed, tally.iteration, 2])
    round_ = Round(run.policy, run.builds, advisor, builder, random, run.definitions)

    with builder.budget.reserving(_measuring_cost(run) + _settling_cost(run)):
        policy, figures = run.learner.improve(round_)
    if not (policy.is_finite and math.isfinite(figures.get("loss", 0))):
        return "non-finite loss"
    policy = dataclasses.replace(policy, follows_heuristic=False)
    if run.recipe.feature_set == "extended":
        policy = dataclasses.replace(policy, growth_limit=TrainingSettings().ir_growth_limit)
    earlier = run.policy, run.builds, tally.follows_heuristic
    run.policy, tally.follows_heuristic = policy, False
    tally.iteration += 1
    tally.unjudged += 1

    if not plan.batch_size:
        if run.rebuild():
            run.learner.observe(round_, run.builds)
        else:
            run.policy, run.builds, tally.follows_heuristic = earlier
            tally.unjudged, tally.stale = tally.unjudged - 1, tally.stale + 1
    if tally.unjudged >= plan.judge_every:
        before = run.evaluation().total.saved
        figures |= run.judge()
        figures["bytes/policy"] = run.evaluation().total.saved - before
    row = {"compiles": builder.budget.spent, "time": time.time(), "iteration": tally.iteration}
    tally.history.append(row | figures)
    return "running"


def _reason_to_stop(run: RunState) -> Stop | None:
    tally, budget = run.tally, run.builder.budget
    if not run.recipe.learns:
        return "adapted"
    batch = build_cost(run.plan.batch(tally.iteration))
    needed: float = _measuring_cost(run) + _settling_cost(run)
    if tally.iteration or run.recipe.earlier:
        needed += _LEAST_EXPLORATION * batch + (batch if run.plan.batch_size else 0)
    if needed > budget.left:
        return exhausted(budget)
    return "plateau" if tally.stale >= _patience(run) or _tuning_gains_more(run) else None


def _tuning_gains_more(run: RunState) -> bool:
    """Whether to hand a policy that began as the shipped one over to tuning.

    An iteration's flips show what keeping the good ones by name would have saved. Training goes on
    only while the policy that it fits to them saves more than that, or while the budget holds more
    than tuning can use.
    """
    tally, budget, build = run.tally, run.builder.budget, build_cost(run.plan.training)
    began_well = run.recipe.start_is_optional and tally.saved_by_start > tally.saved_by_round
    builds_left = (budget.reach - budget.spent) / build
    can_tune = FEWEST_TUNING_BUILDS + 1 <= builds_left <= MOST_TUNING_BUILDS
    if not (run.recipe.tunes and began_well and can_tune):
        return False
    if not tally.history:
        return budget.reach < _FEWEST_BUILDS_TO_COMPARE * build
    return tally.history[-1].get("bytes/policy", 0) < tally.history[-1].get("bytes/flips", 0)


def _after_training(run: RunState) -> int:
    """The compiles that are kept for the later stages of `run`."""
    reach = run.builder.budget.reach
    return reach - run.recipe.share(reach)


def _patience(run: RunState) -> int:
    """Checkpoints without a new best before training stops.

    It stops sooner if tuning waits, and later if tuning could not use the rest of the budget.
    """
    patience, build = TrainingSettings().patience, build_cost(run.plan.training)
    if not run.plan.judges_its_batch or _after_training(run) < FEWEST_TUNING_BUILDS * build:
        return patience
    budget = run.builder.budget
    if budget.reach - budget.spent > MOST_TUNING_BUILDS * build:
        return _PATIENCE_WITH_BUILDS_TO_SPARE * patience
    training = run.recipe.share(budget.reach)
    return min(patience, max(training // (_BUILDS_PER_PATIENCE * build), 2))


def _measuring_cost(run: RunState) -> int:
    """The compiles that measuring the next policy takes."""
    plan = run.plan
    rebuilds_both = plan.validates and not plan.batch_size
    return build_cost(plan.judged) + rebuilds_both * build_cost(plan.training)


def _settling_cost(run: RunState) -> int:
    """The compiles kept for `_settle_phases`, unless the budget is too small to spare them."""
    cost = build_cost(run.plan.judged) * phases.has_two_phases(run.plan.judged)
    return cost if cost <= _MOST_SETTLING * run.recipe.share(run.builder.budget.reach) else 0


def _settle_phases(run: RunState) -> None:
    """Leaves a phase of ThinLTO to the heuristic if the best policy does not help in it."""
    judged = run.plan.judged
    for phase in ("thin-link", "thin-pre-link") if phases.has_two_phases(judged) else ():
        if run.builder.budget.left < build_cost(judged) or run.best.mode(phase) != "network":
            continue
        candidate = phases.without_phase(run.best, phase)
        if phase == "thin-link" and run.tally.best_evaluation:
            builds = run.relinked(run.delivered_builds(), candidate)
        else:
            builds = run.judged_under(candidate)
        if run.consider(candidate, builds)["saving/linked"] > 0:
            return  # the policy saves bytes in the compiles alone, so that phase stays
