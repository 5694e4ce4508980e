"""One round of tuning: try flips, and keep by name those that a real link confirms.

A flip's calls are measured caller by caller, so single call edges are kept or dropped. After three
builds with flips, the gainful ones are applied together and linked. If a project did not shrink,
its batch is split and tried again, twice at most. So a tuned project is never larger than it was.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.credit import Effect, credits, credits_of, effects
from compiler_opt.attribution.flips import Flip
from compiler_opt.attribution.forcing import overrides_for
from compiler_opt.attribution.prospects import sure_flips
from compiler_opt.learn.learners.explorer import Explorer
from compiler_opt.policy.policy import Override, Policy
from compiler_opt.policy.sources import located
from compiler_opt.rollout import safety
from compiler_opt.rollout.advisors import NEAR_TIE, advisor_for
from compiler_opt.rollout.build import Build, logs_of
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.comparison import link_error
from compiler_opt.rollout.linking import link_cost
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.image.objections import Objection

_FLIP_BUILDS = 3  # share one confirming build
_CONFIRMATIONS = 3  # a rejected batch is split and tried again

Overrides = Mapping[str, tuple[Override, ...]]


def search_round(
    builder: Builder,
    policy: Policy,
    builds: Sequence[Build],
    baseline: Sequence[Build],
    explorer: Explorer,
    random: np.random.Generator,
) -> tuple[Policy, list[Build]]:
    """A policy that is no worse on any project, and its builds. `baseline` is the heuristic's."""
    graphs = [CallGraph(build, builder.objective) for build in builds]
    scores = [policy.scores(graph.values(policy.used_names)) for graph in graphs]
    advisor = advisor_for(builder.llvm, policy, log_also=policy.features)
    proposals: dict[CallGraph, list[tuple[float, Flip]]] = collections.defaultdict(list)
    # Keep back enough to confirm the winners in the modules that have decisions.
    with builder.budget.reserving(confirmation_cost(builds)):
        for trial in explorer.try_flips(builder, graphs, scores, advisor, random, _FLIP_BUILDS):
            found = credits_of(trial.base, trial.other, trial.effects)
            explorer.remember(trial.base, found, extend=True)
            proposals[trial.base] += map(_best_of, trial.effects)
    batches = [_compatible(proposals[graph]) for graph in graphs]
    return _confirmed(builder, policy, graphs, baseline, batches, _CONFIRMATIONS, explorer)


def apply_sure_flips(
    builder: Builder, policy: Policy, builds: Sequence[Build], baseline: Sequence[Build]
) -> tuple[Policy, list[Build]]:
    """Like `search_round` in one build, with only the flips that need no trial.

    One build leaves no room to take a flip back, so the caller must check the safety rules.
    """
    graphs = [CallGraph(build, builder.objective) for build in builds]
    return _confirmed(builder, policy, graphs, baseline, list(map(sure_flips, graphs)), 1)


def with_sources(policy: Policy, builds: Sequence[Build]) -> Policy:
    """`policy` with every source listed by its present path, so none is taken for a namesake."""
    sources = dict.fromkeys(log.source for log in logs_of(builds))
    policy = located(policy, sources)
    return _with(policy, {source: () for source in sources if source not in policy.overrides})


def _confirmed(
    builder: Builder,
    policy: Policy,
    graphs: Sequence[CallGraph],
    baseline: Sequence[Build],
    flips: Sequence[list[Flip]],
    attempts: int,
    explorer: Explorer | None = None,
) -> tuple[Policy, list[Build]]:
    """Builds each project with its flips, and keeps them if it shrinks."""
    shared, bound = _shared_sources(graphs), policy.max_frame_growth
    batches = {
        index: flips[index]
        for index, graph in enumerate(graphs)
        if not any(log.source in shared for log in graph.logs if len(log))
    }
    builds = [graph.build for graph in graphs]
    for _ in range(attempts):
        merged = {i: _merged(policy.overrides, graphs[i], flips) for i, flips in batches.items()}
        changed = {source: entries for part in merged.values() for source, entries in part.items()}
        candidate = advisor_for(builder.llvm, _with(policy, changed), log_also=policy.features)
        wanted, changes, left = {}, [Changes()] * len(builds), builder.budget.left
        for index, overrides in merged.items():
            logs = graphs[index].logs[: len(builds[index].compiled)]
            touched = (m for m, log in enumerate(logs) if log.source in overrides)
            change = Changes(dict.fromkeys(touched, candidate), candidate)
            if overrides and (cost := builder.cost(builds[index], change)) <= left:
                wanted[index], changes[index], left = overrides, change, left - cost
        after = list(builder.rebuild(builds, changes))

        rejected = {}
        for index, overrides in wanted.items():
            if link_error(builder.llvm, baseline[index], after[index]):
                rejected[index] = batches[index][: len(batches[index]) // 2]
            elif explorer and (found := safety.violations(baseline[index], after[index], bound)):
                culprits = _culprits(graphs[index], batches[index], found)
                rejected[index] = [flip for flip in batches[index] if flip not in culprits]
                explorer.forget(graphs[index], culprits)
            elif builder.objective.size(after[index]) < builder.objective.size(builds[index]):
                builds[index] = after[index]
                if explorer:  # a flip that lost in this company is a lead back
                    other = CallGraph(after[index], builder.objective)
                    explorer.remember(graphs[index], credits(graphs[index], other, batches[index]))
                # A failed module keeps its old object, so its source keeps its old entries.
                pairs = zip(after[index].project.modules, graphs[index].logs, strict=False)
                failed = {log.source for module, log in pairs if builder.is_banned(module)}
                proven = {source: o for source, o in overrides.items() if source not in failed}
                policy = _with(policy, _needed(policy, proven, after[index]))
            else:
                other = CallGraph(after[index], builder.objective)
                rejected[index] = _split(graphs[index], other, batches[index])
                if explorer:  # or a gain that no link confirms would be proposed in every round
                    explorer.forget(graphs[index], batches[index])
        batches = rejected
    return policy, builds


def confirmation_cost(builds: Sequence[Build]) -> int:
    """The most compiles that it takes to confirm flips: every module that has decisions."""
    deciding = sum(bool(module.decisions) for build in builds for module in build.compiled)
    return deciding + sum(link_cost(build.project) for build in builds)


def _culprits(graph: CallGraph, flips: Sequence[Flip], found: Sequence[Objection]) -> list[Flip]:
    """The flips that change a blamed function; else a suspected one; else the poorer half."""

    def changed(flip: Flip) -> set[int]:
        functions = set(flip.callees).union(*(part.region for part in flip.parts))
        return {name_key(graph.name(function)) for function in functions & graph.places.keys()}

    for names in ([o.blamed for o in found], [o.suspects for o in found]):
        keys = {name_key(name) for group in names for name in group}
        if culprits := [flip for flip in flips if changed(flip) & keys]:
            return culprits
    return list(flips[len(flips) // 2 :])


def _best_of(effect: Effect) -> tuple[float, Flip]:
    """The bytes gained by the whole flip, or by just its parts that shrank, whichever is more."""
    good = tuple(part for part, growth in effect.growth.items() if growth < 0)
    # Without the other parts a vanished callee would come back, but a revived one would stay.
    partial = -sum(effect.growth[part] for part in good) - max(effect.callee_growth, 0)
    if len(effect.growth) == len(effect.flip.parts) and -effect.total > partial:
        return -effect.total, effect.flip
    return partial, dataclasses.replace(effect.flip, parts=good)


def _compatible(proposals: Iterable[tuple[float, Flip]]) -> list[Flip]:
    """The gainful flips, best first, less those whose gain a better one would undo.

    Flips of different callees in one caller add up well enough. But a flip that changes another's
    callee changes what that one was measured with.
    """
    callees: set[int] = set()
    changed: set[int] = set()
    flips = []
    for gain, flip in sorted(proposals, key=lambda proposal: -proposal[0]):
        region = set().union(*(part.region for part in flip.parts))
        apart = callees.isdisjoint({*flip.callees, *region}) and changed.isdisjoint(flip.callees)
        if gain >= 1 and apart:
            callees.update(flip.callees)
            changed |= region
            flips.append(flip)
    return flips


def _split(base: CallGraph, other: CallGraph, flips: Sequence[Flip]) -> list[Flip]:
    """Of a rejected batch, the flips that still gained in it; if all did, the better half."""
    found = effects(base, other, flips, apportion=True)
    gaining = [effect.flip for effect in found if effect.total < 0]
    return gaining if len(gaining) < len(flips) else gaining[: len(gaining) // 2]


def _shared_sources(graphs: Sequence[CallGraph]) -> set[str]:
    """Paths that several projects compile. The plugin cannot tell their modules apart."""
    counts = collections.Counter(s for graph in graphs for s in {log.source for log in graph.logs})
    return {source for source, count in counts.items() if count > 1}


def _merged(old: Overrides, graph: CallGraph, flips: Sequence[Flip]) -> Overrides:
    """For each source that the flips touch: its old overrides and theirs."""
    by_source: dict[str, dict[tuple[str | None, str], Override]] = {}
    for module, overrides in sorted(overrides_for(graph, flips).items()):
        source = graph.logs[module].source
        entries = by_source.setdefault(
            source, {(o.caller, o.callee): o for o in old.get(source, ())}
        )
        entries.update({(o.caller, o.callee): o for o in overrides})
    return {source: tuple(entries.values()) for source, entries in by_source.items()}


def _needed(policy: Policy, overrides: Overrides, build: Build) -> Overrides:
    """The overrides that changed a decision in `build`. The rest would only grow the policy.

    They are matched as the plugin matches them: an entry for `f.1` also decides in `f` and `f.2`.
    LTO gives such names to statics, and clang to the initialisers of C++ globals.
    """
    needed = set()
    for log in logs_of([build]):
        sites = log.sites[log.sites["forced"]]
        if policy.mode(log.phase) != "network":
            differs = sites["inline"] != sites["heuristic"]
        else:
            differs = np.where(sites["inline"], sites["score"], -sites["score"]) < NEAR_TIE
        for caller, callee in sites[differs][["caller", "callee"]].tolist():
            needed.add((log.source, name_key(log.names[caller]), name_key(log.names[callee])))

    def kept(source: str, entries: Sequence[Override]) -> Iterator[Override]:
        # Where an entry is for every caller, one for a single caller is the exception to it.
        general = {name_key(o.callee) for o in entries if o.caller is None}
        for o in entries:
            callee = name_key(o.callee)
            if callee in general or (source, name_key(o.caller or ""), callee) in needed:
                yield o

    return {source: tuple(kept(source, entries)) for source, entries in overrides.items()}


def _with(policy: Policy, overrides: Overrides) -> Policy:
    return dataclasses.replace(policy, overrides={**policy.overrides, **overrides})
