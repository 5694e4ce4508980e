"""Cross-validation over whole projects, by real builds."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from compiler_opt.corpus.format import Project
from compiler_opt.learn.pretraining.corpus import project_of
from compiler_opt.learn.pretraining.teacher import known_to_teacher
from compiler_opt.learn.pretraining.workspace import Workspace, bitcode_bytes
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.savings import Evaluation, Saving, mean_saving

_MOST_JUDGED = 450_000  # bytes of bitcode
_WORST_SHARE = 0.25  # of the worst project's growth, which is taken off the mean


@dataclass(frozen=True)
class Verdict:
    """How some builds fare under policies that never saw their projects."""

    builds: Sequence[Saving]
    is_broken: bool = False  # whether one of them no longer links

    @staticmethod
    def of(evaluations: Sequence[Evaluation]) -> Verdict:
        builds = [saving for evaluation in evaluations for saving in evaluation.projects]
        return Verdict(builds, any(evaluation.link_errors for evaluation in evaluations))

    def means(self) -> dict[str, float]:
        """The geometric mean of each project's builds, in percent."""
        projects = collections.defaultdict(list)
        for build in self.builds:
            projects[project_of(build.name)].append(build.linked_percent)
        return {name: mean_saving(percents) for name, percents in projects.items()}

    @property
    def mean(self) -> float:
        """Over projects, so that one with many builds counts no more."""
        return mean_saving(self.means().values())

    @property
    def score(self) -> float:
        growth = min(0, *self.means().values())
        return -math.inf if self.is_broken else self.mean + _WORST_SHARE * growth

    def __str__(self) -> str:
        worst, percent = min(self.means().items(), key=lambda pair: pair[1])
        grown = sum(build.saved < 0 for build in self.builds)
        return (
            f"mean {self.mean:.2f}% of {len(self.means())} projects, worst {worst} {percent:.2f}%; "
            f"{grown} of {len(self.builds)} builds grow"
        )


def folds_of(workspace: Workspace) -> list[set[str]]:
    """The projects that the teacher never saw, dealt out in turn."""
    names = sorted({project_of(build.name) for build in workspace.training} - known_to_teacher())
    count = workspace.schedule.folds
    return [set(names[fold::count]) for fold in range(min(count, len(names)))]


def builds_in(workspace: Workspace, fold: Collection[str]) -> list[Project]:
    """Those that are quick to judge. The `holdout` split stands for large programs."""
    own = (build for build in workspace.training if project_of(build.name) in fold)
    return [build for build in own if bitcode_bytes(build) <= _MOST_JUDGED]


def cross_validate(workspace: Workspace, fit: Callable[[frozenset[str]], Policy]) -> Verdict:
    """`fit` makes a policy without the projects that it is given."""
    folds = map(frozenset, folds_of(workspace))
    return Verdict.of([workspace.evaluate(fit(fold), builds_in(workspace, fold)) for fold in folds])
