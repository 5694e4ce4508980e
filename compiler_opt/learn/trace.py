"""The `trace` stage: records the decisions of the heuristic or of a policy."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler_opt import progress
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.corpus.own_clang import with_own_clang
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.drift import Drift, drift
from compiler_opt.features.settings import FeatureSettings
from compiler_opt.features.spec import Feature, FeatureSet, feature_set
from compiler_opt.files import StrPath
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy.foreign_loading import load_any_policy
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder, Side
from compiler_opt.rollout.decided import Decided, decided, no_decisions
from compiler_opt.rollout.linking import build_cost, count_modules
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import SetAside
from compiler_opt.toolchain.compile import PLAIN
from compiler_opt.toolchain.decisions import Decisions
from compiler_opt.toolchain.workers import Workers

# (module's name, object bytes under the heuristic, object bytes as traced)
SizeListener = Callable[[str, int, int], None]


@dataclass(frozen=True)
class TraceResult:
    out: Path
    modules: int  # that compiled
    records: int  # the modules, and those of LTO links, that had decisions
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
    choose the modules. The LTO links of a project are traced if all its modules are chosen.
    """
    rule.require_replaceable((out, kinds.TRACE), inputs=[corpora, policy], force=force)
    spec = feature_set(features)
    settings = FeatureSettings()
    if features == "llvm" and (settings.plugin or settings.optional):
        progress.say("Features.plugin and Features.optional count only with --features extended")
    loaded = None if policy is None else load_any_policy(policy)
    with open_pool(with_own_clang(workers, corpora)) as pool:
        projects = _choose(load_projects(corpora, pool.llvm), match, sample, seed)
        sides = [Side(advisor_for(pool.llvm, loaded, log_also=spec))]
        sides += [Side(PLAIN)] if loaded else []  # for the reward
        builder = Builder(pool, count_modules(projects))
        with progress.stage("tracing", build_cost(projects) * len(sides)) as builder.stage:
            return _record(builder, decided(builder, projects, sides), spec, Path(out), on_size)


def _choose(projects: list[Project], match: str | None, sample: float, seed: int) -> list[Project]:
    """The projects with only the chosen modules. One that lost a module loses its links too."""
    modules = [module for project in projects for module in project.modules]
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
    order = np.random.default_rng(seed).permutation(len(modules))
    chosen = {modules[index] for index in order[: max(1, round(sample * len(modules)))]}
    parts = {p: tuple(m for m in p.modules if m in chosen) for p in projects}
    return [p if part == p.modules else Project(p.name, part) for p, part in parts.items()]


def _record(
    builder: Builder,
    stream: Iterator[Decided],
    spec: Sequence[Feature],
    out: Path,
    on_size: SizeListener | None,
) -> TraceResult:
    from compiler_opt.features.trace import Episode, write_trace  # which loads TensorFlow

    names = tuple(feature.name for feature in spec)
    compiled = records = decisions = inlined = 0
    differences = Drift()

    def episodes() -> Iterator[Episode]:
        nonlocal compiled, records, decisions, inlined, differences
        for unit in stream:
            log, traced, plain = unit.log, unit.sizes[0], unit.sizes[-1]
            compiled += not unit.in_link
            if on_size and not unit.in_link:
                on_size(unit.name, plain, traced)
            if log:
                if not records:
                    differences = _checked_drift(log)
                records += 1
                decisions += len(log)
                inlined += int(log.sites["inline"].sum())
                choices = log.sites["heuristic"], log.sites["inline"]
                reward = 1 - traced / plain if plain else 0.0
                yield Episode(unit.name, log.select(names), *choices, reward)
        if not records:
            raise no_decisions(compiled)

    write_trace(out, spec, episodes())
    set_aside = builder.failures.set_aside
    return TraceResult(out, compiled, records, decisions, inlined, names, differences, set_aside)


def _checked_drift(log: Decisions) -> Drift:
    """A new feature is only reported; a trace that would lack or misread one is refused."""
    found = drift(log.columns)
    if found.missing or found.changed:
        raise CompilerOptError(found.describe(), f"make the spec agree with {found.remedy()}")
    if found:
        progress.say(f"{found.describe()}\n  To record and use them, add {found.remedy()}")
    return found
