"""The folder that pretraining works in: its corpora, and what the heuristic makes of them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt import files
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.features.quantiles import Vocabulary, vocabulary_of
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.learn.run.schedule import count_modules
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Evaluation, Saving
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers
from pretraining.measurements import LOGGED, Rows, all_values, anchors

LANES = 2  # processes, which share the cores


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.wide, self.holdout = (
            load_projects([folder / split], find_llvm()) for split in ("wide", "holdout")
        )

    @contextlib.contextmanager
    def builder(self) -> Iterator[Builder]:
        with open_pool(Workers(jobs=max(Workers().count // LANES, 1))) as pool:
            yield Builder(pool, count_modules(self.wide))

    def trace_heuristic(self, project: Project) -> None:
        path = self._baseline(project)
        if path.exists():
            return
        with self.builder() as builder:
            (build,) = builder.build([project], advisor_for(builder.llvm, None, log_also=LOGGED))
        stored = Checkpoint({"object": build.object_bytes, "linked": build.linked_bytes})
        if project in self.wide:
            graph, index = CallGraph(build, builder.objective), self.wide.index(project)
            sample = anchors(graph, np.random.default_rng(index))
            sample.facts["project"] = index
            sample.write(stored, "anchors")
            stored.arrays["values"] = all_values(graph)
        stored.save(path)

    def vocabulary(self) -> Vocabulary:
        """Of every decision that the heuristic makes in the wide corpus."""
        path = self.folder / "vocabulary.npz"
        if not path.exists():
            values = [Checkpoint.load(self._baseline(p)).arrays["values"] for p in self.wide]
            Checkpoint({}, dict(vocabulary_of(LOGGED, np.concatenate(values)))).save(path)
        return Checkpoint.load(path).arrays

    def first_anchors(self) -> list[Rows]:
        return [Rows.read(Checkpoint.load(self._baseline(p)), "anchors") for p in self.wide]

    @property
    def sizes(self) -> NDArray[Any]:
        return np.array([self._bytes[project.name]["linked"] for project in self.wide])

    def compare(self, builds: Sequence[Build]) -> Evaluation:
        def saving(build: Build) -> Saving:
            name, modules = build.project.name, len(build.compiled)
            plain = self._bytes[name]
            objects = plain["object"], build.object_bytes
            return Saving(name, modules, *objects, plain["linked"], build.linked_bytes)

        return Evaluation(tuple(map(saving, builds)), ())

    def judge(self, policy: Policy, name: str) -> Evaluation:
        """On the held-out projects, by real links. The verdict is kept under `name`."""
        path = self.folder / "verdicts" / f"{name}.json"
        if not path.exists():
            with self.builder() as builder:
                builds = builder.build(self.holdout, advisor_for(builder.llvm, policy))
            files.write_json(path, dataclasses.asdict(self.compare(builds)))
        return files.decode(files.read_json(path), Evaluation, path, None)

    @functools.cached_property
    def _bytes(self) -> dict[str, dict[str, int]]:
        projects = (*self.wide, *self.holdout)
        return {p.name: Checkpoint.load(self._baseline(p)).facts for p in projects}

    def _baseline(self, project: Project) -> Path:
        return self.folder / "heuristic" / f"{project.name}.npz"


def weight(project: Project) -> int:
    """A guess of the time that building it takes."""
    return sum(module.bitcode.stat().st_size + 20_000 for module in project.modules)


def summary(evaluation: Evaluation) -> str:
    projects = ", ".join(f"{p.name} {p.linked_percent:.2f}" for p in evaluation.projects)
    return f"{evaluation.total.linked_percent:.2f}% ({projects})"
