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
from compiler_opt.learn.pretraining.measurements import Rows
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.cache import Cache, digest_projects
from compiler_opt.rollout.linking import count_modules
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers


@dataclass(frozen=True)
class Schedule:
    rounds: int = 3  # passes over the training projects, each under a policy fitted to the last
    trials: int = 3  # builds with flips, for each project in a round
    lto_trials: int = 2  # the same where a build takes an LTO link
    steps: int = 16_000  # of a fit for shipping; one between rounds takes half
    candidates: int = 2  # fits, from different seeds, among which the held-out projects choose


@dataclass(frozen=True)
class Collected:
    """What some rounds have yielded."""

    measured: Rows
    anchors: Rows
    sizes: NDArray[Any]  # of each training project, in bytes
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

    def round_file(self, number: int, project: Project) -> Path:
        return self.folder / f"state-{number}" / f"{project.name}.npz"

    def collected(self, rounds: int) -> Collected:
        """What was measured in the first `rounds` passes over the training projects."""
        parts: dict[str, list[Rows]] = {"measured": [], "anchors": []}
        sizes, compiles = np.zeros(len(self.training)), 0
        for number in range(rounds):
            for index, project in enumerate(self.training):
                stored = Checkpoint.load(self.round_file(number, project))
                sizes[index], compiles = stored.facts["bytes"], compiles + stored.facts["compiles"]
                for name, found in parts.items():
                    found.append(Rows.read(stored, name))
                    found[-1].facts["project"], found[-1].facts["round"] = index, number
        return Collected(Rows.join(parts["measured"]), Rows.join(parts["anchors"]), sizes, compiles)

    def evaluate(self, policy: Policy, projects: Sequence[Project]) -> Evaluation:
        """On held-out `projects`. A complete result is kept, under a digest of the policy.

        A module that fails keeps the heuristic's object, and saves nothing.
        """
        path = self.folder / "evaluations" / f"{digest_policy(policy)}.json"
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
