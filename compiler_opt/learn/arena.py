"""Where a run's compiles happen: it counts them, and sets aside modules that fail."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

from compiler_opt.corpus.format import Project
from compiler_opt.learn.graph import Graph
from compiler_opt.progress import Stage
from compiler_opt.rollout.build import Build, Objective, link_project
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.pool import Job, Pool
from compiler_opt.toolchain.compile import Compiled, Steering
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.module import Module

# (project's index, module's index) -> how to compile it, or None to keep what was built before.
Choice = Callable[[int, int], Steering]


class Arena:
    def __init__(self, pool: Pool, icf: Icf, objective: Objective, modules: int) -> None:
        self.llvm = pool.llvm
        self.icf, self.objective = icf, objective
        self.modules = modules
        self.compiles = 0
        self.ceiling = sys.maxsize  # the count that a learner's exploration must stay within
        self.failures = Failures(modules)
        self.banned: set[str] = set()  # bitcode paths of the modules set aside
        self.stage: Stage | None = None
        self._pool = pool

    @property
    def allowance(self) -> int:
        return max(self.ceiling - self.compiles, 0)

    def graph(self, build: Build) -> Graph:
        return Graph(build, self.objective, self.icf != "none")

    def compile(self, jobs: Sequence[Job]) -> list[Compiled | None]:
        """The result of each job; None if its module is, or now gets, set aside."""
        live = [index for index, job in enumerate(jobs) if not self.is_banned(job.module)]
        # Largest first, so that no core is left with a long compile at the end.
        live.sort(key=lambda index: -jobs[index].module.bitcode.stat().st_size)
        results: list[Compiled | None] = [None] * len(jobs)
        for index, outcome in zip(live, self._pool.run(jobs[i] for i in live), strict=True):
            self.compiles += 1
            results[index] = self.failures.screen(outcome)
            if results[index] is None:
                self.banned.add(str(jobs[index].module.bitcode))
            if self.stage:
                self.stage.advance()
        return results

    def is_banned(self, module: Module) -> bool:
        return str(module.bitcode) in self.banned

    def build(self, projects: Sequence[Project], steering: Steering) -> list[Build]:
        """Compiles and links. Modules that are set aside are left out."""
        results = iter(self.compile([Job(m, steering) for p in projects for m in p.modules]))
        builds = []
        for project in projects:
            good = [(module, result) for module in project.modules if (result := next(results))]
            if good:
                modules, compiled = zip(*good, strict=True)
                builds.append(self.link(Project(project.name, modules), compiled))
        return builds

    def rebuild(
        self, builds: Sequence[Build], choose: Choice, fallback: Sequence[Build] | None = None
    ) -> list[Build]:
        """Compiles the chosen modules again, and links.

        A module that is set aside keeps its object from `fallback`: given the heuristic's builds,
        it then saves nothing.
        """
        jobs = {
            (p, m): Job(module, steering)
            for p, build in enumerate(builds)
            for m, module in enumerate(build.project.modules)
            if (steering := choose(p, m)) is not None
        }
        results = dict(zip(jobs, self.compile(list(jobs.values())), strict=True))
        rebuilt = []
        for p, (build, spare) in enumerate(zip(builds, fallback or builds, strict=True)):
            compiled = tuple(
                spare.compiled[m]
                if self.is_banned(module)
                else results.get((p, m)) or build.compiled[m]
                for m, module in enumerate(build.project.modules)
            )
            same = compiled == build.compiled
            rebuilt.append(build if same else self.link(build.project, compiled))
        return rebuilt

    def link(self, project: Project, compiled: Sequence[Compiled]) -> Build:
        return link_project(self.llvm, project, compiled, self.icf)
