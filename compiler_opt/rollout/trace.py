"""The `trace` stage: records the decisions of the heuristic or of a policy."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler_opt import progress
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.drift import Drift, drift
from compiler_opt.features.settings import FeatureSettings
from compiler_opt.features.spec import Feature, FeatureSet, feature_set
from compiler_opt.files import StrPath
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for, load_any_policy
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.jobs import Job, Pool
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import SetAside
from compiler_opt.toolchain.compile import PLAIN, Advisor
from compiler_opt.toolchain.decisions import Decisions
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.workers import Workers

# (module's name, object bytes under the heuristic, object bytes as traced)
SizeListener = Callable[[str, int, int], None]


@dataclass(frozen=True)
class TraceResult:
    out: Path
    modules: int  # that compiled
    records: int  # those of them that had decisions
    decisions: int
    inlined: int
    features: tuple[str, ...]
    drift: Drift  # how this clang's features differ from the spec
    set_aside: tuple[SetAside, ...]


def trace(
    corpora: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    policy: StrPath | Policy | None = None,
    features: FeatureSet = "llvm",
    match: str | None = None,
    sample: float = 1.0,
    seed: int = 0,
    on_size: SizeListener | None = None,
    force: bool = False,
    workers: Workers = Workers(),
) -> TraceResult:
    """Compiles each module, and writes its features and decisions to `out` as they arrive.

    `match`, a regular expression for the start of a module's name, and then `sample`, a fraction,
    choose the modules.
    """
    rule.require_replaceable((out, kinds.TRACE), inputs=[corpora, policy], force=force)
    spec = feature_set(features)
    settings = FeatureSettings()
    if features == "llvm" and (settings.plugin or settings.optional):
        progress.say("Features.plugin and Features.optional count only with --features extended")
    loaded = None if policy is None else load_any_policy(policy)
    corpora = [corpora] if isinstance(corpora, str | os.PathLike) else corpora
    with open_pool(workers) as pool:
        modules = [m for project in load_projects(corpora, pool.llvm) for m in project.modules]
        modules = _choose(modules, match, sample, seed)
        advisors = [advisor_for(pool.llvm, loaded, log_also=spec), *([PLAIN] if loaded else [])]
        return _record(pool, modules, advisors, spec, Path(out), on_size)


def no_decisions(modules: int) -> CompilerOptError:
    return CompilerOptError(
        f"none of the {modules} module(s) has an inlining decision to learn from\n"
        "There is one only where a function compiled for size (-Oz or -Os) calls another that the\n"
        "same module defines, and that is neither `noinline` nor `always_inline`.",
        "add modules that have such calls; for an -O0 or -O2 build, extract with --opt-level Oz,\n"
        "or give --cold-only if it has a profile",
    )


def _choose(modules: list[Module], match: str | None, sample: float, seed: int) -> list[Module]:
    if not 0 < sample <= 1:
        raise CompilerOptError(f"the sample is {sample}", "give a fraction above 0 and up to 1")
    if match is not None:
        try:
            pattern = re.compile(match)
        except re.error as error:
            raise CompilerOptError(f"{match!r} is not a regular expression: {error}") from None
        if not (matching := [module for module in modules if pattern.match(module.name)]):
            raise CompilerOptError(
                f"no module's name starts with a match of {match!r}",
                f"the names are like {modules[0].name}",
            )
        modules = matching
    chosen = np.random.default_rng(seed).permutation(len(modules))
    return [modules[index] for index in sorted(chosen[: max(1, round(sample * len(modules)))])]


def _record(
    pool: Pool,
    modules: Sequence[Module],
    advisors: Sequence[Advisor],
    spec: Sequence[Feature],
    out: Path,
    on_size: SizeListener | None,
) -> TraceResult:
    """`advisors` are the one to record and, if that is a policy, plain clang for the reward."""
    from compiler_opt.features.trace import Episode, write_trace  # which loads TensorFlow

    names = [feature.name for feature in spec]
    failures = Failures(len(modules))
    compiled = records = decisions = inlined = 0
    differences = Drift()

    def episodes(stage: progress.Stage) -> Iterator[Episode]:
        nonlocal compiled, records, decisions, inlined, differences
        outcomes = pool.run(Job(module, advisor) for module in modules for advisor in advisors)
        for module in modules:
            results = [failures.screen(next(outcomes)) for _ in advisors]
            stage.advance()
            traced, heuristic = results[0], results[-1]
            if traced is None or heuristic is None:
                continue
            compiled += 1
            if on_size:
                on_size(module.name, heuristic.size, traced.size)
            if log := traced.decisions:
                if not records:
                    differences = _checked_drift(log)
                records += 1
                decisions += len(log)
                inlined += int(log.sites["inline"].sum())
                reward = 1 - traced.size / heuristic.size if heuristic.size else 0.0
                yield Episode(
                    module.name,
                    log.select(names),
                    log.sites["heuristic"],
                    log.sites["inline"],
                    reward,
                )
        if not records:
            raise no_decisions(compiled)

    with progress.stage("tracing", len(modules)) as stage:
        write_trace(out, spec, episodes(stage))
    return TraceResult(
        out, compiled, records, decisions, inlined, tuple(names), differences, failures.set_aside
    )


def _checked_drift(log: Decisions) -> Drift:
    """A new feature is only reported; a trace that would lack or misread one is refused."""
    found = drift(log.columns)
    if found.missing or found.changed:
        raise CompilerOptError(found.describe(), f"make the spec agree with {found.remedy()}")
    if found:
        progress.say(f"{found.describe()}\n  To record and use them, add {found.remedy()}")
    return found
