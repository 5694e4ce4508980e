"""The stage that improves the network, with any of the learners."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from compiler_opt import progress
from compiler_opt.attribution.census import count_definitions
from compiler_opt.learn.learners.protocol import Learner, Round
from compiler_opt.learn.learners.registry import ALGORITHMS
from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.linking import build_cost, count_modules
from compiler_opt.rollout.reuse import rebuild_under
from compiler_opt.run.best import Candidate, Judged, gains_of
from compiler_opt.run.schedule import Claim
from compiler_opt.run.stages.stage import Context, Stage
from compiler_opt.run.stages.start import untrained
from compiler_opt.run.state import inputs_of

_LEAST_EXPLORATION = 0.3  # of a build; with less left, another iteration is not worth its links
_BUILDS_FROM_SCRATCH = 10  # a clone of the heuristic gains fastest for about this long
_FEWEST_BUILDS_TO_COMPARE = 16  # in a smaller budget, an iteration that fails costs too much


class Diverged(Exception):
    """The loss is not finite."""


class Train(Stage):
    """It follows its own line of policies, since one that is worse may lead to a better one."""

    name, credit, doing = "train", "training", "training"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._plan = context.setup.plan
        self._learner: Learner | None = None
        self._builds: Sequence[Build] = ()  # of the training projects, under `memory.policy`
        self._definitions = functools.cache(count_definitions)

    @property
    def _iteration(self) -> int:
        return self.memory.facts.get("iteration", 0)

    def claim(self, best: Judged) -> Claim:
        setup, trial = self.setup, self.setup.compiles // 2
        # Where even the shipped policy finds nothing to gain in calls, a new network seldom does.
        has_start = gains_of(best.policy, best.evaluation.total.saved).start > 0
        if setup.tunes and (has_start or setup.starts_from_shipped):
            trial = int(setup.compiles >= _FEWEST_BUILDS_TO_COMPARE * setup.build_cost)
        elif setup.tunes:
            trial = min(trial, _BUILDS_FROM_SCRATCH * setup.build_cost)
        return Claim(self._cost(), trial)

    def step(self, best: Judged, builder: Builder) -> Candidate | None:
        """As many iterations as go between two judgements, and a build of the judged projects."""
        for number in range(self._plan.judge_every):
            if number and self._cost() > builder.budget.left:
                break
            if not self._iterate(best, builder):
                return None
        policy = self.memory.policy
        assert policy
        if self._plan.judges_its_batch:
            return Candidate(policy, self._builds)
        return self.context.built(policy, builder)

    def _cost(self) -> int:
        """The compiles for one more iteration, and for judging it."""
        plan, batch = self._plan, build_cost(self._plan.batch(self._iteration))
        starts_with_a_build = plan.batch_size or (plan.validates and not self.memory.policy)
        exploring = math.ceil(_LEAST_EXPLORATION * batch) if self._iteration else 0
        return (batch if starts_with_a_build else 0) + exploring + self._measuring_cost()

    def _measuring_cost(self) -> int:
        rebuilds_both = self._plan.validates and not self._plan.batch_size
        return self.setup.build_cost + rebuilds_both * build_cost(self._plan.training)

    def _iterate(self, best: Judged, builder: Builder) -> bool:
        """Improves `memory.policy`. False if the new one does not link, and so is dropped."""
        plan, memory = self._plan, self.memory
        policy, learner, builds = self._prepare(best, builder)
        advisor = advisor_for(builder.llvm, memory.policy or best.policy, log_also=policy.features)
        random = np.random.default_rng([plan.seed, self._iteration, 2])
        definitions = {p.name: self._definitions(builder.llvm, p) for p in plan.sliced}
        round_ = Round(policy, builds, advisor, builder, random, definitions)
        with builder.budget.reserving(self._measuring_cost()):
            improved, figures = learner.improve(round_)
        if not (improved.is_finite and math.isfinite(figures.get("loss", 0))):
            raise Diverged
        improved = dataclasses.replace(improved, follows_heuristic=False)
        if self.setup.feature_set == "extended":
            limit = TrainingSettings().ir_growth_limit
            improved = dataclasses.replace(improved, growth_limit=limit)
        memory.facts = {"iteration": self._iteration + 1, **inputs_of(policy)}
        self.metrics, error = {"iteration": self._iteration, **figures}, None
        if not plan.batch_size:
            fallback = self.context.baseline if plan.judges_its_batch else None
            after = rebuild_under(builder, improved, builds, fallback)
            if error := next((build.link_error for build in after if build.link_error), None):
                progress.say(f"rejecting a policy: {error}")
                improved, after = policy, list(builds)
            else:
                learner.observe(round_, after)
            self._builds = after
            self.context.store.keep(self.name, builder, after, improved)
        memory.policy, memory.arrays = improved, learner.state()
        return error is None

    def _prepare(self, best: Judged, builder: Builder) -> tuple[Policy, Learner, Sequence[Build]]:
        """The policy to improve, its learner, and its builds of this iteration's modules."""
        plan, memory = self._plan, self.memory
        policy = memory.policy or best.policy
        advisor = advisor_for(builder.llvm, policy, log_also=policy.features)
        if plan.batch_size or (plan.validates and not memory.policy):
            builds: Sequence[Build] = builder.build(plan.batch(self._iteration), advisor)
        elif not memory.policy:
            builds = best.builds
        else:
            with builder.budget.uncounted():  # a resumed run finds them in the cache
                builds = self._builds or self._rebuilt(policy, builder)
        if memory.policy:
            self._learner = self._learner or self._new_learner(policy, memory.arrays)
        elif policy.follows_heuristic:
            policy = untrained(policy, builds, self.context)
            self._learner = self._new_learner(policy, {})
            policy = self._learner.imitate(policy, builds, plan.seed)
        else:
            fits = memory.facts == memory.facts | inputs_of(policy)
            self._learner = self._new_learner(policy, memory.arrays if fits else {})
        return policy, self._learner, builds

    def _rebuilt(self, policy: Policy, builder: Builder) -> Sequence[Build]:
        if self._plan.judges_its_batch:
            return self.context.built(policy, builder).builds
        advisor = advisor_for(builder.llvm, policy, log_also=policy.features)
        return builder.build(self._plan.training, advisor)

    def _new_learner(self, policy: Policy, state: Mapping[str, np.ndarray]) -> Learner:
        modules = count_modules(self._plan.training)
        make = ALGORITHMS[self.setup.options.algorithm].load()  # which loads TensorFlow
        learner = make(policy, modules / (self._plan.batch_size or modules))
        if state:
            learner.restore(state)
        return learner
