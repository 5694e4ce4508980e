"""Builds under a policy, and scores the result so that the best checkpoint can be chosen."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout import comparison
from compiler_opt.rollout.advisors import NEAR_TIE, advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.objective import Objective
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.compile import PluginAdvisor
from compiler_opt.toolchain.decisions import Decisions

_GROWTH_PENALTY = 50  # bytes charged for each byte that a project grows beyond the tolerance
_CLOSEST_CALLS = 200  # decisions of a module that are checked first; it changes no result


def rebuild_under(
    builder: Builder,
    policy: Policy,
    builds: Sequence[Build],
    fallback: Sequence[Build] | None,
) -> list[Build]:
    """`builds` under `policy`. Modules in which no decision would change are not compiled again."""
    changes = (changes_under(builder, policy, build) for build in builds)
    return list(builder.rebuild(builds, changes, fallback))


def changes_under(builder: Builder, policy: Policy, build: Build) -> Changes:
    """What must be done again for `build` to be as `policy` would make it."""
    advisor = advisor_for(builder.llvm, policy, log_also=policy.features)
    rules = advisor.rules if isinstance(advisor, PluginAdvisor) else None
    # Under other rules, clang settles some calls differently without logging them.
    kept = [m.rules == rules and _decides_alike(policy, m.decisions) for m in build.compiled]
    return Changes({index: advisor for index, keep in enumerate(kept) if not keep}, advisor)


def _decides_alike(policy: Policy, log: Decisions | None) -> bool:
    if log is None:
        return False
    if policy.mode(log.phase) != "network":
        return True
    # The closest calls are the likeliest to change, and one change settles it.
    sites = log.sites
    values, doubt = log.select(policy.used_names), np.argsort(np.abs(sites["score"]))
    for rows in np.split(doubt[~sites["forced"][doubt]], [_CLOSEST_CALLS]):
        scores = policy.scores(values[rows])
        if not (np.where(sites["inline"][rows], scores, -scores) > NEAR_TIE).all():
            return False
    return True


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
