"""The stage that finds the last bytes of one particular build, and stores them by name."""

from __future__ import annotations

import numpy as np

from compiler_opt.learn.learners.explorer import Explorer
from compiler_opt.learn.learners.search import confirmation_cost, search_round, with_sources
from compiler_opt.rollout.builder import Builder
from compiler_opt.run.best import Candidate, Judged
from compiler_opt.run.schedule import Claim
from compiler_opt.run.stages.stage import Stage


class Tune(Stage):
    name, credit, doing = "tune", "tuning", "tuning"

    def claim(self, best: Judged) -> Claim:
        return Claim(confirmation_cost(best.builds) + 1)

    def step(self, best: Judged, builder: Builder) -> Candidate:
        memory, explorer = self.memory, Explorer(follows_leads=True)
        # What training has measured gives the first leads.
        known = memory.arrays or self.context.store.state.memory("train").arrays
        if "tried" in known:
            explorer.restore(known)
        memory.facts["steps"] = steps = memory.facts.get("steps", 0) + 1
        random = np.random.default_rng([self.setup.plan.seed, steps, 5])
        policy = with_sources(best.policy, best.builds)
        found = search_round(builder, policy, best.builds, self.context.baseline, explorer, random)
        memory.arrays = explorer.state()
        return Candidate(*found)
