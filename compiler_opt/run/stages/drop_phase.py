"""The stage that leaves a phase of ThinLTO to the heuristic, if the policy does not help in it."""

from __future__ import annotations

import dataclasses

from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.run.best import Candidate, Judged, judge
from compiler_opt.run.phases import without_phase
from compiler_opt.run.repair import repaired
from compiler_opt.run.schedule import Claim
from compiler_opt.run.stages.stage import Stage


class DropPhase(Stage):
    name, credit, doing = "phases", "start", "trying each phase alone"

    def claim(self, best: Judged) -> Claim:
        return Claim(self.setup.build_cost, once=True)

    def step(self, best: Judged, builder: Builder) -> Candidate | None:
        """If `best` follows the heuristic, its network is that of a start that was rejected."""
        whole, tried = dataclasses.replace(best.policy, follows_heuristic=False), []
        if best.policy.follows_heuristic and not self.setup.start:
            return None
        for phase in ("thin-link", "thin-pre-link"):
            if builder.budget.left < self.setup.build_cost or whole.mode(phase) != "network":
                continue
            policy = without_phase(whole, phase)
            if phase == "thin-link" and not best.policy.follows_heuristic:
                relink = Changes(link=advisor_for(builder.llvm, policy, log_also=policy.features))
                builds = builder.rebuild(best.builds, [relink] * len(best.builds))
                candidate = Candidate(policy, list(builds))
            else:
                candidate = self.context.built(policy, builder)
            judged = judge(builder, self.context.baseline, candidate)
            tried.append(repaired(builder, self.context.baseline, judged, best.score))
            if tried[-1].score > 0:
                break  # the policy saves bytes in the compiles alone, so that phase stays
        found = max(tried, key=lambda candidate: candidate.score, default=best)
        return found if found.score > best.score else None
