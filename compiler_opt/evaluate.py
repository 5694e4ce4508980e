"""Measures policies against plain clang, by real compiles and links."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from compiler_opt import progress
from compiler_opt.corpus.format import load_projects
from compiler_opt.corpus.own_clang import with_own_clang
from compiler_opt.corpus.profiles import require_profile
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath, as_list
from compiler_opt.policy.foreign import ForeignPolicy
from compiler_opt.policy.foreign_loading import load_any_policy
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import as_cold_only, frame_bound
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder, Side
from compiler_opt.rollout.changes import function_changes
from compiler_opt.rollout.comparison import combine, compare
from compiler_opt.rollout.linking import build_cost, count_modules, require_linked
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Evaluation, Gains, Moved
from compiler_opt.rollout.snapshot import take_snapshot
from compiler_opt.toolchain.compile import PLAIN
from compiler_opt.toolchain.link.partial import Icf
from compiler_opt.toolchain.workers import Workers

_FUNCTIONS_SHOWN = 10


@dataclass(frozen=True)
class Comparison:
    """Policies measured on the same modules: one that fails under any of them counts for none."""

    evaluations: Mapping[str, Evaluation]  # by the policy's name, in the order given
    clang: str
    icf: Icf
    functions: Mapping[str, tuple[Moved, ...]]  # likewise; those whose size changed most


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
    corpora = as_list(corpora)
    policies = [policies] if isinstance(policies, str | os.PathLike | Policy) else policies
    if not corpora or not policies:
        raise CompilerOptError("there is nothing to evaluate", "give a corpus and a policy")
    loaded = {
        f"policy {number}" if isinstance(policy, Policy) else os.fspath(policy): load_any_policy(
            policy
        )
        for number, policy in enumerate(policies, 1)
    }
    for name, policy in loaded.items():
        if max_frame_growth is not None and isinstance(policy, Policy):
            loaded[name] = dataclasses.replace(policy, max_frame_growth=max_frame_growth)
        if cold_only:
            loaded[name] = as_cold_only(loaded[name])
    with open_pool(with_own_clang(workers, corpora)) as pool:
        projects = load_projects(corpora, pool.llvm)
        if any(isinstance(policy, Policy) and policy.cold_only for policy in loaded.values()):
            require_profile(projects)
        pool.llvm.tool("ld.lld")  # so that its absence is not found out after the compiles
        sides = [Side(PLAIN), *(Side.deployed(pool.llvm, policy) for policy in loaded.values())]
        bounds = [frame_bound(pool.llvm, policy) for policy in loaded.values()]
        builder = Builder(pool, count_modules(projects), icf=icf)
        parts: dict[str, list[Evaluation]] = {name: [] for name in loaded}
        moved: dict[str, tuple[Moved, ...]] = dict.fromkeys(loaded, ())
        with progress.stage("evaluating", build_cost(projects) * len(sides)) as builder.stage:
            for baseline, *builds in builder.build_each(projects, sides, logs=False):
                for name, build, bound in zip(loaded, builds, bounds, strict=True):
                    parts[name].append(compare(pool.llvm, require_linked(baseline), build, bound))
                    if not parts[name][-1].link_errors:
                        moved[name] = _moved_most(baseline, build, moved[name])
    set_aside = builder.failures.set_aside
    evaluations = {
        name: _with_gains(combine(parts[name], set_aside), policy)
        for name, policy in loaded.items()
    }
    return Comparison(evaluations, pool.llvm.version, icf, moved)


def _moved_most(before: Build, after: Build, earlier: Sequence[Moved]) -> tuple[Moved, ...]:
    """The functions whose size changed most, of this project's and the `earlier` ones."""
    snapshots = take_snapshot([before]), take_snapshot([after])
    shrank, grew = function_changes(*snapshots, "linked", _FUNCTIONS_SHOWN)
    rows = [Moved(c.symbol, c.module, c.before or 0, c.after or 0) for c in (*shrank, *grew)]
    ranked = sorted([*earlier, *rows], key=lambda row: -abs(row.policy - row.heuristic))
    return tuple(ranked[:_FUNCTIONS_SHOWN])


def _with_gains(evaluation: Evaluation, policy: Policy | ForeignPolicy) -> Evaluation:
    """The stages' shares that a run recorded, if the policy still saves just what it did then."""
    recorded = policy.provenance.get("gains") if isinstance(policy, Policy) else None
    with contextlib.suppress(msgspec.ValidationError):
        gains = msgspec.convert(recorded, Gains)
        if gains.total == evaluation.total.saved:
            return dataclasses.replace(evaluation, gains=gains)
    return evaluation
