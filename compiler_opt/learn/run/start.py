"""The policy that a run begins with: its features, vocabulary, census and first weights."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from compiler_opt.attribution import census as censuses
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import Vocabulary, vocabulary_of
from compiler_opt.features.spec import LINK_FEATURES, Feature, FeatureSet, Source, feature_set
from compiler_opt.learn.run.schedule import Plan
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.policy.census import Census
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.policy.widen import widen
from compiler_opt.rollout.build import Build, decisions_of, logs_of
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.linking import link_cost
from compiler_opt.rollout.trace import no_decisions

_FROM_SYMBOL_TABLES = ("callee_modules", "caller_modules")


def choose_features(name: FeatureSet, plan: Plan, start: Policy | None) -> tuple[Feature, ...]:
    """The set's features that this run can learn from, after those that `start` already has.

    A census describes one program. So there is none when other projects choose the checkpoint,
    and for a sampled corpus there is only what its symbol tables show.
    """
    if (
        start is not None
        and name == "llvm"
        and any(f.source is not Source.LLVM for f in start.used)
    ):
        raise CompilerOptError(
            "the policy given with --from uses extended features",
            "use --features extended, or start from an llvm policy, such as `pretrained-llvm`",
        )

    def learnable(feature: Feature) -> bool:
        if feature.source is not Source.CENSUS or plan.judges_its_batch:
            return True
        return bool(plan.sliced) and not plan.validates and feature.name in _FROM_SYMBOL_TABLES

    inherited = start.features if start else ()
    names = {feature.name for feature in inherited}
    wanted = feature_set(name)
    if name == "extended" and any(link_cost(project) for project in plan.training):
        wanted += LINK_FEATURES
    return inherited + tuple(f for f in wanted if f.name not in names and learnable(f))


def choose_census(
    features: Sequence[Feature],
    plan: Plan,
    builder: Builder,
    baseline: Sequence[Build],
    definitions: Mapping[str, Mapping[int, int]],
) -> Census:
    if plan.validates or all(feature.source is not Source.CENSUS for feature in features):
        return Census()
    if plan.judges_its_batch:
        return censuses.take_census([CallGraph(build, builder.objective) for build in baseline])
    most: dict[int, int] = {}
    for counts in definitions.values():
        most |= {key: max(count, most.get(key, 0)) for key, count in counts.items()}
    return censuses.census_of_definitions(most)


def first_policy(
    features: Sequence[Feature],
    builds: Sequence[Build],
    vocabulary: Vocabulary | None,
    start: Policy | None,
    seed: int,
) -> Policy:
    """`start` with any new features, or else an untrained policy. `builds` give the vocabulary."""
    logs = logs_of(builds)
    if not any(map(len, logs)):
        raise no_decisions(len(logs))
    if vocabulary is None:
        values, _ = decisions_of(builds, [feature.name for feature in features])
        vocabulary = vocabulary_of(features, values)
    if start is None:
        return new_policy(features, vocabulary, seed, NetworkSettings().hidden)
    network_alone = dataclasses.replace(start, follows_heuristic=False, overrides={})
    return widen(network_alone, features, vocabulary)
