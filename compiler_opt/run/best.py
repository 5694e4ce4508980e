"""Candidates, how they are scored against the baseline, and the best one so far."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy import blob
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import frame_bound
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.objective import OBJECTIVES, Objective
from compiler_opt.rollout.savings import Evaluation, Gains
from compiler_opt.run.options import Options

_GROWTH_PENALTY = 50  # bytes charged for each byte that a project grows beyond the tolerance


@dataclass(frozen=True)
class Candidate:
    """A policy, and what it makes of the baseline's projects, with all its features logged."""

    policy: Policy
    builds: Sequence[Build]


@dataclass(frozen=True)
class Judged(Candidate):
    evaluation: Evaluation  # against the baseline
    score: float


def judge(builder: Builder, baseline: Sequence[Build], candidate: Candidate) -> Judged:
    evaluation = builder.compare(
        baseline, candidate.builds, frame_bound(builder.llvm, candidate.policy)
    )
    score = selection_score(evaluation, builder.objective)
    return Judged(candidate.policy, candidate.builds, evaluation, score)


def selection_score(evaluation: Evaluation, objective: Objective) -> float:
    """Bytes saved, less a heavy charge for any project that grew. The heuristic scores zero.

    A policy that meets an objection in some project scores lower than any other.
    """
    if evaluation.faults:
        return -sys.float_info.max
    tolerance = TrainingSettings().growth_tolerance
    total = 0.0
    for project in evaluation.projects:
        size = objective.pick(project.heuristic_linked, project.heuristic_object)
        percent = project.percent(objective.name)
        total += size * (percent - _GROWTH_PENALTY * max(-percent - tolerance, 0)) / 100
    return total


def is_worth_delivering(evaluation: Evaluation, options: Options) -> bool:
    """Whether it beats the heuristic. For `tune`, which was given a policy, a draw is enough."""
    if options.command == "tune" and not evaluation.faults:
        return evaluation.total.percent(options.objective) >= 0
    return selection_score(evaluation, OBJECTIVES[options.objective]) > 0


def plain(policy: Policy) -> Policy:
    """`policy`, leaving every choice to LLVM, and so credited with no gains."""
    provenance = {**policy.provenance, "gains": msgspec.to_builtins(Gains())}
    return dataclasses.replace(policy.without_choices(), provenance=provenance)


def is_plain(policy: Policy) -> bool:
    """Whether it leaves every choice to LLVM."""
    return blob.encode(policy) == blob.encode(plain(policy))


def gains_of(policy: Policy, saved: int) -> Gains:
    """How the stages share the `saved` bytes of `policy`. The start gets any unexplained rest."""
    gains = Gains()
    with contextlib.suppress(msgspec.ValidationError):
        gains = msgspec.convert(policy.provenance.get("gains"), Gains)
    return dataclasses.replace(gains, start=gains.start + saved - gains.total)
