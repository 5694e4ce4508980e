"""The candidates that a run begins with, before any stage has a turn."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from compiler_opt.attribution import census as censuses
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.features.quantiles import Vocabulary, vocabulary_of
from compiler_opt.features.spec import Feature, Source
from compiler_opt.learn.checkpoint import digest_policy
from compiler_opt.learn.learners.search import apply_sure_flips, with_sources
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.policy.census import Census
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.policy.widen import widen
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build, decisions_of, logs_of
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.decided import no_decisions
from compiler_opt.rollout.safety import placed_apart
from compiler_opt.run import phases
from compiler_opt.run.best import Candidate, plain
from compiler_opt.run.setup import Setup
from compiler_opt.run.stages.stage import Context
from compiler_opt.toolchain.compile import Advisor


def heuristic(setup: Setup, builder: Builder) -> Advisor:
    """LLVM's own decisions, logged with every feature of the run."""
    cold_only = setup.options.cold_only
    return advisor_for(builder.llvm, None, log_also=setup.features, cold_only=cold_only)


def with_rules(policy: Policy, context: Context) -> Policy:
    """`policy`, under the limits of this run. Every policy that enters the run passes here."""
    setup, options = context.setup, context.setup.options
    return dataclasses.replace(
        policy,
        max_frame_growth=setup.max_frame_growth,
        placed=policy.placed | placed_apart(context.baseline),
        cold_only=options.cold_only,
        link_round=policy.link_round and options.link_round,
        passes=policy.passes if setup.chooses_passes else None,
    )


def untrained(policy: Policy, builds: Sequence[Build], context: Context) -> Policy:
    """`policy` with a new network, whose vocabulary comes from `builds`."""
    network = _network(policy.features, builds, context.setup)
    names = ("vocabulary", "layers", "unused")
    policy = dataclasses.replace(policy, **{name: getattr(network, name) for name in names})
    return with_rules(_with_phases(policy, context.setup), context)


class Start:
    """Takes the census, and makes the first policy. Each method gives one candidate, or None."""

    def __init__(self, context: Context, builder: Builder) -> None:
        self._context, self._builder, setup = context, builder, context.setup
        self._traced = self._samples = context.baseline
        if setup.start and setup.options.command == "tune":
            self._first = with_sources(with_rules(setup.start, context), context.baseline)
            return
        census = self._take_census()
        if census.programs:
            self._traced = self._samples = [censuses.with_census(b, census) for b in self._traced]
        if setup.plan.validates:  # nothing is learned from the projects that select
            self._samples = builder.build(setup.plan.batch(0), heuristic(setup, builder))
        if not any(map(len, logs := logs_of(self._samples))):
            raise no_decisions(len(logs))
        if setup.start:
            network = plain(self._widened(setup.start))
            network = dataclasses.replace(network, follows_heuristic=False)
        else:
            network = _network(setup.features, self._samples, setup)
        placed = network.placed | placed_apart(self._samples if setup.plan.validates else ())
        network = dataclasses.replace(network, census=census, placed=placed)
        self._first = with_rules(_with_phases(network, setup), context)

    def heuristic(self) -> Candidate:
        return Candidate(plain(self._first), self._traced)

    def link_round(self) -> Candidate | None:
        """The round that the plugin adds to a full LTO link, under the heuristic."""
        in_full_link = any(log.phase == "full-link" for log in logs_of(self._traced))
        is_given = self._context.setup.options.command == "tune"
        if is_given or not (self._first.link_round and in_full_link):
            return None
        policy = dataclasses.replace(self._first, follows_heuristic=True)
        relink = Changes(link=advisor_for(self._builder.llvm, policy, log_also=policy.features))
        builds = self._builder.rebuild(self._traced, [relink] * len(self._traced))
        return Candidate(policy, list(builds))

    def given(self) -> Candidate | None:
        """The shipped policy, or the user's."""
        return self._built(self._first) if self._context.setup.start else None

    def corrected(self, best: Candidate) -> Candidate | None:
        """`best`, with the decisions that its link shows to be wrong corrected by name."""
        policy, baseline = with_sources(best.policy, best.builds), self._context.baseline
        policy, builds = apply_sure_flips(self._builder, policy, best.builds, baseline)
        return Candidate(policy, builds) if any(policy.overrides.values()) else None

    def carried(self, old: Policy) -> Candidate:
        """What was learned before, deciding exactly as it did, on today's code."""
        policy = self._widened(old)
        policy = policy if policy.phases else _with_phases(policy, self._context.setup)
        return self._built(with_rules(policy, self._context))

    def recounted(self, best: Candidate) -> Candidate | None:
        """`best` with the census of today's code, if that differs and the budget allows."""
        setup, policy = self._context.setup, best.policy
        policy = dataclasses.replace(policy, census=self._first.census)
        differs = policy.census.programs and digest_policy(policy) != digest_policy(best.policy)
        affordable = self._builder.budget.left >= setup.build_cost
        return self._built(policy) if differs and affordable and setup.tunes else None

    def _built(self, policy: Policy) -> Candidate:
        return self._context.built(policy, self._builder)

    def _widened(self, policy: Policy) -> Policy:
        setup = self._context.setup
        new = [feature for feature in setup.features if feature not in policy.features]
        return widen(policy, new, _vocabulary(new, self._samples, setup)) if new else policy

    def _take_census(self) -> Census:
        setup, builder = self._context.setup, self._builder
        if setup.plan.validates or all(f.source is not Source.CENSUS for f in setup.features):
            return Census()
        if setup.plan.judges_its_batch:
            return censuses.take_census([CallGraph(b, builder.objective) for b in self._traced])
        most: dict[int, int] = {}
        for project in setup.plan.sliced:
            counts = censuses.count_definitions(builder.llvm, project)
            most |= {key: max(count, most.get(key, 0)) for key, count in counts.items()}
        return censuses.census_of_definitions(most)


def _vocabulary(features: Sequence[Feature], builds: Sequence[Build], setup: Setup) -> Vocabulary:
    values, _ = decisions_of(builds, [feature.name for feature in features])
    return {**vocabulary_of(features, values), **setup.vocabulary}


def _network(features: Sequence[Feature], builds: Sequence[Build], setup: Setup) -> Policy:
    vocabulary = _vocabulary(features, builds, setup)
    return new_policy(features, vocabulary, setup.plan.seed, NetworkSettings().hidden)


def _with_phases(policy: Policy, setup: Setup) -> Policy:
    if setup.options.launcher_for:
        return phases.in_compiles_only(policy)
    return phases.with_phases(policy, setup.plan.training, link_round=True)
