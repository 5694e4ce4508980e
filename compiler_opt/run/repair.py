"""Mends a candidate that breaks a safety rule, by leaving the functions at fault to LLVM."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from compiler_opt.rollout import safety
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.run.best import Candidate, Judged, judge, selection_score
from compiler_opt.toolchain.compile import Advisor
from compiler_opt.toolchain.decisions import name_key

# Mending the deepest chain can uncover the next. This bounds the builds that one candidate costs.
_ATTEMPTS = 4


def repaired(builder: Builder, baseline: Sequence[Build], judged: Judged, rival: float) -> Judged:
    """`judged`, or a safe policy made from it, if the budget allows and one is found.

    Protecting a function seldom saves bytes, so the work stops once the sizes alone would score no
    more than `rival`.
    """
    for _ in range(_ATTEMPTS if builder.llvm.has_headers else 0):
        policy, evaluation = judged.policy, judged.evaluation
        by_size = selection_score(dataclasses.replace(evaluation, violations=()), builder.objective)
        if evaluation.link_errors or not evaluation.violations or by_size <= rival:
            break
        names: set[str] = set()
        for before, after in zip(baseline, judged.builds, strict=True):
            for objection in safety.violations(before, after, policy.max_frame_growth):
                blamed = set(objection.blamed) - policy.placed
                names |= blamed or set(objection.suspects) - policy.placed
        policy = dataclasses.replace(policy, placed=policy.placed | names)
        advisor = advisor_for(builder.llvm, policy, log_also=policy.features)
        changes = [_changes(build, names, advisor) for build in judged.builds]
        if not names or sum(map(builder.cost, judged.builds, changes)) > builder.budget.left:
            break
        builds = list(builder.rebuild(judged.builds, changes, baseline))
        judged = judge(builder, baseline, Candidate(policy, builds))
    return judged


def _changes(build: Build, names: Collection[str], advisor: Advisor) -> Changes:
    """Compiles the modules that have any of these functions, and links, under `advisor`."""
    keys = set(map(name_key, names))
    touched = (
        index
        for index, module in enumerate(build.compiled)
        if module.decisions is None or not keys.isdisjoint(map(name_key, module.decisions.names))
    )
    return Changes(dict.fromkeys(touched, advisor), advisor)
