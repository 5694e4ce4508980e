"""The `tune` stage: the last bytes of one particular build, stored by name."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from compiler_opt import hyperparameters, progress
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath
from compiler_opt.learn.learners.explorer import Explorer
from compiler_opt.learn.learners.search import search_round, with_sources
from compiler_opt.learn.run import folder, inputs, phases, repair, selection
from compiler_opt.learn.run.checkpoint import BackgroundWriter, Checkpoint, digest_policy
from compiler_opt.learn.run.division import FEWEST_TUNING_BUILDS
from compiler_opt.learn.run.result import Point, Stop, TrainResult, exhausted, save_result
from compiler_opt.learn.run.schedule import count_modules
from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.learn.train import (
    paths,
    require_choice,
    require_objective,
    require_plugin,
    unusual_settings,
    versions,
)
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import load_policy, save_policy, stored_at
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.budget import DEFAULT_COMPILES, Budget, Clock
from compiler_opt.rollout.build import Build, logs_of
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.linking import build_cost, link_cost
from compiler_opt.rollout.objective import OBJECTIVES, ObjectiveName
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Gains
from compiler_opt.rollout.snapshot import save_snapshot
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.workers import Workers

# Rounds without a gain, after which the search forgets what it has tried. The policy has changed
# since then, so the most promising flips deserve another trial.
_STALE_BEFORE_RESTART = 2


def tune(
    corpora: StrPath | Sequence[StrPath],
    policy: StrPath | Policy,
    out: StrPath,
    *,
    compiles: int = DEFAULT_COMPILES,
    minutes: float | None = None,
    icf: Icf = "all",
    objective: ObjectiveName = "linked",
    seed: int = 0,
    max_frame_growth: int | None = None,
    force: bool = False,
    workers: Workers = Workers(),
    gin_files: Sequence[StrPath] = (),
    gin_bindings: Sequence[str] = (),
) -> TrainResult:
    """Searches the decisions of `corpora`, and leaves the tuned policy in `out`/policy.

    No project ends larger than under `policy`. Calling it again resumes. `max_frame_growth`
    replaces the policy's own bound on what it adds to a stack frame.
    """
    clock = Clock(minutes)
    require_choice("icf", icf, Icf)
    require_choice("objective", objective, OBJECTIVES)
    start, out = policy if isinstance(policy, Policy) else load_policy(policy), Path(out)
    with hyperparameters.configured(gin_files, gin_bindings), open_pool(workers) as pool:
        require_plugin(pool.llvm, "tuning")
        projects = load_projects(paths(corpora), pool.llvm)
        modules = count_modules(projects)
        require_objective(objective, projects)
        cost = build_cost(projects)
        if compiles < (fewest := (FEWEST_TUNING_BUILDS + 1) * cost):
            raise CompilerOptError(
                f"tuning needs whole builds: {compiles} compiles are too few for {modules} modules",
                f"give --compiles {fewest} or more; {20 * cost} is usual",
            )
        if max_frame_growth is not None:
            start = dataclasses.replace(start, max_frame_growth=max_frame_growth)
        if start.phases is None and any(map(link_cost, projects)):
            start = phases.in_links_only(start)
        settings = {
            "compiles": compiles,
            "minutes": minutes,
            "icf": icf,
            "objective": objective,
            "seed": seed,
            "gin": hyperparameters.current(),
            **unusual_settings(projects, start.max_frame_growth, True, start.cold_only),
        }
        made_from = {
            "command": "tune",
            **settings,
            "clang": pool.llvm.version,
            "corpus": inputs.digest_projects(projects),
            "policy": digest_policy(start),
        }
        with folder.claimed(out, [corpora, stored_at(policy)], force):
            inputs.record(out, made_from)
            builder = Builder(pool, modules, OBJECTIVES[objective], Budget(compiles, clock), icf)
            stored = out / "state" / "baseline.npz"
            heuristic = advisor_for(pool.llvm, None, log_also=start.used, cold_only=start.cold_only)
            if stored.exists():
                checkpoint = Checkpoint.load(stored)
                checkpoint.restore_builder(builder)
                baseline = checkpoint.get_builds("baseline", projects, builder)
            if not stored.exists() or repair.retry_set_aside(builder, projects, heuristic):
                builder.budget.spent = 0
                stage = progress.stage("building with the heuristic", modules)
                with stage as builder.stage, builder.budget.timing():
                    baseline = builder.build(projects, heuristic)
                repair.save_baseline(out, builder, baseline)
            so_far = TrainResult(
                algorithm="tune",
                features="extended" if start.needs_plugin else "llvm",
                objective=objective,
                stopped="running",
                compiles=builder.budget.spent,
                seconds=0.0,
                beats_heuristic=False,
                evaluation=selection.compare(builder, baseline, baseline),
                corpus_modules=modules,
                curve=(),
                settings=settings,
                versions=versions(pool.llvm),
            )
            return Tuner(out, builder, baseline, so_far).run(start)


def _delivered(policy: Policy, result: TrainResult) -> Policy:
    entries = sum(map(len, policy.overrides.values()))
    return dataclasses.replace(
        policy,
        overrides=policy.overrides if entries else {},
        provenance={
            **policy.provenance,
            "tuned_decisions": entries,
            "gains": msgspec.to_builtins(result.evaluation.gains),
        },
    )


class Tuner:
    """Goes on from `result`, within the compiles and minutes of its settings."""

    def __init__(
        self, out: Path, builder: Builder, baseline: Sequence[Build], result: TrainResult
    ) -> None:
        self._out, self._builder, self._baseline, self._result = out, builder, baseline, result
        self._explorer = Explorer(follows_leads=True)
        self._first: Sequence[Build] | None = None  # under the policy that it starts from
        self._round = self._stale = 0
        self._checkpoint = out / "state" / "tuning.npz"
        self._writer = BackgroundWriter()

    @property
    def has_begun(self) -> bool:
        return self._checkpoint.exists()

    def take_over(self, builds: Sequence[Build], learned: Mapping[str, NDArray[Any]]) -> None:
        """Goes on from the best policy's builds, and from what training's learner has tried."""
        self._first = builds
        if "tried" in learned:
            self._explorer.restore(learned)

    def run(self, start: Policy) -> TrainResult:
        with contextlib.closing(self._writer):
            policy = self._search(start)
        delivered = _delivered(policy, self._result)
        return repair.restore(self._out, self._result, delivered, self._builder, self._baseline)

    def _search(self, start: Policy) -> Policy:
        builder, settings = self._builder, self._result.settings
        resumed = self._resume() if self.has_begun else None
        projects = [build.project for build in self._baseline]
        if resumed and repair.retry_set_aside(builder, projects, advisor_for(builder.llvm, None)):
            self._stale = 0
            with builder.budget.uncounted():
                policy, builds = self._build(resumed[0])
            self._save(policy, builds, "running")
            resumed = policy, builds
        spent, seconds = builder.budget.spent, builder.budget.clock.left
        with progress.stage("tuning", settings["compiles"], spent, within=seconds) as builder.stage:
            policy, builds = resumed or self._begin(start)
            while self._result.stopped == "running":
                saving = self._result.evaluation.total.percent(builder.objective.name)
                builder.stage.note(f"best saving {saving:.2f}%")
                spent, self._round = builder.budget.spent, self._round + 1
                random = np.random.default_rng([settings["seed"], self._round, 5])
                before = policy
                builder.budget.review()
                with builder.budget.timing():
                    policy, builds = search_round(builder, policy, builds, self._explorer, random)
                self._stale = self._stale + 1 if policy is before else 0
                if self._stale == _STALE_BEFORE_RESTART:
                    self._explorer = Explorer(follows_leads=True)
                self._save(policy, builds, self._reason_to_stop(builds, spent))
        builder.stage = None
        return policy

    def _reason_to_stop(self, builds: Sequence[Build], spent: int) -> Stop:
        if self._stale >= TrainingSettings().patience or not any(map(len, logs_of(builds))):
            return "plateau"
        budget = self._builder.budget
        return exhausted(budget) if budget.spent == spent else "running"

    def _begin(self, start: Policy) -> tuple[Policy, list[Build]]:
        if self._first is None:
            policy, builds = self._build(start)
        else:
            policy, builds = with_sources(start, self._first), list(self._first)
        self._save(policy, builds, "running")
        return policy, builds

    def _build(self, start: Policy) -> tuple[Policy, list[Build]]:
        policy = with_sources(start, self._baseline)
        with self._builder.budget.whatever_the_time():
            builds = selection.rebuild_under(self._builder, policy, self._baseline, self._baseline)
        if error := next((build.link_error for build in builds if build.link_error), None):
            raise CompilerOptError(f"under this policy, {error}", "tune another policy")
        return policy, builds

    def _save(self, policy: Policy, builds: Sequence[Build], stopped: Stop) -> None:
        builder, result, seconds = self._builder, self._result, self._builder.budget.clock.seconds
        evaluation = selection.compare(builder, self._baseline, builds)
        total = evaluation.total
        gains = result.evaluation.gains or Gains(start=total.saved)
        gains = dataclasses.replace(gains, tuning=gains.tuning + total.saved - gains.total)
        evaluation = dataclasses.replace(evaluation, gains=gains)
        gained = total.percent(builder.objective.name) > result.evaluation.total.percent(
            builder.objective.name
        )
        point = Point(
            builder.budget.spent, total.linked_percent, total.object_percent, gained, seconds
        )
        is_new = not result.curve or result.curve[-1].compiles != point.compiles
        self._result = dataclasses.replace(
            result,
            stopped=stopped,
            compiles=builder.budget.spent,
            seconds=seconds,
            beats_heuristic=total.percent(builder.objective.name) > 0,
            evaluation=evaluation,
            curve=result.curve + (point,) * is_new,
        )
        save_policy(_delivered(policy, self._result), self._out / "policy")
        save_snapshot(self._out / "best.npz", builds, policy)
        save_result(self._result, self._out)
        checkpoint = Checkpoint(
            {"result": dataclasses.asdict(self._result), "round": self._round, "stale": self._stale}
        )
        checkpoint.put_builder(builder)
        checkpoint.put_policy("policy", policy)
        checkpoint.put_builds("builds", builds)
        checkpoint.put_arrays("explorer", self._explorer.state())
        self._writer.save(checkpoint, self._checkpoint)

    def _resume(self) -> tuple[Policy, list[Build]]:
        checkpoint = Checkpoint.load(self._checkpoint)
        checkpoint.restore_builder(self._builder)
        self._result = msgspec.convert(checkpoint.facts["result"], TrainResult)
        self._builder.budget.clock.earlier = self._result.seconds
        self._round, self._stale = checkpoint.facts["round"], checkpoint.facts["stale"]
        self._explorer.restore(checkpoint.get_arrays("explorer"))
        projects = [build.project for build in self._baseline]
        return checkpoint.get_policy("policy"), checkpoint.get_builds(
            "builds", projects, self._builder
        )
