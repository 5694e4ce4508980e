"""Compiles and links whole projects within a budget, and sets aside the modules that fail."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from compiler_opt.corpus.format import Project
from compiler_opt.policy.foreign import ForeignPolicy
from compiler_opt.policy.policy import NO_FRAME_BOUND, Policy
from compiler_opt.progress import Stage
from compiler_opt.rollout import comparison
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.budget import Budget
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.cache import Cache, Entry
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.jobs import Job, LinkJob, LinkOutput, Pool
from compiler_opt.rollout.linking import link_cost, part_of, require_linked
from compiler_opt.rollout.objective import LINKED, Objective
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.compile import PLAIN, Advisor, Compiled, CompileError
from compiler_opt.toolchain.link.partial import Icf, estimated_link
from compiler_opt.toolchain.link.recipe import Link
from compiler_opt.toolchain.link.replay import LinkError
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.threads import Threads

_FEW_LINKS = 4
# Reversed decisions can inline one function into another without end, and an LTO link then takes
# many minutes. So a rebuild's link is given up after so many times the first one's time.
_SLOWEST_LINK, _LEAST_LINK_SECONDS = 8, 30


@dataclass(frozen=True)
class Changes:
    """What to do again in one build. Everything else is kept."""

    modules: Mapping[int, Advisor] = field(default_factory=dict)  # by index in the project
    link: Advisor | None = None  # for LTO links, if it is not to be the build's own

    @staticmethod
    def everything(build: Build, advisor: Advisor) -> Changes:
        return Changes(dict.fromkeys(range(len(build.compiled)), advisor), advisor)


@dataclass(frozen=True)
class Side:
    """Who decides in one of several builds that are to be compared."""

    advisor: Advisor
    in_links_only: bool = False  # if so, the compiles before an LTO link are plain

    @staticmethod
    def deployed(llvm: Llvm, policy: Policy | ForeignPolicy) -> Side:
        """`policy` as a build gets it: under LTO, one without phases goes to the link alone."""
        return Side(advisor_for(llvm, policy), isinstance(policy, Policy) and policy.phases is None)

    def job(self, module: Module) -> Job:
        return Job(module, PLAIN if self.in_links_only and module.pre_link else self.advisor)


class Builder:
    """Compiles and links projects on a pool, and charges a budget for it.

    `modules` is the size of the corpus, and `icf` is for projects whose link is not known.

    A job whose result is in `cache` is not run. The budget pays for it all the same, so that the
    course of a run does not depend on what is cached.
    """

    def __init__(
        self,
        pool: Pool,
        modules: int,
        objective: Objective = LINKED,
        budget: Budget | None = None,
        icf: Icf = "all",
        cache: Cache | None = None,
    ) -> None:
        self.llvm, self.objective, self.budget = pool.llvm, objective, budget or Budget()
        self.failures = Failures(modules)
        self.stage: Stage | None = None
        self._banned: set[Module] = set()  # the modules set aside
        self._link_seconds: dict[Link, float] = {}  # of each LTO link, when it first ran
        self._pool, self._modules, self._icf, self._cache = pool, modules, icf, cache

    def afresh(self) -> Builder:
        """A builder on the same pool that has no cache, no budget and no module set aside."""
        return Builder(self._pool, self._modules, self.objective, icf=self._icf)

    def is_banned(self, module: Module) -> bool:
        return module in self._banned

    def compile(self, jobs: Sequence[Job]) -> list[Compiled | None]:
        """The result of each job; None if it failed, or its module was set aside before."""
        live = self._live({index: job.module for index, job in enumerate(jobs)})
        self.budget.spend(len(live))
        outcomes = self._run(jobs[index] for index in live)
        results = dict(zip(live, itertools.starmap(self._screened, outcomes), strict=True))
        return [results.get(index) for index in range(len(jobs))]

    def compile_each(
        self, modules: Sequence[Module], sides: Sequence[Side]
    ) -> Iterator[list[Compiled] | None]:
        """For each module in turn, every side's result; None if the module fails on any side."""
        self.budget.spend(len(modules) * len(sides))
        outcomes = self._run(side.job(module) for module in modules for side in sides)
        results = itertools.starmap(self._screened, outcomes)
        for _ in modules:
            row = list(filter(None, itertools.islice(results, len(sides))))
            yield row if len(row) == len(sides) else None

    def link_each(
        self, project: Project, rows: Sequence[Sequence[Compiled] | None], sides: Sequence[Side]
    ) -> list[Build]:
        """Each side's build, from the `rows` of `compile_each`. Failed modules are left out."""
        kept = {index: row for index, row in enumerate(rows) if row}
        project = part_of(project, kept)
        self.budget.spend(link_cost(project) * len(sides))

        def link(side: int) -> Build:
            return self._link(project, [row[side] for row in kept.values()], sides[side].advisor)

        with Threads(self._pool.width) as threads:
            builds = list(threads.map(link, range(len(sides))))
        self._advance(link_cost(project) * len(sides))
        return builds

    def build_each(
        self, projects: Sequence[Project], sides: Sequence[Side], logs: bool = True
    ) -> Iterator[list[Build]]:
        """For each project in turn, every side's build. Leaving out `logs` saves memory."""
        results = self.compile_each([m for project in projects for m in project.modules], sides)
        for project in projects:
            rows = [
                row and [c if logs else dataclasses.replace(c, decisions=None) for c in row]
                for row in itertools.islice(results, len(project.modules))
            ]
            if any(rows):
                yield self.link_each(project, rows, sides)

    def build(self, projects: Sequence[Project], advisor: Advisor) -> list[Build]:
        """Compiles every module, and links. Modules that are set aside are left out."""
        results = iter(self.compile([Job(m, advisor) for p in projects for m in p.modules]))
        builds: list[Build] = []
        for project in projects:
            rows = [[c] if c else None for c in itertools.islice(results, len(project.modules))]
            if any(rows):
                builds += map(require_linked, self.link_each(project, rows, [Side(advisor)]))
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

        List a build several times to try several changes of it at once. A build's changes are
        drawn, and paid for, while the builds before it compile. A build comes back with a
        `link_error` if it does not link, or if a module that plain clang compiles now fails. Any
        other module that fails is set aside, and keeps its object from `fallback`: given the
        heuristic's, it then saves nothing.
        """
        running: collections.deque[tuple[int, int]] = collections.deque()
        results: dict[tuple[int, int], Compiled | None] = {}
        link_advisors: list[Advisor] = []
        broken: dict[int, str] = {}

        def jobs() -> Iterator[Job]:
            for p, (build, change) in enumerate(zip(builds, changes, strict=True)):
                live = self._live({m: build.project.modules[m] for m in sorted(change.modules)})
                self.budget.spend(self.cost(build, change) - len(change.modules) + len(live))
                link_advisors.append(change.link or build.link_advisor)
                for m in live:
                    running.append((p, m))
                    yield Job(build.project.modules[m], change.modules[m])

        def finish(p: int) -> Build:
            build, spare = builds[p], (fallback or builds)[p]
            if p in broken:
                return Build(build.project, build.compiled, {}, link_error=broken[p])
            compiled = tuple(
                spare.compiled[m]
                if self.is_banned(module)
                else results.pop((p, m), None) or build.compiled[m]
                for m, module in enumerate(build.project.modules)
            )
            if compiled == build.compiled and (
                link_advisors[p] == build.link_advisor or not build.has_lto
            ):
                return build
            return self._link(build.project, compiled, link_advisors[p], build)

        def compiled_projects() -> Iterator[int]:
            finished = 0
            for job, outcome in self._run(jobs()):
                p, m = running.popleft()
                if isinstance(outcome, Compiled) or not (p in broken or self._compiles(job.module)):
                    results[p, m] = self._screened(job, outcome)
                else:
                    broken.setdefault(p, f"under this policy, {outcome.message}")
                yield from range(finished, p)
                finished = p
            yield from range(finished, len(builds))

        with Threads(self._pool.width) as threads:
            # A few quick links are done in turn, so that the caller has each build while clang
            # works on the next.
            in_turn = len(builds) <= _FEW_LINKS and not any(build.has_lto for build in builds)
            finished = (map if in_turn else threads.map)(finish, compiled_projects())
            for index, build in enumerate(finished):
                self._advance(0 if build is builds[index] else link_cost(build.project))
                yield build

    def compare(
        self,
        baseline: Sequence[Build],
        builds: Sequence[Build],
        max_frame_growth: int = NO_FRAME_BOUND,
    ) -> Evaluation:
        """The sizes of `builds` beside those of `baseline`, with any objection to them."""
        pairs = zip(baseline, builds, strict=True)
        parts = [comparison.compare(self.llvm, *pair, max_frame_growth) for pair in pairs]
        return comparison.combine(parts, self.failures.set_aside)

    def remember(self, builds: Sequence[Build], advisor: Advisor) -> list[str]:
        """Caches `builds` as what `advisor` makes, and gives the names of the cache's files."""
        entries: list[Entry] = []
        for build in builds:
            pairs = zip(build.project.modules, build.compiled, strict=True)
            entries += [(Job(m, advisor), done) for m, done in pairs if not self.is_banned(m)]
            entries += [(_link_job(build, k, advisor), _output(build, k)) for k in build.linked]
        return self._cache.put(entries) if self._cache else []

    def _link(
        self,
        project: Project,
        compiled: Sequence[Compiled],
        advisor: Advisor,
        previous: Build | None = None,
    ) -> Build:
        """Links with `advisor` deciding in LTO. A link that `previous` did is not run again."""
        build = Build(project, tuple(compiled), {}, advisor)
        for link in project.links or (
            estimated_link(self.llvm, project.name, build.objects, self._icf),
        ):
            job = _link_job(build, link, advisor)
            if (
                previous
                and link in previous.linked
                and job == _link_job(previous, link, previous.link_advisor)
            ):
                output: LinkOutput | LinkError = _output(previous, link)
            else:
                cached = self._cache and self._cache.get(job, LinkOutput)
                output = cached or self._run_link(job, is_rebuild=previous is not None)
            if isinstance(output, LinkError):
                return Build(project, build.compiled, {}, advisor, link_error=output.message)
            build = dataclasses.replace(
                build,
                linked={**build.linked, link: output.linked},
                link_logs={**build.link_logs, link: output.logs},
            )
        return build

    def _run_link(self, job: LinkJob, is_rebuild: bool) -> LinkOutput | LinkError:
        if is_rebuild and (first := self._link_seconds.get(job.link)):
            job = dataclasses.replace(job, seconds=max(_SLOWEST_LINK * first, _LEAST_LINK_SECONDS))
        start = time.monotonic()
        output = self._pool.link(job)
        if job.link.lto and isinstance(output, LinkOutput):
            self._link_seconds.setdefault(job.link, time.monotonic() - start)
        return output

    def _live(self, modules: Mapping[int, Module]) -> list[int]:
        """The keys of the modules that are not set aside.

        The largest come first, so that no core is left with a long compile at the end.
        """
        live = [index for index, module in modules.items() if not self.is_banned(module)]
        return sorted(live, key=lambda index: -modules[index].bitcode.stat().st_size)

    def _run(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Compiled | CompileError]]:
        """Each job in order, with its outcome from the cache or the pool."""
        drawn: collections.deque[tuple[Job, Compiled | None]] = collections.deque()

        def uncached() -> Iterator[Job]:
            for job in jobs:
                drawn.append((job, self._cache.get(job, Compiled) if self._cache else None))
                if drawn[-1][1] is None:
                    yield job

        for outcome in itertools.chain(self._pool.run(uncached()), [None]):
            while drawn and (cached := drawn[0][1]):
                self._advance(1)
                yield drawn.popleft()[0], cached
            if outcome is not None:
                self._advance(1)
                yield drawn.popleft()[0], outcome

    def _screened(self, job: Job, outcome: Compiled | CompileError) -> Compiled | None:
        """A good compile's result. A failed one sets its module aside."""
        if (result := self.failures.screen(outcome)) is None:
            self._banned.add(job.module)
        return result

    def _compiles(self, module: Module) -> bool:
        """Whether plain clang compiles the module, so that a failure is the policy's."""
        if self.is_banned(module):
            return False
        return isinstance(next(self._pool.run([Job(module, PLAIN)])), Compiled)

    def _advance(self, compiles: int) -> None:
        if self.stage:
            self.stage.advance(compiles)


def _link_job(build: Build, link: Link, advisor: Advisor) -> LinkJob:
    objects = build.objects
    libraries = {k.artefact: v.binary for k, v in build.linked.items() if k.artefact in link.needs}
    advisor = advisor if link.takes_policy else PLAIN
    return LinkJob(link, {name: objects[name] for name in link.modules}, libraries, advisor)


def _output(build: Build, link: Link) -> LinkOutput:
    return LinkOutput(build.linked[link], tuple(build.link_logs.get(link, ())))
