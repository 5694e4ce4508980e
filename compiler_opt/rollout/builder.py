"""Where a run's compiles happen: it counts them, and sets aside modules that fail."""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable, Iterator, Sequence

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.corpus.format import Project
from compiler_opt.progress import Stage
from compiler_opt.rollout.build import Build, Objective, link_project
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.jobs import Job, Pool
from compiler_opt.toolchain.compile import Advisor, Compiled, CompileError
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.module import Module

# (project's index, module's index) -> how to compile it, or None to keep what was built before.
Choice = Callable[[int, int], Advisor]


class Builder:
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

    def graph(self, build: Build) -> CallGraph:
        return CallGraph(build, self.objective, self.icf != "none")

    def compile(self, jobs: Sequence[Job]) -> list[Compiled | None]:
        """The result of each job; None if its module is, or now gets, set aside."""
        live = self._live([job.module for job in jobs])
        results: list[Compiled | None] = [None] * len(jobs)
        for index, outcome in zip(live, self._pool.run(jobs[i] for i in live), strict=True):
            results[index] = self._accept(jobs[index].module, outcome)
        return results

    def _live(self, modules: Sequence[Module]) -> list[int]:
        """Those not set aside. Largest first, so that no core ends with a long compile."""
        live = [index for index, module in enumerate(modules) if not self.is_banned(module)]
        return sorted(live, key=lambda index: -modules[index].bitcode.stat().st_size)

    def _accept(self, module: Module, outcome: Compiled | CompileError) -> Compiled | None:
        self.compiles += 1
        result = self.failures.screen(outcome)
        if result is None:
            self.banned.add(str(module.bitcode))
        if self.stage:
            self.stage.advance()
        return result

    def is_banned(self, module: Module) -> bool:
        return str(module.bitcode) in self.banned

    def build(self, projects: Sequence[Project], advisor: Advisor) -> list[Build]:
        """Compiles and links. Modules that are set aside are left out."""
        results = iter(self.compile([Job(m, advisor) for p in projects for m in p.modules]))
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
        return list(self.rebuild_each(builds, choose, fallback))

    def rebuild_each(
        self, builds: Sequence[Build], choose: Choice, fallback: Sequence[Build] | None = None
    ) -> Iterator[Build]:
        """`rebuild`, a project at a time. The cores compile on while one is chosen for, or used."""
        places = [(p, m) for p, b in enumerate(builds) for m in self._live(b.project.modules)]
        running: collections.deque[tuple[int, int]] = collections.deque()
        results: dict[tuple[int, int], Compiled | None] = {}

        def jobs() -> Iterator[Job]:
            for p, m in places:
                if (advisor := choose(p, m)) is not None:
                    running.append((p, m))
                    yield Job(builds[p].project.modules[m], advisor)

        def finish(p: int) -> Build:
            build, spare = builds[p], (fallback or builds)[p]
            compiled = tuple(
                spare.compiled[m]
                if self.is_banned(module)
                else results.get((p, m)) or build.compiled[m]
                for m, module in enumerate(build.project.modules)
            )
            return build if compiled == build.compiled else self.link(build.project, compiled)

        finished = 0
        for outcome in self._pool.run(jobs()):
            p, m = running.popleft()
            results[p, m] = self._accept(builds[p].project.modules[m], outcome)
            yield from map(finish, range(finished, p))
            finished = p
        yield from map(finish, range(finished, len(builds)))

    def link(self, project: Project, compiled: Sequence[Compiled]) -> Build:
        return link_project(self.llvm, project, compiled, self.icf)
