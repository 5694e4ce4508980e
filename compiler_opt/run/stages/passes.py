"""The stage that decides which passes each function goes through."""

from __future__ import annotations

import dataclasses

from compiler_opt.learn.passes.prospects import Experience
from compiler_opt.learn.passes.search import (
    CONFIRMING_BUILDS,
    choose_options,
    is_survey,
    is_thin,
    search_passes,
    trial_cost,
)
from compiler_opt.learn.passes.trials import surveyed
from compiler_opt.policy.passes import Passes
from compiler_opt.policy.storage import SHIPPED, load_policy
from compiler_opt.rollout.builder import Builder
from compiler_opt.run.best import Candidate, Judged
from compiler_opt.run.schedule import Claim
from compiler_opt.run.stages.stage import Stage

# A step takes a quarter of what is left, within these bounds, so that the other stages get turns.
# In a longer step the noise from outlining adds up, until its confirming link gains nothing.
_FEWEST_TRIALS, _MOST_TRIALS, _SHARE = 4, 24, 4
_BUILDS_FOR_OPTIONS = 12  # each option for a whole build takes a build to try


class ChoosePasses(Stage):
    """Its first step brings in the network. Where entries may be stored, each step tunes them."""

    name, credit, doing = "passes", "passes", "choosing passes"

    def claim(self, best: Judged) -> Claim:
        build = self.setup.build_cost
        if not self.setup.tunes:
            return Claim(build, once=True)
        builds = CONFIRMING_BUILDS + (not is_survey(best.builds))
        return Claim(builds * build + trial_cost(best.builds))

    def step(self, best: Judged, builder: Builder) -> Candidate | None:
        policy, builds, memory, budget = best.policy, best.builds, self.memory, builder.budget
        # A network whose choices were rejected once is kept only to order the trials.
        is_new = not policy.passes and not memory.facts.get("begun")
        if not policy.passes:
            given = self._given()
            passes = self._with_options(given, best, builder) if is_new else given.only_ranking()
            policy = dataclasses.replace(policy, passes=passes)
        memory.facts["begun"] = True
        if not self.setup.tunes:
            return None if best.policy.passes else self.context.built(policy, builder)

        if policy is not best.policy or not is_survey(builds):
            builds = surveyed(builder, policy, builds)
        if any(build.link_error for build in builds):
            return Candidate(policy, builds)
        experience = Experience()
        if memory.arrays:
            experience.restore(memory.arrays)
        count = min(max(budget.left // trial_cost(builds) // _SHARE, _FEWEST_TRIALS), _MOST_TRIALS)
        before = best.builds if is_new else ()
        baseline = self.context.baseline
        found = search_passes(builder, policy, builds, baseline, experience, count, before)
        memory.arrays = experience.saved()
        return Candidate(*found)

    def _with_options(self, given: Passes, best: Judged, builder: Builder) -> Passes:
        """Outside ThinLTO an option is better left to each function, which can then go without."""
        if not self.setup.tunes:
            return given
        options = given.everywhere if is_thin(best.builds) else frozenset()
        if builder.budget.left >= _BUILDS_FOR_OPTIONS * self.setup.build_cost:
            options = choose_options(builder, best.policy, best.builds)
        return dataclasses.replace(given, everywhere=options)

    def _given(self) -> Passes:
        """What the run's start knows of passes, or else the shipped policy, without entries."""
        start = self.setup.start
        passes = (start and start.passes) or load_policy(SHIPPED["extended"]).passes
        return dataclasses.replace(passes or Passes(), entries={}, saved={})
