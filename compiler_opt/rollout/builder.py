"""Compiles and links whole projects within a budget, and sets aside the modules that fail."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from compiler_opt.corpus.format import Project
from compiler_opt.progress import Stage
from compiler_opt.rollout.budget import Budget
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.jobs import Job, Pool
from compiler_opt.rollout.objective import LINKED, Objective
from compiler_opt.toolchain.compile import Advisor, Compiled, CompileError
from compiler_opt.toolchain.link import Icf, partial_link, run_link
from compiler_opt.toolchain.module import Module


@dataclass(frozen=True)
class Changes:
    """What to do again in one build. Everything else is kept."""

    modules: Mapping[int, Advisor] = field(default_factory=dict)  # by index in the project


class Builder:
    """`modules` is the size of the corpus, and `icf` is for projects whose link is not known."""

    def __init__(
        self,
        pool: Pool,
        modules: int,
        objective: Objective = LINKED,
        budget: Budget | None = None,
        icf: Icf = "all",
    ) -> None:
        self.llvm, self.objective, self.modules = pool.llvm, objective, modules
        self.budget = budget or Budget()
        self.failures = Failures(modules)
        self.banned: set[str] = set()  # bitcode paths of the modules set aside
        self.stage: Stage | None = None
        self._pool, self._icf = pool, icf

    def is_banned(self, module: Module) -> bool:
        return str(module.bitcode) in self.banned

    def compile(self, jobs: Sequence[Job]) -> list[Compiled | None]:
        """The result of each job; None if its module is, or now gets, set aside."""
        live = self._live({index: job.module for index, job in enumerate(jobs)})
        self.budget.spend(len(live))
        results: list[Compiled | None] = [None] * len(jobs)
        for index, outcome in zip(live, self._pool.run(jobs[i] for i in live), strict=True):
            results[index] = self._accept(jobs[index], outcome)
        return results

    def build(self, projects: Sequence[Project], advisor: Advisor) -> list[Build]:
        """Compiles every module, and links. Modules that are set aside are left out."""
        results = iter(self.compile([Job(m, advisor) for p in projects for m in p.modules]))
        builds = []
        for project in projects:
            good = [(module, result) for module in project.modules if (result := next(results))]
            if good:
                modules, compiled = zip(*good, strict=True)
                builds.append(self.link(Project(project.name, modules), compiled))
        return builds

    def cost(self, build: Build, changes: Changes) -> int:
        """The most compiles that these changes take."""
        return len(changes.modules)

    def rebuild(
        self,
        builds: Sequence[Build],
        changes: Iterable[Changes],
        fallback: Sequence[Build] | None = None,
    ) -> Iterator[Build]:
        """Each of `builds` with its changes; the very same object if there are none.

        A build's changes are drawn, and paid for, while the builds before it compile. A module that
        is set aside keeps its object from `fallback`: given the heuristic's, it then saves nothing.
        """
        running: collections.deque[tuple[int, int, Job]] = collections.deque()
        results: dict[tuple[int, int], Compiled | None] = {}

        def jobs() -> Iterator[Job]:
            for p, (build, change) in enumerate(zip(builds, changes, strict=True)):
                live = self._live({m: build.project.modules[m] for m in sorted(change.modules)})
                self.budget.spend(len(live))
                for m in live:
                    running.append((p, m, Job(build.project.modules[m], change.modules[m])))
                    yield running[-1][2]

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
            p, m, job = running.popleft()
            results[p, m] = self._accept(job, outcome)
            yield from map(finish, range(finished, p))
            finished = p
        yield from map(finish, range(finished, len(builds)))

    def link(self, project: Project, compiled: Sequence[Compiled]) -> Build:
        objects = {m.name: c.object_file for m, c in zip(project.modules, compiled, strict=True)}
        link = partial_link(project.name, list(objects), self._icf)
        return Build(project, tuple(compiled), {link: run_link(self.llvm, link, objects, {})})

    def _live(self, modules: Mapping[int, Module]) -> list[int]:
        """The keys of those not set aside. Largest first, so no core ends with a long compile."""
        live = [index for index, module in modules.items() if not self.is_banned(module)]
        return sorted(live, key=lambda index: -modules[index].bitcode.stat().st_size)

    def _accept(self, job: Job, outcome: Compiled | CompileError) -> Compiled | None:
        result = self.failures.screen(outcome)
        if result is None:
            self.banned.add(str(job.module.bitcode))
        if self.stage:
            self.stage.advance()
        return result
