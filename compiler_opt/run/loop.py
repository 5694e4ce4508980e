"""The one loop: begin or resume, give the stages their turns, and keep the best candidate."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from collections.abc import Sequence

import msgspec
import numpy as np

from compiler_opt import progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import load_policy
from compiler_opt.report.result import Point, Stop, TrainResult, save_result
from compiler_opt.rollout import snapshot
from compiler_opt.rollout.budget import Budget, Clock
from compiler_opt.rollout.build import logs_of
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.cache import Cache
from compiler_opt.rollout.jobs import Pool
from compiler_opt.rollout.linking import count_modules
from compiler_opt.rollout.objective import OBJECTIVES
from compiler_opt.rollout.savings import Evaluation, Gains
from compiler_opt.run import phases, schedule, sizes
from compiler_opt.run.best import (
    Candidate,
    Judged,
    gains_of,
    is_plain,
    is_worth_delivering,
    judge,
    plain,
)
from compiler_opt.run.metrics import write_metrics
from compiler_opt.run.repair import repaired
from compiler_opt.run.setup import Setup, kept_for_release
from compiler_opt.run.stages.drop_phase import DropPhase
from compiler_opt.run.stages.passes import ChoosePasses
from compiler_opt.run.stages.stage import Context, Stage
from compiler_opt.run.stages.start import Start, heuristic, with_rules
from compiler_opt.run.stages.train import Diverged, Train
from compiler_opt.run.stages.tune import Tune
from compiler_opt.run.state import State, Tally, bodies_of
from compiler_opt.run.store import Store
from compiler_opt.toolchain.llvm import find_llvm

_MOSTLY_UNCHANGED = 0.7  # of the functions; below it, an old policy has to beat a fresh start
_STARTS = ("round", "start", "corrected")  # the candidates whose repair is not counted
_OVERHEAD = 1.4  # of a whole run's time for a compile, over the first build's
# What `--minutes` keeps for the last steps, beside the time for the proof's build.
_CLOSING_SECONDS = 5.0  # the plugin and the report
_EXPORT_SECONDS = 25.0


def stages_of(setup: Setup) -> list[type[Stage]]:
    """The stages of this command, in the order of their first turns."""
    command = setup.options.command
    wanted: dict[type[Stage], bool] = {
        ChoosePasses: setup.chooses_passes,
        Train: setup.options.trains,
        DropPhase: command != "tune" and phases.has_two_phases(setup.plan.judged),
        Tune: command != "adapt" and setup.tunes,
    }
    return [stage for stage, is_wanted in wanted.items() if is_wanted]


class Loop:
    """Making one builds the baseline and the first candidates, or takes up the last checkpoint."""

    def __init__(self, setup: Setup, store: Store, pool: Pool, clock: Clock) -> None:
        options, plan, tally = setup.options, setup.plan, store.state.tally
        found = _committed(store, setup)
        store.begin(setup.inputs)
        modules = count_modules([*plan.training, *plan.validation])
        budget = Budget(setup.compiles, clock)
        objective, cache = OBJECTIVES[options.objective], Cache(store.cache_folder, pool.llvm)
        builder = Builder(pool, modules, objective, budget, options.icf, cache)
        self.setup, self.store, self.builder = setup, store, builder
        self.best: Judged
        resumes, build = tally.inputs == setup.inputs, setup.build_cost
        self._had_finished = resumes and tally.proof is not None
        if pace := tally.timed[0] / max(tally.timed[1], 1):
            # For new inputs it counts as one build, so that their own pace soon outweighs it.
            budget.timed = tally.timed if resumes else (pace * build, build)
        timing = contextlib.nullcontext() if pace else budget.timing()
        with progress.stage("building plainly", build) as builder.stage, timing:
            baseline = builder.build(plan.judged, heuristic(setup, builder))
        self.context = Context(setup, store, baseline)
        store.keep("baseline", builder, baseline, heuristic(setup, builder))
        # This bar has no total, as each start decides whether the next is worth a build.
        with progress.stage("measuring the starts") as builder.stage:
            self._resume(found) if resumes else self._begin(found)
        builder.stage = None
        snapshot.save_snapshot(store.folder / snapshot.BASELINE, baseline, None)
        self._save(is_new_best=True)

    def run(self) -> None:
        """Takes steps until the schedule ends."""
        setup, builder, budget = self.setup, self.builder, self.builder.budget
        tally, patience = self.store.state.tally, TrainingSettings().patience
        stages = {stage.name: stage(self.context) for stage in stages_of(setup)}
        tally.standings = dict.fromkeys(stages, schedule.Standing()) | tally.standings
        bar = progress.stage("improving", budget.total, budget.spent, within=budget.clock.left)
        with bar as builder.stage:
            while tally.stopped == "running":
                before, claims = self.best, {n: s.claim(self.best) for n, s in stages.items()}
                with budget.timing(), budget.reserving(self._review()):
                    if name := schedule.next_stage(claims, tally.standings, budget.left, patience):
                        saving = before.evaluation.total.percent(builder.objective.name)
                        builder.stage.note(f"{stages[name].doing}, best saving {saving:.2f}%")
                        self._step(stages[name], list(stages.values()))
                    else:
                        rest = schedule.unfinished(claims, tally.standings, patience)
                        tally.stopped = self._reason(any(not claims[n].once for n in rest))
                self._save(is_new_best=self.best is not before)
        builder.stage = None

    def reject(self) -> None:
        """Forgets the best policy, which failed its proof. The one before it is the best again."""
        policies = self.store.state.policies
        name, rejected = policies.popitem()
        if not policies:
            policies[name] = plain(rejected)
        self._restore_best()
        self._save(is_new_best=True)

    def record(self, proven: Policy) -> None:
        """Writes the policy whose proof is in the tally."""
        self.store.write_policy(proven)
        self.finish()

    def finish(self) -> TrainResult:
        """Writes the checkpoint and the result of a run that has delivered."""
        self._save()
        proof = self.store.state.tally.proof
        assert proof
        return self._write_result(proof[1], load_policy(self.store.folder / "policy"))

    def _review(self) -> int:
        """Keeps time for the steps after the loop, and gives the compiles to keep for them."""
        options, budget = self.setup.options, self.builder.budget
        closing = options.is_whole * _CLOSING_SECONDS + options.release * _EXPORT_SECONDS
        proving = self.setup.build_cost * (2 if options.launcher_for else 1)
        budget.clock.kept = closing + budget.pace * proving
        budget.review()
        if self.store.state.memory("release").policy:  # an earlier run has fitted one
            return 0
        return kept_for_release(options, self.setup.plan.judged, budget.reach)

    def _save(self, is_new_best: bool = False) -> None:
        """Writes the checkpoint, and then what users see, which can be made again from it."""
        store, budget, best = self.store, self.builder.budget, self.best
        tally = store.state.tally
        tally.compiles, tally.timed = budget.spent, budget.timed
        if not self._had_finished:
            tally.seconds = budget.clock.seconds
        if is_new_best:
            store.keep("best", self.builder, best.builds, best.policy)
        store.save()
        if is_new_best:
            snapshot.save_snapshot(store.folder / snapshot.BEST, best.builds, best.policy)
        if tally.proof:  # only another proof replaces what was delivered
            return
        policy, evaluation, baseline = best.policy, best.evaluation, self.context.baseline
        if not is_worth_delivering(evaluation, self.setup.options):
            policy, evaluation = plain(policy), self.builder.compare(baseline, baseline)
        if is_new_best:
            store.write_policy(policy)
        self._write_result(evaluation, policy)

    def _write_result(self, evaluation: Evaluation, policy: Policy) -> TrainResult:
        setup, options, tally = self.setup, self.setup.options, self.store.state.tally
        versions, modules = dict(setup.versions), setup.plan.judged_out_of
        if options.launcher_for:
            versions["measured with"] = find_llvm(options.launcher_for).version
            modules = count_modules(setup.plan.training)
        gains = gains_of(policy, evaluation.total.saved)
        result = TrainResult(
            algorithm=options.algorithm if options.trains else options.command,
            features=setup.feature_set,
            objective=options.objective,
            stopped=tally.stopped,
            compiles=tally.compiles,
            seconds=tally.seconds,
            beats_heuristic=evaluation.total.percent(options.objective) > 0,
            evaluation=dataclasses.replace(evaluation, gains=gains),
            corpus_modules=modules,
            curve=tuple(tally.curve),
            settings=setup.settings,
            versions=versions,
            sizes=sizes.table(options, evaluation),
        )
        save_result(result, self.store.folder)
        return result

    def _step(self, stage: Stage, stages: Sequence[Stage]) -> None:
        store, budget, build = self.store, self.builder.budget, self.setup.build_cost
        tally, before, spent = store.state.tally, self.best, budget.spent
        try:
            judged = self._consider(stage.step(before, self.builder), stage.name, stage.credit)
        except Diverged:
            tally.stopped = "non-finite loss"
            return
        compiles, gain = budget.spent - spent, self.best.score - before.score
        starved = not compiles and budget.left < 2 * build
        standing = tally.standings[stage.name]
        tally.standings[stage.name] = standing.after(gain, compiles, build, starved)
        for other in stages if gain else ():
            if other is not stage:  # it gets one more try, from the new best
                other.memory.policy, standing = None, tally.standings[other.name]
                idle = min(standing.idle, TrainingSettings().patience - 1)
                tally.standings[other.name] = dataclasses.replace(standing, idle=idle)
        if stage.metrics:
            row = {"compiles": budget.spent, "time": time.time(), **stage.metrics}
            row["bytes/policy"] = self.best.evaluation.total.saved - before.evaluation.total.saved
            tally.metrics.append(row | (_savings(judged.evaluation) if judged else {}))
            write_metrics(store.folder, tally.metrics)

    def _consider(
        self, candidate: Candidate | None, name: str, credit: str = "start", insist: bool = False
    ) -> Judged | None:
        """Makes `candidate` the best if it scores higher; with `insist`, unless it cannot ship."""
        if candidate is None:
            return None
        budget, rival = self.builder.budget, -math.inf if insist else self.best.score
        # A start must be made safe even where the budget, as in `adapt`, has nothing to spare.
        with budget.uncounted() if name in _STARTS else contextlib.nullcontext():
            judged = self._judged(candidate, rival)
        for error in judged.evaluation.faults[:1]:
            progress.say(f"rejecting a policy: {error}")
        total, was = judged.evaluation.total, self.best.evaluation.total
        is_best = judged.score > self.best.score or (insist and not judged.evaluation.faults)
        if is_best:
            gains = msgspec.to_builtins(gains_of(self.best.policy, was.saved))
            gains[credit] += total.saved - was.saved
            self._take(judged, name, Gains(**gains))
        savings = total.linked_percent, total.object_percent
        point = Point(budget.spent, *savings, is_best and judged.score > 0, budget.clock.seconds)
        self.store.state.tally.curve.append(point)
        return judged

    def _take(self, judged: Judged, name: str, gains: Gains) -> None:
        setup, policies = self.setup, self.store.state.policies
        provenance = {"gains": msgspec.to_builtins(gains), **setup.settings, **setup.versions}
        if tuned := sum(map(len, judged.policy.overrides.values())):
            provenance["tuned_decisions"] = tuned
        overrides = judged.policy.overrides if tuned else {}
        policy = dataclasses.replace(judged.policy, overrides=overrides, provenance=provenance)
        self.best = dataclasses.replace(judged, policy=policy)
        policies.pop(name, None)
        policies[name] = policy

    def _judged(self, candidate: Candidate, rival: float = 0) -> Judged:
        """If it breaks a safety rule, it is repaired, as long as it may score above `rival`."""
        if isinstance(candidate, Judged):
            return candidate
        builder, baseline = self.builder, self.context.baseline
        return repaired(builder, baseline, judge(builder, baseline, candidate), rival)

    def _reason(self, could_go_on: bool) -> Stop:
        budget = self.builder.budget
        if self.setup.options.command == "adapt":
            return "adapted"
        if not could_go_on:
            return "plateau"
        return "minutes" if budget.reach < budget.total else "compiles"

    def _restore_best(self) -> None:
        """Measures the stored best again, which the cache answers unless something has changed."""
        policies = self.store.state.policies
        with self.builder.budget.uncounted():
            while True:
                name, policy = policies.popitem()
                policy = with_rules(policy, self.context)
                judged = self._judged(self.context.built(policy, self.builder))
                if not judged.evaluation.faults or is_plain(policy):
                    break
                # Only an upgrade, of this package or of a tool, brings a new objection.
                progress.say(f"rejecting a policy: {judged.evaluation.faults[0]}")
                if not policies:
                    policies[name] = plain(policy)
        self._take(judged, name, gains_of(judged.policy, judged.evaluation.total.saved))

    def _resume(self, found: Policy | None) -> None:
        """Takes up the checkpoint. `found` takes over if it is better than the run's own best."""
        state, budget = self.store.state, self.builder.budget
        budget.spent, budget.clock.earlier = state.tally.compiles, state.tally.seconds
        if state.tally.stopped == "running":
            progress.say(f"resuming {self.store.folder} after {budget.spent} compiles")
        self._restore_best()
        with budget.uncounted():
            judged = found and self._judged(Start(self.context, self.builder).carried(found))
        if judged and judged.score > self.best.score:
            self._take(judged, "found", Gains(start=judged.evaluation.total.saved))
            state.memory("train").policy = None

    def _begin(self, found: Policy | None) -> None:
        """Measures the starts. `found`, and the best of an earlier run here, are among them."""
        setup, store, builder, budget = self.setup, self.store, self.builder, self.builder.budget
        earlier, bodies = store.state, bodies_of(logs_of(self.context.baseline))
        was_run = earlier.tally.inputs.get("command") == "run"
        unchanged = was_run * (float(np.isin(bodies, earlier.bodies).mean()) if len(bodies) else 1)
        store.state = state = State(Tally(setup.inputs, cached=earlier.tally.cached), bodies=bodies)
        state.tally.cached.pop("train", None)

        start = Start(self.context, builder)
        self._take(self._judged(start.heuristic()), "plain", Gains())
        with budget.uncounted():
            olds = [start.carried(p) for p in (earlier.best, found) if p and not is_plain(p)]
            old = max(map(self._judged, olds), key=lambda judged: judged.score, default=None)
        if not (old and old.score > 0 and unchanged >= _MOSTLY_UNCHANGED):
            self._consider(start.link_round(), "round", "link_round")
            self._consider(start.given(), "start", insist=not setup.starts_from_shipped)
            if setup.starts_from_shipped and setup.tunes and not self.best.policy.follows_heuristic:
                self._consider(start.corrected(self.best), "corrected")
        if old and old.score > self.best.score:
            if was_run:
                self._go_on_from(earlier, old, unchanged)
            self._consider(old, "earlier")
            with budget.reserving(self._review()):
                self._consider(start.recounted(self.best), "recounted")
        self._review()
        write_metrics(store.folder, state.tally.metrics)
        seconds = budget.clock.seconds + _OVERHEAD * budget.pace * (budget.total - budget.spent)
        minutes = math.ceil((seconds + budget.clock.kept) / 60)
        if setup.options.command != "adapt" and 1 < minutes < (budget.clock.minutes or math.inf):
            progress.say(f"At this pace the whole run takes about {minutes} minutes.")

    def _go_on_from(self, earlier: State, old: Judged, unchanged: float) -> None:
        """Takes over what the stages of `earlier` have measured, and its share of the budget.

        If nine functions in ten are unchanged, nine tenths of that run's compiles count as spent.
        """
        budget, state, tally = self.builder.budget, self.store.state, earlier.tally
        spent = tally.inputs["compiles"] if tally.stopped == "plateau" else tally.compiles
        budget.spent = min(max(round(unchanged * spent), budget.spent), budget.total)
        state.memories = earlier.memories
        state.memory("train").policy = None
        for name, standing in tally.standings.items():
            state.tally.standings[name] = dataclasses.replace(standing, idle=0, starved=False)
        saving = old.evaluation.total.percent(self.builder.objective.name)
        progress.say(
            f"{unchanged:.1%} of the functions are as they were, and the old policy saves "
            f"{saving:.2f}%. {budget.left:,} of {budget.total:,} compiles are left to spend."
        )


def _committed(store: Store, setup: Setup) -> Policy | None:
    """The policy that a team has put in the folder, as a fresh clone has it."""
    found = store.found_policy() if setup.options.is_whole else None
    if not (found and setup.feature_set == "llvm" and found.needs_plugin):
        return found
    if store.state.policies or setup.options.force or is_plain(found):
        return None
    raise CompilerOptError(
        f"the policy in {store.folder} needs the plugin, and this run would replace it with one "
        "that keeps to LLVM's own features",
        "give another --out, or add --force",
    )


def _savings(evaluation: Evaluation) -> dict[str, float]:
    total = evaluation.total
    figures = {"saving/linked": total.linked_percent, "saving/object": total.object_percent}
    return figures | {f"project/{p.name}": p.linked_percent for p in evaluation.projects}
