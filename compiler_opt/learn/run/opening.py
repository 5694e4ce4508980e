"""The first builds of a run: the heuristic's, and those of the policies that it may start from."""

from __future__ import annotations

import dataclasses
import math

from compiler_opt import progress
from compiler_opt.attribution.census import with_census
from compiler_opt.learn.learners.search import apply_sure_flips, with_sources
from compiler_opt.learn.run import phases, repair, start
from compiler_opt.learn.run.checkpoint import digest_policy
from compiler_opt.learn.run.earlier import EarlierRun
from compiler_opt.learn.run.state import RunState
from compiler_opt.policy.census import Census
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.build import logs_of
from compiler_opt.rollout.linking import build_cost

_OPENING_BUILDS = 2  # the heuristic's, and the starting policy's
_MOSTLY_UNCHANGED = 0.7  # of the functions; below it, the old policy has to beat a fresh start
_OVERHEAD = 1.4  # of a whole run's time for a compile, over the first build's


def begin(run: RunState) -> None:
    """Traces the heuristic, and makes the first policy."""
    if run.recipe.earlier:
        _go_on_from(run, run.recipe.earlier)
        return
    with run.builder.budget.timing():
        census = _trace_heuristic(run)
    _announce_time(run)
    _start_afresh(run, census)


def _trace_heuristic(run: RunState) -> Census:
    builder, plan = run.builder, run.plan
    run.baseline = builder.build(plan.judged, run.heuristic())
    run.builds = builder.build(plan.batch(0), run.heuristic()) if plan.validates else run.baseline
    census = start.choose_census(run.recipe.features, plan, builder, run.baseline, run.definitions)
    if census.programs:
        run.baseline = run.builds = [with_census(build, census) for build in run.baseline]
    repair.save_baseline(run.folder, builder, run.baseline)
    return census


def _announce_time(run: RunState) -> None:
    budget = run.builder.budget
    seconds = budget.clock.seconds + _OVERHEAD * budget.pace * (budget.total - budget.spent)
    minutes = math.ceil((seconds + budget.clock.kept) / 60)
    if run.recipe.learns and 1 < minutes < (budget.clock.minutes or math.inf):
        progress.say(f"At this pace the whole run takes about {minutes} minutes.")


def _first_policy(run: RunState, origin: Policy | None, census: Census) -> Policy:
    recipe, plan = run.recipe, run.plan
    policy = start.first_policy(recipe.features, run.builds, recipe.vocabulary, origin, plan.seed)
    policy = phases.with_phases(policy, plan.training, recipe.link_round)
    policy = policy if recipe.steers_links else phases.in_compiles_only(policy)
    return dataclasses.replace(
        policy, census=census, max_frame_growth=recipe.max_frame_growth, cold_only=recipe.cold_only
    )


def _start_afresh(run: RunState, census: Census) -> None:
    recipe, tally, origin = run.recipe, run.tally, run.recipe.start
    tally.follows_heuristic = True
    run.policy = first = _first_policy(run, origin, census)
    if recipe.link_round and any(log.phase == "full-link" for log in logs_of(run.builds)):
        # The round that the plugin adds to a full LTO link is measured under the heuristic.
        round_alone = dataclasses.replace(first, follows_heuristic=True)
        run.consider(round_alone, run.relinked(run.baseline, round_alone))
        tally.saved_by_round = tally.saved_by_start = run.evaluation().total.saved
    if tally.best_merit is None:
        run.best = first
    traced = run.builds
    if origin and run.rebuild():
        saving = run.judge()[f"saving/{run.builder.objective.name}"]
        tally.saved_by_start = run.evaluation().total.saved
        if saving > 0 or not recipe.start_is_optional:
            tally.follows_heuristic = False
            if recipe.tunes and recipe.start_is_optional:
                _apply_sure_flips(run)
            return
    run.builds = traced
    if recipe.learns:
        run.policy = _first_policy(run, None, census)
        run.policy = run.learner.imitate(run.policy, run.builds, run.plan.seed)
        if origin is None and tally.best_merit is None:
            run.best = run.policy


def _apply_sure_flips(run: RunState) -> None:
    """Corrects, by name, the decisions that the link shows to be wrong."""
    policy, builds = apply_sure_flips(run.builder, with_sources(run.policy, run.builds), run.builds)
    if any(policy.overrides.values()):
        run.policy, run.builds = policy, builds
        run.judge()
        run.tally.saved_by_start = run.evaluation().total.saved


def _go_on_from(run: RunState, earlier: EarlierRun) -> None:
    """Measures the earlier run's policy on the new inputs. Only changed modules are compiled.

    If nine functions in ten are unchanged, nine tenths of the earlier run's compiles count as
    spent. The rest of the budget is free for the new code.
    """
    builder, budget, tally = run.builder, run.builder.budget, run.tally
    projects, build = [*run.plan.training, *run.plan.validation], build_cost(run.plan.judged)
    by_heuristic, by_policy = earlier.results(builder.llvm, projects, run.recipe.features)
    rules = getattr(run.heuristic(), "rules", "")
    if earlier.pace:  # as one build, so that this run's own pace soon outweighs it
        budget.timed = (earlier.pace * build, build)
    with budget.uncounted():
        with builder.recalling({m: c for m, c in by_heuristic.items() if c.rules == rules}):
            census = _trace_heuristic(run)
        unchanged = earlier.unchanged_share(run.baseline)
        traced, saving = run.builds, 0.0
        if old := earlier.policy:
            run.policy = run.best = _carried_over(run, old)
            with builder.recalling(by_policy):
                saving = run.judge()[f"saving/{builder.objective.name}"] if run.rebuild() else 0
        carried = (run.policy, run.builds) if saving > 0 else None
        if carried is None or unchanged < _MOSTLY_UNCHANGED:
            run.builds = traced
            _start_afresh(run, census)
    credit = 0 if old and not carried else round(unchanged * earlier.spent(run.recipe.tunes))
    budget.spent = min(max(credit, _OPENING_BUILDS * build), budget.total)
    for point in tally.curve:
        point["compiles"] = budget.spent
    if old and carried and run.best is carried[0]:
        (run.policy, run.builds), tally.follows_heuristic = carried, False
        run.start_learner_from(earlier.learned if run.policy.features == old.features else {})
        _try_census(run, census)
    tally.stale, tally.saved_by_start = 0, run.evaluation().total.saved
    if old:
        saves = f"saves {saving:.2f}%" if carried else "no longer helps"
        progress.say(
            f"{unchanged:.1%} of the functions are as they were, and the old policy {saves}. "
            f"{budget.total - budget.spent:,} of {budget.total:,} compiles are left to spend."
        )


def _carried_over(run: RunState, old: Policy) -> Policy:
    """`old` with the features that the new inputs add, deciding exactly as before."""
    widened = _first_policy(run, old, old.census)
    return dataclasses.replace(
        widened,
        overrides=old.overrides,
        phases=old.phases or widened.phases,
        follows_heuristic=old.follows_heuristic,
    )


def _try_census(run: RunState, census: Census) -> None:
    """Gives the policy the census of the new code, if the budget allows and it helps."""
    run.builder.budget.review()
    affordable = run.builder.budget.left >= build_cost(run.plan.judged)
    recounted = dataclasses.replace(run.policy, census=census)
    differs = census.programs and digest_policy(recounted) != digest_policy(run.policy)
    if not (affordable and differs and run.plan.judges_its_batch):
        return
    builds = run.judged_under(recounted)
    run.consider(recounted, builds)
    if run.best is recounted:
        run.policy, run.builds = recounted, builds


def retry_set_aside(run: RunState) -> None:
    """If a module that was set aside now compiles, measures the best policy again with it."""
    builder, plan, tally, heuristic = run.builder, run.plan, run.tally, run.heuristic()
    if not repair.retry_set_aside(builder, [*plan.judged, *plan.training], heuristic):
        return
    with builder.budget.uncounted():
        run.baseline = builder.build(plan.judged, heuristic)
        if run.policy.census.programs:
            run.baseline = [with_census(build, run.policy.census) for build in run.baseline]
        if not plan.batch_size:
            own = plan.judges_its_batch
            run.builds = run.baseline if own else builder.build(plan.training, heuristic)
            tally.follows_heuristic = tally.follows_heuristic or not run.rebuild()
        builds = run.judged_under(run.best)
    repair.save_baseline(run.folder, builder, run.baseline)
    tally.best_merit = tally.best_evaluation = None
    run.consider(run.best, builds)
    # In `run`, later stages may already have spent what training left.
    total = builder.budget.total
    if tally.stopped == "plateau" and run.recipe.share(total) == total:
        tally.stopped = "running"
    run.save()
