"""The folder that pretraining works in: its measurements, and verdicts on the held-out projects."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt import files
from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.checkpoint import Checkpoint, digest_policy
from compiler_opt.learn.pretraining.corpus import project_of
from compiler_opt.learn.pretraining.measurements import Rows
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.cache import Cache, digest_projects
from compiler_opt.rollout.linking import count_modules
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers

_LARGE, _SMALL = 1_200_000, 200_000  # bytes of bitcode


def bitcode_bytes(project: Project) -> int:
    return sum(module.bitcode.stat().st_size for module in project.modules)


def is_large(project: Project) -> bool:
    return bitcode_bytes(project) > _LARGE


@dataclass(frozen=True)
class Schedule:
    rounds: int = 2  # passes over the training builds, each under a policy fitted to the last
    searches: int = 2  # steps of tuning, for each build in a round
    large_trials: int = 2  # builds with flips, which are all that a large one gets
    steps: int = 3000  # of a fit of the network for calls
    pass_steps: int = 1000  # of a fit of the network for passes
    folds: int = 3  # of cross-validation


@dataclass(frozen=True)
class Collected:
    """What some rounds have yielded. The fact `project` of a row is the index of its build."""

    measured: Rows
    anchors: Rows
    projects: NDArray[np.str_]  # of each training build
    sizes: NDArray[Any]  # the same, in bytes
    compiles: int


class Workspace:
    """Refuses a `folder` whose work was done on other projects, or with another clang."""

    def __init__(
        self,
        folder: Path,
        training: Sequence[Project],
        holdout: Sequence[Project],
        schedule: Schedule = Schedule(),
    ) -> None:
        self.folder, self.schedule, self.llvm = folder, schedule, find_llvm()
        self.training, self.holdout = training, holdout
        digests = {"corpus": digest_projects(training), "validate": digest_projects(holdout)}
        inputs = {"format_version": 1, "command": "pretrain", "clang": self.llvm.version, **digests}
        path = folder / "inputs.json"
        before = files.read_json(path) if any(folder.glob("state*/*")) else inputs
        if changed := [name for name in inputs if before.get(name) != inputs[name]]:
            raise CompilerOptError(
                f"cannot resume the run in {folder}: {changed[0]} has changed",
                "use a new folder",
            )
        files.write_json(path, inputs)

    @contextlib.contextmanager
    def builder(self, jobs: int | None = None) -> Iterator[Builder]:
        with open_pool(Workers(jobs=jobs)) as pool:
            cache = Cache(self.folder / "state", pool.llvm)
            yield Builder(pool, count_modules([*self.training, *self.holdout]), cache=cache)

    def in_round(self, number: int) -> list[int]:
        """The indices of the training builds that a round measures. After the first, the small."""
        return [i for i, p in enumerate(self.training) if not number or bitcode_bytes(p) <= _SMALL]

    def round_file(self, number: int, project: Project) -> Path:
        return self.folder / f"state-{number}" / f"{project.name}.npz"

    def collected(self, rounds: int) -> Collected:
        """What was measured in the first `rounds` passes over the training projects."""
        parts: dict[str, list[Rows]] = {"measured": [], "anchors": []}
        sizes, compiles = np.zeros(len(self.training)), 0
        for number in range(rounds):
            for index in self.in_round(number):
                stored = Checkpoint.load(self.round_file(number, self.training[index]))
                sizes[index], compiles = stored.facts["bytes"], compiles + stored.facts["compiles"]
                for name, found in parts.items():
                    found.append(Rows.read(stored, name))
                    found[-1].facts["project"], found[-1].facts["round"] = index, number
        projects = np.array([project_of(build.name) for build in self.training])
        measured, anchors = map(Rows.join, parts.values())
        return Collected(measured, anchors, projects, sizes, compiles)

    def evaluate(self, policy: Policy, projects: Sequence[Project]) -> Evaluation:
        """On held-out `projects`. A complete result is kept, under a digest of both.

        A module that fails keeps the heuristic's object, and saves nothing.
        """
        names = name_key(" ".join(project.name for project in projects))
        path = self.folder / "evaluations" / f"{digest_policy(policy)}-{names:x}.json"
        if path.exists():
            return files.load(path, Evaluation)
        with self.builder() as builder:
            heuristic = advisor_for(self.llvm, None)
            builder.remember(baseline := builder.build(projects, heuristic), heuristic)
            advisor = advisor_for(self.llvm, policy)
            builds = builder.rebuild(baseline, (Changes.everything(b, advisor) for b in baseline))
            evaluation = builder.compare(baseline, list(builds))
        if not evaluation.set_aside:
            files.write_json(path, dataclasses.asdict(evaluation))
        return evaluation
