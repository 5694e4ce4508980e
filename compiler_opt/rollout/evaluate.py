"""Measures policies against plain clang, by real compiles and links."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from compiler_opt import progress
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.corpus.profiles import require_profile
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath
from compiler_opt.policy.foreign import ForeignPolicy
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for, as_cold_only, load_any_policy
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.comparison import combine, compare
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.linking import Linker, part_of, require_linked
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Evaluation, Gains
from compiler_opt.toolchain.compile import PLAIN, Advisor, Compiled
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.threads import Threads
from compiler_opt.toolchain.workers import Workers


@dataclass(frozen=True)
class Comparison:
    """Policies measured on the same modules: one that fails under any of them counts for none."""

    evaluations: Mapping[str, Evaluation]  # by the policy's name, in the order given
    clang: str
    icf: Icf


def evaluate(
    corpora: StrPath | Sequence[StrPath],
    policies: StrPath | Policy | Sequence[StrPath | Policy],
    *,
    icf: Icf = "all",
    max_frame_growth: int | None = None,
    cold_only: bool = False,
    workers: Workers = Workers(),
) -> Comparison:
    """Sizes under each policy and under plain clang, by the corpus's links where it has them.

    `icf` is the folding that is assumed where it has none. `max_frame_growth` replaces each
    policy's own bound on what it adds to a stack frame. `cold_only` lets each decide only in the
    functions that the build's profile shows to be cold.
    """
    corpora = [corpora] if isinstance(corpora, str | os.PathLike) else corpora
    policies = [policies] if isinstance(policies, str | os.PathLike | Policy) else policies
    if not corpora or not policies:
        raise CompilerOptError("there is nothing to evaluate", "give a corpus and a policy")
    loaded = {
        f"policy {number}" if isinstance(policy, Policy) else os.fspath(policy): (
            policy if isinstance(policy, Policy) else load_any_policy(policy)
        )
        for number, policy in enumerate(policies, 1)
    }
    for name, policy in loaded.items():
        if max_frame_growth is not None and isinstance(policy, Policy):
            loaded[name] = dataclasses.replace(policy, max_frame_growth=max_frame_growth)
        if cold_only:
            loaded[name] = as_cold_only(loaded[name])
    with open_pool(workers) as pool:
        projects = load_projects(corpora, pool.llvm)
        if any(isinstance(policy, Policy) and policy.cold_only for policy in loaded.values()):
            require_profile(projects)
        pool.llvm.tool("ld.lld")  # so that its absence is not found out after the compiles
        sides = [_Side(PLAIN)] + [
            _Side(
                advisor_for(pool.llvm, policy), isinstance(policy, Policy) and policy.phases is None
            )
            for policy in loaded.values()
        ]
        modules = [module for project in projects for module in project.modules]
        failures = Failures(len(modules))
        with progress.stage("evaluating", len(modules) * len(sides)) as stage:

            def outcomes() -> Iterator[Compiled | None]:
                jobs = (Job(m, side.for_module(m)) for m in modules for side in sides)
                for outcome in pool.run(jobs):
                    stage.advance()
                    done = failures.screen(outcome)
                    yield done and dataclasses.replace(done, decisions=None)

            stream, linker = outcomes(), Linker(pool.llvm, workers, icf)
            rows = [row for p in projects if (row := _measure(linker, p, stream, sides))]
    evaluations = {
        name: _with_gains(combine([row[column] for row in rows], failures.set_aside), policy)
        for column, (name, policy) in enumerate(loaded.items())
    }
    return Comparison(evaluations, pool.llvm.version, icf)


@dataclass(frozen=True)
class _Side:
    advisor: Advisor
    in_links_only: bool = False  # under LTO, which is how a policy without phases is deployed

    def for_module(self, module: Module) -> Advisor:
        return PLAIN if self.in_links_only and module.pre_link else self.advisor


def _measure(
    linker: Linker, project: Project, outcomes: Iterator[Compiled | None], sides: Sequence[_Side]
) -> list[Evaluation]:
    """One evaluation for each side after the first, or none if every module was set aside.

    For each module, `outcomes` gives each side's result in turn.
    """
    results = [list(filter(None, itertools.islice(outcomes, len(sides)))) for _ in project.modules]
    kept = {index: row for index, row in enumerate(results) if len(row) == len(sides)}
    if not kept:
        return []
    project = part_of(project, kept)

    def link(side: int) -> Build:
        return linker.link(project, [row[side] for row in kept.values()], sides[side].advisor)

    with Threads(linker.workers.count) as threads:
        baseline, *builds = threads.map(link, range(len(sides)))
    return [compare(linker.llvm, require_linked(baseline), build) for build in builds]


def _with_gains(evaluation: Evaluation, policy: Policy | ForeignPolicy) -> Evaluation:
    """The stages' shares that a run recorded, if the policy still saves just what it did then."""
    recorded = policy.provenance.get("gains") if isinstance(policy, Policy) else None
    with contextlib.suppress(msgspec.ValidationError):
        gains = msgspec.convert(recorded, Gains)
        if gains.total == evaluation.total.saved:
            return dataclasses.replace(evaluation, gains=gains)
    return evaluation
