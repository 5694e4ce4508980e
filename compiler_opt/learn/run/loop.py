"""The training loop that all learners share: improve, build, judge, save."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from compiler_opt import progress
from compiler_opt.attribution.census import count_definitions, with_census
from compiler_opt.features.quantiles import Vocabulary
from compiler_opt.features.spec import Feature, FeatureSet
from compiler_opt.learn.learners.protocol import Learner, Round
from compiler_opt.learn.learners.registry import ALGORITHMS
from compiler_opt.learn.run import phases, repair, selection, start
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.learn.run.division import FEWEST_TUNING_BUILDS
from compiler_opt.learn.run.metrics import write_metrics
from compiler_opt.learn.run.result import Point, Stop, TrainResult, save_result
from compiler_opt.learn.run.schedule import Plan, count_modules
from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import save_policy
from compiler_opt.policy.widen import reading_census
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build, logs_of
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.linking import build_cost
from compiler_opt.rollout.savings import Evaluation, Gains
from compiler_opt.rollout.snapshot import save_snapshot

_LEAST_EXPLORATION = 0.3  # of a build; with less left, another iteration is not worth its links
_BUILDS_PER_PATIENCE = 6  # an iteration takes two, so a third of training may go by without gain
_MOST_SETTLING = 0.2  # of the budget, for trying a phase of ThinLTO without the policy


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a run's result."""

    plan: Plan
    algorithm: str
    feature_set: FeatureSet
    features: tuple[Feature, ...]
    compiles: int  # the part of the budget that training may use
    minutes: float | None
    start: Policy | None
    start_is_optional: bool  # if so, it is dropped unless it beats the heuristic
    vocabulary: Vocabulary | None
    max_frame_growth: int
    link_round: bool
    steers_links: bool
    settings: Mapping[str, Any]  # for the record
    versions: Mapping[str, str]


@dataclass
class Tally:
    """How far the run has come. It is saved as JSON."""

    iteration: int = 0
    seconds: float = 0.0
    stopped: Stop = "running"
    follows_heuristic: bool = True  # whether the heuristic made the builds in hand
    unjudged: int = 0  # iterations since the last judgement
    stale: int = 0  # judgements since the last best
    best_merit: float | None = None  # the best selection score
    best_evaluation: dict[str, Any] | None = None
    # The linked bytes saved once the added round, and then the starting policy, had been tried.
    saved_by_round: int = 0
    saved_by_start: int = 0
    curve: list[dict[str, Any]] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)


class Loop:
    """One run, which begins in `folder` or goes on from its last checkpoint."""

    def __init__(self, folder: Path, recipe: Recipe, builder: Builder) -> None:
        self.folder, self.recipe, self.builder, self.plan = folder, recipe, builder, recipe.plan
        self.tally = Tally()
        self.definitions = {p.name: count_definitions(builder.llvm, p) for p in self.plan.sliced}
        self.baseline: list[Build]  # the judged projects under the heuristic
        self.builds: list[Build]  # the latest batch
        self.policy: Policy
        self.best: Policy
        self.learner: Learner
        self._clock = time.monotonic()
        self._checkpoint = folder / "state" / "checkpoint.npz"
        self._baseline = folder / "state" / "baseline.npz"

    def run(self) -> TrainResult:
        if self._checkpoint.exists():
            self._resume()
            self._retry_set_aside()
        budget = self.builder.budget
        with (
            budget.reserving(budget.total - self.recipe.compiles),
            progress.stage("training", self.recipe.compiles, budget.spent) as stage,
        ):
            self.builder.stage = stage
            if not self._checkpoint.exists():
                self._begin()
                self._save()
            pace = 0.0
            while self.tally.stopped == "running":
                saving = self._evaluation().total.percent(self.builder.objective.name)
                stage.note(f"best saving {saving:.2f}%")
                before = self.tally.seconds
                self.tally.stopped = self._reason_to_stop(pace) or self._iterate()
                if self.tally.stopped != "running" and self.tally.unjudged:
                    self._judge()
                if self.tally.stopped != "running":
                    self._settle_phases()
                self._save()
                pace = self.tally.seconds - before
            self.builder.stage = None
        return self.result()

    def _iterate(self) -> Stop:
        tally, builder, plan = self.tally, self.builder, self.plan
        decider = dataclasses.replace(self.policy, follows_heuristic=tally.follows_heuristic)
        advisor = advisor_for(builder.llvm, decider, log_also=decider.features)
        if plan.batch_size and tally.iteration:
            self.builds = builder.build(plan.batch(tally.iteration), advisor)
        random = np.random.default_rng([plan.seed, tally.iteration, 2])
        round_ = Round(self.policy, self.builds, advisor, builder, random, self.definitions)

        with builder.budget.reserving(self._reserve + self._settling_cost):
            policy, figures = self.learner.improve(round_)
        if not (policy.is_finite and math.isfinite(figures.get("loss", 0))):
            return "non-finite loss"
        if self.recipe.feature_set == "extended":
            policy = dataclasses.replace(policy, growth_limit=TrainingSettings().ir_growth_limit)
        earlier = self.policy, self.builds, tally.follows_heuristic
        self.policy, tally.follows_heuristic = policy, False
        tally.iteration += 1
        tally.unjudged += 1

        if not plan.batch_size:
            if self._rebuild():
                self.learner.observe(round_, self.builds)
            else:
                self.policy, self.builds, tally.follows_heuristic = earlier
                tally.unjudged, tally.stale = tally.unjudged - 1, tally.stale + 1
        if tally.unjudged >= plan.judge_every:
            figures |= self._judge()
        tally.history.append(
            {
                "compiles": builder.budget.spent,
                "time": time.time(),
                "iteration": tally.iteration,
                **figures,
            }
        )
        return "running"

    def _reason_to_stop(self, pace: float) -> Stop | None:
        tally, recipe = self.tally, self.recipe
        batch = build_cost(self.plan.batch(tally.iteration))
        needed: float = self._reserve + self._settling_cost
        if tally.iteration:
            needed += _LEAST_EXPLORATION * batch + (batch if self.plan.batch_size else 0)
        if needed > self.builder.budget.left:
            return "compiles"
        if recipe.minutes is not None and tally.seconds + pace > 60 * recipe.minutes:
            return "minutes"
        if tally.stale >= self._patience:
            return "plateau"
        return None

    @property
    def _patience(self) -> int:
        """Checkpoints without a new best before training stops. It stops sooner if tuning waits."""
        patience, build = TrainingSettings().patience, build_cost(self.plan.training)
        after_training = self.builder.budget.total - self.recipe.compiles
        if not self.plan.judges_its_batch or after_training < FEWEST_TUNING_BUILDS * build:
            return patience
        return min(patience, max(self.recipe.compiles // (_BUILDS_PER_PATIENCE * build), 2))

    @property
    def _reserve(self) -> int:
        """The compiles that measuring the next policy takes."""
        plan = self.plan
        rebuilds_both = plan.validates and not plan.batch_size
        return build_cost(plan.judged) + rebuilds_both * build_cost(plan.training)

    @property
    def _settling_cost(self) -> int:
        """The compiles kept for `_settle_phases`, unless the budget is too small to spare them."""
        cost = build_cost(self.plan.judged) * phases.has_two_phases(self.plan.judged)
        return cost if cost <= _MOST_SETTLING * self.recipe.compiles else 0

    def _settle_phases(self) -> None:
        """Leaves a phase of ThinLTO to the heuristic if the best policy does not help in it."""
        builder, judged = self.builder, self.plan.judged
        for phase in ("thin-link", "thin-pre-link") if phases.has_two_phases(judged) else ():
            if builder.budget.left < build_cost(judged) or self.best.mode(phase) != "network":
                continue
            candidate = phases.without_phase(self.best, phase)
            if phase == "thin-link" and self.plan.judges_its_batch and not self.tally.stale:
                builds = self._relinked(self.builds, candidate)  # which are the best policy's
            else:
                builds = self._judged_under(candidate)
            if self._consider(candidate, builds)["saving/linked"] > 0:
                return  # it saves without the link, so it helps before the link

    def _relinked(self, builds: Sequence[Build], policy: Policy) -> list[Build]:
        relink = Changes(link=advisor_for(self.builder.llvm, policy, log_also=policy.features))
        return list(self.builder.rebuild(builds, [relink] * len(builds)))

    def _rebuild(self) -> bool:
        """Builds the batch under the present policy. If it does not link, nothing changes."""
        fallback = self.baseline if self.plan.judges_its_batch else None
        builds = selection.rebuild_under(self.builder, self.policy, self.builds, fallback)
        if error := next((build.link_error for build in builds if build.link_error), None):
            progress.say(f"rejecting a policy: {error}")
            return False
        self.builds = builds
        return True

    def _judged_under(self, policy: Policy) -> list[Build]:
        return selection.rebuild_under(self.builder, policy, self.baseline, self.baseline)

    def _judge(self) -> dict[str, float]:
        """Measures the present policy, and keeps it if it is the best so far."""
        own = self.plan.judges_its_batch
        return self._consider(self.policy, self.builds if own else self._judged_under(self.policy))

    def _consider(self, policy: Policy, builds: Sequence[Build]) -> dict[str, float]:
        tally = self.tally
        evaluation = selection.compare(self.builder, self.baseline, builds)
        score = selection.selection_score(evaluation, self.builder.objective)
        is_best = tally.best_merit is None or score > tally.best_merit
        tally.unjudged, tally.stale = 0, 0 if is_best else tally.stale + 1
        if is_best:
            self.best, tally.best_merit = policy, score
            if score > 0:
                tally.best_evaluation = dataclasses.asdict(evaluation)
                save_snapshot(self.folder / "best.npz", builds, policy)
        total = evaluation.total
        point = Point(
            self.builder.budget.spent,
            total.linked_percent,
            total.object_percent,
            is_best and score > 0,
        )
        if is_best or policy is self.policy:  # a phase tried in vain is no checkpoint
            tally.curve.append(dataclasses.asdict(point))
        figures = {"saving/linked": total.linked_percent, "saving/object": total.object_percent}
        return figures | {f"project/{p.name}": p.linked_percent for p in evaluation.projects}

    def _begin(self) -> None:
        """Traces the heuristic, and makes the first policy."""
        recipe, builder, plan = self.recipe, self.builder, self.plan
        heuristic = advisor_for(builder.llvm, None, log_also=recipe.features)
        self.baseline = builder.build(plan.judged, heuristic)
        self.builds = builder.build(plan.batch(0), heuristic) if plan.validates else self.baseline
        census = start.choose_census(
            recipe.features, plan, builder, self.baseline, self.definitions
        )
        if census.programs:
            self.baseline = self.builds = [with_census(build, census) for build in self.baseline]
        repair.save_baseline(self.folder, builder, self.baseline)

        def first_policy(origin: Policy | None) -> Policy:
            # A full LTO link is the whole program already, and a sample has no census of calls.
            counted = census.sources and "full" not in phases.lto_kinds(plan.training)
            if origin and recipe.start_is_optional and counted:
                origin = reading_census(origin)
            policy = start.first_policy(
                recipe.features, self.builds, recipe.vocabulary, origin, plan.seed
            )
            policy = phases.with_phases(policy, plan.training, recipe.link_round)
            policy = policy if recipe.steers_links else phases.in_compiles_only(policy)
            return dataclasses.replace(
                policy, census=census, max_frame_growth=recipe.max_frame_growth
            )

        if recipe.link_round and any(log.phase == "full-link" for log in logs_of(self.builds)):
            self._add_link_round(first_policy(recipe.start))
        if recipe.start is not None:
            traced, self.policy = self.builds, first_policy(recipe.start)
            if self.tally.best_merit is None:
                self.best = self.policy
            if self._rebuild():
                saving = self._judge()[f"saving/{builder.objective.name}"]
                self.tally.saved_by_start = self._evaluation().total.saved
                if saving > 0 or not recipe.start_is_optional:
                    self.tally.follows_heuristic = False
                    self.learner = self._new_learner()
                    return
            self.builds = traced
        self.policy = first_policy(None)
        self.learner = self._new_learner()
        self.policy = self.learner.imitate(self.policy, self.builds, plan.seed)
        if recipe.start is None and self.tally.best_merit is None:
            self.best = self.policy

    def _add_link_round(self, policy: Policy) -> None:
        """Measures the round that the plugin adds to a full LTO link, under the heuristic."""
        policy = dataclasses.replace(policy, follows_heuristic=True)
        self._consider(policy, self._relinked(self.baseline, policy))
        self.tally.saved_by_round = self.tally.saved_by_start = self._evaluation().total.saved

    def _new_learner(self) -> Learner:
        modules = count_modules(self.plan.training)
        learner = ALGORITHMS[self.recipe.algorithm].load()
        return learner(self.policy, modules / (self.plan.batch_size or modules))

    def _save(self) -> None:
        now = time.monotonic()
        self.tally.seconds += now - self._clock
        self._clock = now
        checkpoint = Checkpoint({"tally": dataclasses.asdict(self.tally)})
        checkpoint.put_builder(self.builder)
        checkpoint.put_policy("policy", self.policy)
        checkpoint.put_policy("best", self.best)
        checkpoint.put_builds("builds", self.builds)
        checkpoint.put_arrays("learner", self.learner.state())
        # First what users see, so that it is never older than the state that a run resumes from.
        save_policy(self.delivered(), self.folder / "policy")
        save_result(self.result(), self.folder)
        write_metrics(self.folder, self.tally.history)
        checkpoint.save(self._checkpoint)

    def _resume(self) -> None:
        checkpoint = Checkpoint.load(self._checkpoint)
        self.tally = Tally(**checkpoint.facts["tally"])
        checkpoint.restore_builder(self.builder)
        self.policy, self.best = checkpoint.get_policy("policy"), checkpoint.get_policy("best")
        self.baseline = Checkpoint.load(self._baseline).get_builds(
            "baseline", self.plan.judged, self.builder
        )
        self.builds = checkpoint.get_builds("builds", self.plan.training, self.builder)
        self.learner = self._new_learner()
        self.learner.restore(checkpoint.get_arrays("learner"))
        if self.tally.stopped == "running":
            progress.say(f"resuming {self.folder} after {self.builder.budget.spent} compiles")

    def _retry_set_aside(self) -> None:
        """If a module that was set aside now compiles, measures the best policy again with it."""
        builder, plan, tally = self.builder, self.plan, self.tally
        heuristic = advisor_for(builder.llvm, None, log_also=self.recipe.features)
        if not repair.retry_set_aside(builder, [*plan.judged, *plan.training], heuristic):
            return
        with builder.budget.uncounted():
            self.baseline = builder.build(plan.judged, heuristic)
            if self.policy.census.programs:
                self.baseline = [with_census(b, self.policy.census) for b in self.baseline]
            if not plan.batch_size:
                own = plan.judges_its_batch
                self.builds = self.baseline if own else builder.build(plan.training, heuristic)
                tally.follows_heuristic = tally.follows_heuristic or not self._rebuild()
            builds = self._judged_under(self.best)
        repair.save_baseline(self.folder, builder, self.baseline)
        tally.best_merit = tally.best_evaluation = None
        self._consider(self.best, builds)
        # In `run`, later stages may already have spent what training left.
        if tally.stopped == "plateau" and self.recipe.compiles == builder.budget.total:
            tally.stopped = "running"
        self._save()

    def _evaluation(self) -> Evaluation:
        tally = self.tally
        if tally.best_evaluation is None:
            best = selection.compare(self.builder, self.baseline, self.baseline)
        else:
            best = msgspec.convert(tally.best_evaluation, Evaluation)
        start, training = tally.saved_by_start, best.total.saved
        gains = Gains(tally.saved_by_round, start - tally.saved_by_round, training - start)
        return dataclasses.replace(best, set_aside=self.builder.failures.set_aside, gains=gains)

    def delivered(self) -> Policy:
        """The best policy; if that is no better than the heuristic, one that follows it."""
        recipe, best = self.recipe, self.best
        if self.tally.best_evaluation is None:
            best = dataclasses.replace(best, follows_heuristic=True, link_round=False)
        return dataclasses.replace(
            best,
            provenance={
                "gains": msgspec.to_builtins(self._evaluation().gains),
                "projects": [project.name for project in self.plan.training][:100],
                **recipe.settings,
                **recipe.versions,
            },
        )

    def result(self) -> TrainResult:
        recipe, tally = self.recipe, self.tally
        return TrainResult(
            algorithm=recipe.algorithm,
            features=recipe.feature_set,
            objective=self.builder.objective.name,
            stopped=tally.stopped,
            compiles=self.builder.budget.spent,
            seconds=tally.seconds,
            beats_heuristic=tally.best_evaluation is not None,
            evaluation=self._evaluation(),
            corpus_modules=self.plan.judged_out_of,
            curve=tuple(Point(**point) for point in tally.curve),
            settings=recipe.settings,
            versions=recipe.versions,
        )
