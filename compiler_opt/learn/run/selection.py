"""Builds under a policy, and scores the result so that the best checkpoint can be chosen."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import NEAR_TIE, advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.objective import Objective
from compiler_opt.rollout.savings import Evaluation, Saving
from compiler_opt.toolchain.compile import Compiled

_GROWTH_PENALTY = 50  # bytes charged for each byte that a project grows beyond the tolerance
_CLOSEST_CALLS = 200  # decisions of a module that are checked first; it changes no result


def rebuild_under(
    builder: Builder,
    policy: Policy,
    builds: Sequence[Build],
    fallback: Sequence[Build] | None,
    reuse: bool = True,
) -> list[Build]:
    """`builds` under `policy`. With `reuse`, modules in which no decision would change are kept."""
    advisor = advisor_for(builder.llvm, policy, log_also=policy.features)

    def changes(build: Build) -> Changes:
        kept = [reuse and _decides_alike(policy, module) for module in build.compiled]
        return Changes({index: advisor for index, keep in enumerate(kept) if not keep})

    return list(builder.rebuild(builds, map(changes, builds), fallback))


def _decides_alike(policy: Policy, module: Compiled) -> bool:
    log = module.decisions
    # The heuristic also decides calls that no policy is asked about, and that no log shows.
    if log is None or (len(log) and not log.sites["score"].any()):
        return False
    # The closest calls are the likeliest to change, and one change settles it.
    values, doubt = log.select(policy.used_names), np.argsort(np.abs(log.sites["score"]))
    for rows in np.split(doubt, [_CLOSEST_CALLS]):
        scores = policy.scores(values[rows])
        if not (np.where(log.sites["inline"][rows], scores, -scores) > NEAR_TIE).all():
            return False
    return True


def compare(builder: Builder, baseline: Sequence[Build], builds: Sequence[Build]) -> Evaluation:
    savings = tuple(
        Saving(
            before.project.name,
            len(before.compiled),
            before.object_bytes,
            after.object_bytes,
            before.linked_bytes,
            after.linked_bytes,
        )
        for before, after in zip(baseline, builds, strict=True)
    )
    return Evaluation(savings, builder.failures.set_aside)


def selection_score(evaluation: Evaluation, objective: Objective) -> float:
    """Bytes saved, less a heavy charge for any project that grew. The heuristic scores zero."""
    tolerance = TrainingSettings().growth_tolerance
    total = 0.0
    for project in evaluation.projects:
        size = objective.pick(project.heuristic_linked, project.heuristic_object)
        percent = project.percent(objective.name)
        total += size * (percent - _GROWTH_PENALTY * max(-percent - tolerance, 0)) / 100
    return total
