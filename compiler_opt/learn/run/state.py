"""What a training run holds: its builds, its policy, the best one so far, and their checkpoint."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from numpy.typing import NDArray

from compiler_opt import progress
from compiler_opt.attribution.census import count_definitions
from compiler_opt.features.quantiles import Vocabulary
from compiler_opt.features.spec import Feature, FeatureSet
from compiler_opt.learn.learners.protocol import Learner
from compiler_opt.learn.learners.registry import ALGORITHMS
from compiler_opt.learn.run import selection
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.learn.run.earlier import EarlierRun
from compiler_opt.learn.run.metrics import write_metrics
from compiler_opt.learn.run.result import Point, Stop, TrainResult, save_result
from compiler_opt.learn.run.schedule import Plan, count_modules
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import save_policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.savings import Evaluation, Gains
from compiler_opt.rollout.snapshot import save_snapshot
from compiler_opt.toolchain.compile import Advisor


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a run's result."""

    plan: Plan
    algorithm: str
    learns: bool  # false for `adapt`, which ends where training would begin
    tunes: bool  # whether decisions may be stored by name
    feature_set: FeatureSet
    features: tuple[Feature, ...]
    share: Callable[[int], int]  # of a budget, the compiles that training may use
    start: Policy | None
    start_is_optional: bool  # if so, it is dropped unless it beats the heuristic
    earlier: EarlierRun | None  # in the same folder, on other inputs
    vocabulary: Vocabulary | None
    max_frame_growth: int
    link_round: bool  # whether the plugin may add its round to a full LTO link
    steers_links: bool  # false for a launcher, which decides only in compiles
    cold_only: bool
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


class RunState:
    """The run in `folder`. It is filled by `opening.begin`, or by `resume`."""

    def __init__(self, folder: Path, recipe: Recipe, builder: Builder) -> None:
        self.folder, self.recipe, self.builder, self.plan = folder, recipe, builder, recipe.plan
        self.tally = Tally()
        self.definitions = {p.name: count_definitions(builder.llvm, p) for p in self.plan.sliced}
        self.baseline: list[Build]  # the judged projects under the heuristic
        self.builds: list[Build]  # the latest batch
        self.policy: Policy
        self.best: Policy
        self.best_builds: Sequence[Build] | None = None  # not in the checkpoint
        self._stored_learner: Mapping[str, NDArray[Any]] = {}  # what `learner` starts from
        self._learner: Learner | None = None
        self._checkpoint = folder / "state" / "checkpoint.npz"

    @property
    def learner(self) -> Learner:
        """Made on first use, since that loads TensorFlow."""
        if self._learner is None:
            modules = count_modules(self.plan.training)
            learner = ALGORITHMS[self.recipe.algorithm].load()
            self._learner = learner(self.policy, modules / (self.plan.batch_size or modules))
            if self._stored_learner:
                self._learner.restore(self._stored_learner)
        return self._learner

    def start_learner_from(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._stored_learner, self._learner = state, None

    @property
    def learned(self) -> Mapping[str, NDArray[Any]]:
        """The learner's `state()`; empty if there never was a learner."""
        return self._learner.state() if self._learner else self._stored_learner

    def heuristic(self) -> Advisor:
        """LLVM's own decisions, logged with every feature of the run."""
        features, cold_only = self.recipe.features, self.recipe.cold_only
        return advisor_for(self.builder.llvm, None, log_also=features, cold_only=cold_only)

    def rebuild(self) -> bool:
        """Builds the batch under the present policy. If it does not link, nothing changes."""
        fallback = self.baseline if self.plan.judges_its_batch else None
        builds = selection.rebuild_under(self.builder, self.policy, self.builds, fallback)
        if error := next((build.link_error for build in builds if build.link_error), None):
            progress.say(f"rejecting a policy: {error}")
            return False
        self.builds = builds
        return True

    def relinked(self, builds: Sequence[Build], policy: Policy) -> list[Build]:
        relink = Changes(link=advisor_for(self.builder.llvm, policy, log_also=policy.features))
        return list(self.builder.rebuild(builds, [relink] * len(builds)))

    def judged_under(self, policy: Policy) -> list[Build]:
        return selection.rebuild_under(self.builder, policy, self.baseline, self.baseline)

    def delivered_builds(self) -> Sequence[Build]:
        """The judged projects under `delivered()`. A resumed run has to build them again."""
        if self.tally.best_evaluation is None:
            return self.baseline
        with self.builder.budget.uncounted():
            return self.best_builds or self.judged_under(self.best)

    def judge(self) -> dict[str, float]:
        """Measures the present policy, and keeps it if it is the best so far."""
        own = self.plan.judges_its_batch
        return self.consider(self.policy, self.builds if own else self.judged_under(self.policy))

    def consider(self, policy: Policy, builds: Sequence[Build]) -> dict[str, float]:
        """Keeps `policy`, which made `builds`, if it is the best so far. Gives figures to log."""
        tally, budget = self.tally, self.builder.budget
        evaluation = selection.compare(self.builder, self.baseline, builds)
        score = selection.selection_score(evaluation, self.builder.objective)
        is_best = tally.best_merit is None or score > tally.best_merit
        tally.unjudged, tally.stale = 0, 0 if is_best else tally.stale + 1
        if is_best:
            self.best, self.best_builds, tally.best_merit = policy, builds, score
            if score > 0:
                tally.best_evaluation = dataclasses.asdict(evaluation)
                save_snapshot(self.folder / "best.npz", builds, policy)
        total = evaluation.total
        if is_best or policy is self.policy:  # a phase tried in vain is no checkpoint
            savings = total.linked_percent, total.object_percent
            point = Point(budget.spent, *savings, is_best and score > 0, budget.clock.seconds)
            tally.curve.append(dataclasses.asdict(point))
        figures = {"saving/linked": total.linked_percent, "saving/object": total.object_percent}
        return figures | {f"project/{p.name}": p.linked_percent for p in evaluation.projects}

    def save(self) -> None:
        self.tally.seconds = self.builder.budget.clock.seconds
        checkpoint = Checkpoint({"tally": dataclasses.asdict(self.tally)})
        checkpoint.put_builder(self.builder)
        checkpoint.put_policy("policy", self.policy)
        checkpoint.put_policy("best", self.best)
        checkpoint.put_builds("builds", self.builds)
        checkpoint.put_arrays("learner", self.learned)
        # First what users see, so that it is never older than the state that a run resumes from.
        save_policy(self.delivered(), self.folder / "policy")
        save_result(self.result(), self.folder)
        write_metrics(self.folder, self.tally.history)
        checkpoint.save(self._checkpoint)

    def resume(self) -> bool:
        """Takes up the last checkpoint. False if there is none."""
        if not self._checkpoint.exists():
            return False
        checkpoint = Checkpoint.load(self._checkpoint)
        self.tally = Tally(**checkpoint.facts["tally"])
        checkpoint.restore_builder(self.builder)
        self.builder.budget.clock.earlier = self.tally.seconds
        self.policy, self.best = checkpoint.get_policy("policy"), checkpoint.get_policy("best")
        # An upgrade may have given the shipped policy other features than the run began with.
        self.recipe = dataclasses.replace(self.recipe, features=self.policy.features)
        baseline = Checkpoint.load(self._checkpoint.with_name("baseline.npz"))
        self.baseline = baseline.get_builds("baseline", self.plan.judged, self.builder)
        self.builds = checkpoint.get_builds("builds", self.plan.training, self.builder)
        self.start_learner_from(checkpoint.get_arrays("learner"))
        if self.tally.stopped == "running":
            progress.say(f"resuming {self.folder} after {self.builder.budget.spent} compiles")
        return True

    def evaluation(self) -> Evaluation:
        """Of the policy that would be delivered now."""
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
            best = dataclasses.replace(best, follows_heuristic=True, link_round=False, overrides={})
        return dataclasses.replace(
            best,
            provenance={
                "gains": msgspec.to_builtins(self.evaluation().gains),
                **recipe.settings,
                **recipe.versions,
            },
        )

    def result(self) -> TrainResult:
        recipe, tally = self.recipe, self.tally
        return TrainResult(
            algorithm=recipe.algorithm if recipe.learns else "adapt",
            features=recipe.feature_set,
            objective=self.builder.objective.name,
            stopped=tally.stopped,
            compiles=self.builder.budget.spent,
            seconds=tally.seconds,
            beats_heuristic=tally.best_evaluation is not None,
            evaluation=self.evaluation(),
            corpus_modules=self.plan.judged_out_of,
            curve=tuple(Point(**point) for point in tally.curve),
            settings=recipe.settings,
            versions=recipe.versions,
        )
