"""Measures policies against plain clang, by real compiles and links."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import progress
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for, load_any_policy
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Evaluation, Saving
from compiler_opt.toolchain.compile import PLAIN, Compiled
from compiler_opt.toolchain.link import Icf, link
from compiler_opt.toolchain.llvm import Llvm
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
    workers: Workers = Workers(),
) -> Comparison:
    """Object and linked bytes under each policy and under plain clang, for each project."""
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
    with open_pool(workers) as pool:
        projects = load_projects(corpora, pool.llvm)
        pool.llvm.tool("ld.lld")  # so that its absence is not found out after the compiles
        advisors = [PLAIN, *(advisor_for(pool.llvm, policy) for policy in loaded.values())]
        modules = [module for project in projects for module in project.modules]
        failures = Failures(len(modules))
        with progress.stage("evaluating", len(modules) * len(advisors)) as stage:

            def outcomes() -> Iterator[Compiled | None]:
                for outcome in pool.run(Job(m, advisor) for m in modules for advisor in advisors):
                    stage.advance()
                    yield failures.screen(outcome)

            stream = outcomes()
            rows = [_measure(pool.llvm, p, stream, len(loaded), icf) for p in projects]
    evaluations = {
        name: Evaluation(tuple(row[column] for row in rows if row), failures.set_aside)
        for column, name in enumerate(loaded)
    }
    return Comparison(evaluations, pool.llvm.version, icf)


def _measure(
    llvm: Llvm, project: Project, outcomes: Iterator[Compiled | None], policies: int, icf: Icf
) -> list[Saving]:
    """One saving for each policy, or none if the whole project was set aside.

    For each module, `outcomes` gives plain clang's result and then each policy's.
    """
    sides = range(1 + policies)
    objects = [0 for _ in sides]
    kept = 0
    with tempfile.TemporaryDirectory(prefix="compiler-opt-") as scratch:
        for _ in project.modules:
            results = list(filter(None, itertools.islice(outcomes, len(sides))))
            if len(results) == len(sides):
                for side, compiled in enumerate(results):
                    Path(scratch, f"{side}-{kept}.o").write_bytes(compiled.object_file)
                    objects[side] += compiled.size
                kept += 1
        if not kept:
            return []
        linked = []
        for side in sides:
            paths = [Path(scratch, f"{side}-{index}.o") for index in range(kept)]
            linked.append(link(llvm, paths, icf, f"project {project.name}").text_bytes())
    return [
        Saving(project.name, kept, objects[0], objects[side], linked[0], linked[side])
        for side in sides[1:]
    ]
