"""Compiles and links whole projects within a budget, and sets aside the modules that fail."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from compiler_opt.corpus.format import Project
from compiler_opt.progress import Stage
from compiler_opt.rollout.budget import Budget
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.jobs import Job, Pool
from compiler_opt.rollout.linking import Linker, link_cost, part_of, require_linked
from compiler_opt.rollout.objective import LINKED, Objective
from compiler_opt.rollout.recall import RecallingPool
from compiler_opt.toolchain.compile import Advisor, Compiled, CompileError
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.threads import Threads

_FEW_LINKS = 4


@dataclass(frozen=True)
class Changes:
    """What to do again in one build. Everything else is kept."""

    modules: Mapping[int, Advisor] = field(default_factory=dict)  # by index in the project
    link: Advisor | None = None  # for LTO links, if it is not to be the build's own

    @staticmethod
    def everything(build: Build, advisor: Advisor) -> Changes:
        return Changes(dict.fromkeys(range(len(build.compiled)), advisor), advisor)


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
        self.linker = Linker(pool.llvm, pool.workers, icf)
        self._pool = pool

    def is_banned(self, module: Module) -> bool:
        return str(module.bitcode) in self.banned

    @contextlib.contextmanager
    def recalling(self, known: Mapping[Module, Compiled]) -> Iterator[None]:
        """In the block these modules are not compiled: their `known` results are taken."""
        pool, self._pool = self._pool, RecallingPool(self._pool, known)
        try:
            yield
        finally:
            self._pool = pool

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
            good = {index: done for index in range(len(project.modules)) if (done := next(results))}
            if good:
                self.budget.spend(link_cost(project))
                build = self.linker.link(part_of(project, good), list(good.values()), advisor)
                builds.append(require_linked(build))
                self._advance(link_cost(project))
        return builds

    def cost(self, build: Build, changes: Changes) -> int:
        """The most compiles that these changes take."""
        relinks = changes.modules or changes.link not in (None, build.link_advisor)
        return len(changes.modules) + (link_cost(build.project) if relinks else 0)

    def rebuild(
        self,
        builds: Sequence[Build],
        changes: Iterable[Changes],
        fallback: Sequence[Build] | None = None,
    ) -> Iterator[Build]:
        """Each of `builds` with its changes; the very same object if there are none.

        A build's changes are drawn, and paid for, while the builds before it compile. A module that
        is set aside keeps its object from `fallback`: given the heuristic's, it then saves nothing.
        A build that does not link comes back with its `link_error`.
        """
        running: collections.deque[tuple[int, int, Job]] = collections.deque()
        results: dict[tuple[int, int], Compiled | None] = {}
        link_advisors: list[Advisor] = []

        def jobs() -> Iterator[Job]:
            for p, (build, change) in enumerate(zip(builds, changes, strict=True)):
                live = self._live({m: build.project.modules[m] for m in sorted(change.modules)})
                self.budget.spend(self.cost(build, change) - len(change.modules) + len(live))
                link_advisors.append(change.link or build.link_advisor)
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
            if compiled == build.compiled and (
                link_advisors[p] == build.link_advisor or not build.has_lto
            ):
                return build
            return self.linker.link(build.project, compiled, link_advisors[p], build)

        def compiled_projects() -> Iterator[int]:
            finished = 0
            for outcome in self._pool.run(jobs()):
                p, m, job = running.popleft()
                results[p, m] = self._accept(job, outcome)
                yield from range(finished, p)
                finished = p
            yield from range(finished, len(builds))

        with Threads(self._pool.workers.count) as threads:
            # A few quick links are done in turn, so that the caller has each build while clang
            # works on the next.
            in_turn = len(builds) <= _FEW_LINKS and not any(build.has_lto for build in builds)
            finished = (map if in_turn else threads.map)(finish, compiled_projects())
            for index, build in enumerate(finished):
                self._advance(0 if build is builds[index] else link_cost(build.project))
                yield build

    def _live(self, modules: Mapping[int, Module]) -> list[int]:
        """The keys of those not set aside. Largest first, so no core ends with a long compile."""
        live = [index for index, module in modules.items() if not self.is_banned(module)]
        return sorted(live, key=lambda index: -modules[index].bitcode.stat().st_size)

    def _accept(self, job: Job, outcome: Compiled | CompileError) -> Compiled | None:
        result = self.failures.screen(outcome)
        if result is None:
            self.banned.add(str(job.module.bitcode))
        self._advance(1)
        return result

    def _advance(self, compiles: int) -> None:
        if self.stage:
            self.stage.advance(compiles)
