"""Builds under a policy, and scores the result so that the best checkpoint can be chosen."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout import comparison
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.objective import Objective
from compiler_opt.rollout.reuse import changes_under
from compiler_opt.rollout.savings import Evaluation

_GROWTH_PENALTY = 50  # bytes charged for each byte that a project grows beyond the tolerance


def rebuild_under(
    builder: Builder,
    policy: Policy,
    builds: Sequence[Build],
    fallback: Sequence[Build] | None,
) -> list[Build]:
    """`builds` under `policy`. Modules in which no decision would change are not compiled again."""
    changes = (changes_under(builder, policy, build) for build in builds)
    return list(builder.rebuild(builds, changes, fallback))


def compare(builder: Builder, baseline: Sequence[Build], builds: Sequence[Build]) -> Evaluation:
    parts = [comparison.compare(builder.llvm, *pair) for pair in zip(baseline, builds, strict=True)]
    return comparison.combine(parts, builder.failures.set_aside)


def selection_score(evaluation: Evaluation, objective: Objective) -> float:
    """Bytes saved, less a heavy charge for any project that grew. The heuristic scores zero.

    A policy under which some project does not link scores lower than any other.
    """
    if evaluation.link_errors:
        return -sys.float_info.max
    tolerance = TrainingSettings().growth_tolerance
    total = 0.0
    for project in evaluation.projects:
        size = objective.pick(project.heuristic_linked, project.heuristic_object)
        percent = project.percent(objective.name)
        total += size * (percent - _GROWTH_PENALTY * max(-percent - tolerance, 0)) / 100
    return total
