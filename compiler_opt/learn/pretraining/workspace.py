"""The folder that pretraining works in: its corpora, and their builds under the heuristic."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt import files
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.features.quantiles import Vocabulary, vocabulary_of
from compiler_opt.learn.pretraining.measurements import LOGGED, Rows, all_values, anchors
from compiler_opt.learn.run import selection
from compiler_opt.learn.run.checkpoint import Checkpoint, digest_policy
from compiler_opt.learn.run.inputs import digest_projects, record
from compiler_opt.learn.run.schedule import count_modules
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.compile import Advisor
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers

_STARTUP_BYTES = 20_000  # starting clang takes as long as compiling this much bitcode


@dataclass(frozen=True)
class Schedule:
    rounds: int = 30  # of each collector
    groups: int = 6  # rounds in one pass over the corpus
    own_rounds: int = 24  # after these, a collector measures around a refit, to find its mistakes
    refit_steps: int = 16_000
    candidates: int = 3  # refits, from different seeds, among which the held-out projects choose


class Workspace:
    """Refuses a `folder` whose work was done on other corpora, or with another clang."""

    def __init__(
        self,
        folder: Path,
        training: Sequence[files.StrPath],
        holdout: Sequence[files.StrPath],
        schedule: Schedule = Schedule(),
    ) -> None:
        self.folder, self.schedule, self.llvm = folder, schedule, find_llvm()
        self.training, self.holdout = (load_projects(c, self.llvm) for c in (training, holdout))
        self.groups = min(schedule.groups, len(self.training))
        corpora = {"corpus": self.training, "validate": self.holdout}
        digests = {name: digest_projects(projects) for name, projects in corpora.items()}
        record(folder, {"command": "pretrain", "clang": self.llvm.version, **digests})

    @contextlib.contextmanager
    def builder(self) -> Iterator[Builder]:
        """With half of the cores, since two processes work side by side."""
        with open_pool(Workers(jobs=max(Workers().count // 2, 1))) as pool:
            yield Builder(pool, count_modules([*self.training, *self.holdout]))

    def trace_heuristic(self, project: Project) -> None:
        if self._baseline(project).exists():
            return
        with self.builder() as builder:
            builds = builder.build([project], advisor_for(self.llvm, None, log_also=LOGGED))
        stored = Checkpoint({"bytes": sum(map(builder.objective.size, builds))})
        stored.put_builds("builds", builds)
        if project in self.training:
            graph, index = CallGraph(builds[0], builder.objective), self.training.index(project)
            sample = anchors(graph, np.random.default_rng(index))
            sample.facts["project"] = index
            sample.write(stored, "anchors")
            stored.arrays["values"] = all_values(graph)
        stored.save(self._baseline(project))

    def vocabulary(self) -> Vocabulary:
        """Of every decision that the heuristic makes in the training projects."""
        path = self.folder / "state" / "vocabulary.npz"
        if not path.exists():
            values = [stored.arrays["values"] for stored in self._traced()]
            Checkpoint({}, dict(vocabulary_of(LOGGED, np.concatenate(values)))).save(path)
        return Checkpoint.load(path).arrays

    def first_anchors(self) -> list[Rows]:
        return [Rows.read(stored, "anchors") for stored in self._traced()]

    @functools.cached_property
    def sizes(self) -> NDArray[Any]:
        """Each training project's bytes under the heuristic."""
        return np.array([stored.facts["bytes"] for stored in self._traced()])

    def build(
        self, builder: Builder, projects: Sequence[Project], advisor: Advisor
    ) -> tuple[list[Build], Evaluation]:
        """A module that fails under `advisor` keeps the heuristic's object, and saves nothing."""
        stored = (Checkpoint.load(self._baseline(project)) for project in projects)
        baseline = [b for s in stored for b in s.get_builds("builds", projects, builder)]
        everything = (Changes.everything(build, advisor) for build in baseline)
        builds = list(builder.rebuild(baseline, everything))
        return builds, selection.compare(builder, baseline, builds)

    def evaluate(self, policy: Policy) -> Evaluation:
        """On the held-out projects. A complete result is kept, under a digest of the policy."""
        path = self.folder / "evaluations" / f"{digest_policy(policy)}.json"
        if path.exists():
            return files.decode(files.read_json(path), Evaluation, path)
        with self.builder() as builder:
            _, evaluation = self.build(builder, self.holdout, advisor_for(self.llvm, policy))
        if not evaluation.set_aside:
            files.write_json(path, dataclasses.asdict(evaluation))
        return evaluation

    def round_file(self, kind: str, number: int) -> Path:
        return self.folder / f"state-{kind}" / f"round-{number}.npz"

    def _traced(self) -> Iterator[Checkpoint]:
        return (Checkpoint.load(self._baseline(project)) for project in self.training)

    def _baseline(self, project: Project) -> Path:
        split = "training" if project in self.training else "holdout"
        return self.folder / "state" / f"{split}-{project.name}.npz"


def build_time(project: Project) -> int:
    """A guess, in bytes of bitcode."""
    return sum(module.bitcode.stat().st_size + _STARTUP_BYTES for module in project.modules)


def summary(evaluation: Evaluation) -> str:
    projects = ", ".join(f"{p.name} {p.linked_percent:.2f}" for p in evaluation.projects)
    return f"{evaluation.total.linked_percent:.2f}% ({projects})"
