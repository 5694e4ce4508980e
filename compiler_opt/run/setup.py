"""Works out from the options and the corpus everything that is fixed for a run, and checks it."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.metadata
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compiler_opt import __version__, hyperparameters, progress
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.corpus.profiles import require_profile
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import Vocabulary
from compiler_opt.features.settings import FeatureSettings
from compiler_opt.features.spec import LINK_FEATURES, Feature, FeatureSet, Source, feature_set
from compiler_opt.features.vocabulary import covered_by, load_vocabulary
from compiler_opt.learn.checkpoint import digest_policy
from compiler_opt.learn.learners.registry import ALGORITHMS
from compiler_opt.learn.sampling import Plan, make_plan
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.policy.policy import HIDDEN_UNITS, MAX_FRAME_GROWTH, Policy
from compiler_opt.policy.storage import SHIPPED, load_policy
from compiler_opt.rollout.cache import digest_projects
from compiler_opt.rollout.linking import build_cost, count_modules, link_cost
from compiler_opt.rollout.objective import OBJECTIVES
from compiler_opt.run import phases, schedule
from compiler_opt.run.inputs import SHIPPED_START
from compiler_opt.run.options import Options
from compiler_opt.toolchain.llvm import Llvm, install_command

_ADAPTING_BUILDS = 3  # the heuristic's, the shipped policy's, and one with the sure flips
_PASS_BUILDS = 5  # in `adapt`: the network's choices, two for trials, and two to confirm and repair
_FEWEST_TUNING_BUILDS = 4  # the heuristic's, the policy's, one with flips, and one to confirm
_FROM_SYMBOL_TABLES = ("callee_modules", "caller_modules")


@dataclass(frozen=True)
class Setup:
    options: Options
    plan: Plan
    compiles: int  # the budget
    start: Policy | None
    starts_from_shipped: bool  # if so, `start` is dropped unless it beats the heuristic
    feature_set: FeatureSet
    features: tuple[Feature, ...]
    vocabulary: Vocabulary  # what the user gave; the rest comes from the corpus
    max_frame_growth: int
    settings: Mapping[str, Any]  # for the result and the policy's provenance
    versions: Mapping[str, str]
    inputs: dict[str, Any]  # the settings, and digests by which the next call notices a change

    @property
    def build_cost(self) -> int:
        """The compiles in one build of the projects that candidates are judged on."""
        return build_cost(self.plan.judged)

    @property
    def tunes(self) -> bool:
        """Whether decisions may be stored by name."""
        whole = self.options.is_whole and self.feature_set == "extended"
        return self.options.command == "tune" or (whole and self.plan.judges_its_batch)

    @property
    def chooses_passes(self) -> bool:
        in_plugin = self.options.command == "tune" or self.feature_set == "extended"
        return in_plugin and _may_choose_passes(self.options)


def set_up(options: Options, llvm: Llvm, recorded: Mapping[str, Any]) -> Setup:
    """`recorded` are the inputs of the run that is already in the folder, if there is one."""
    command, start = options.command, options.start
    assert start is None or isinstance(start, Policy)
    if not options.trains:
        alternative = ", or use `compiler-opt run`" if command == "adapt" else ""
        require_plugin(llvm, "adapt" if command == "adapt" else "tuning", alternative)
    elif ALGORITHMS[options.algorithm].needs_plugin:
        require_plugin(llvm, f"the {options.algorithm} learner", ", or use --algorithm ppo")
    projects = load_projects(options.source, llvm)
    validation = load_projects(options.validate, llvm) if options.validate else []
    has_lto = any(map(link_cost, [*projects, *validation]))
    if has_lto and not OBJECTIVES[options.objective].shares_functions:
        raise CompilerOptError(
            "with LTO the object files are bitcode, whose size means nothing",
            "leave out --objective",
        )
    if options.cold_only:
        require_profile(projects)

    name = options.features or ("extended" if start and is_extended(start) else "llvm")
    if shipped := _tries_shipped(options):
        start = load_policy(SHIPPED[name])
    growth = options.max_frame_growth
    if growth is None:
        growth = start.max_frame_growth if start and command == "tune" else MAX_FRAME_GROWTH
    if start and command == "tune":
        start = dataclasses.replace(start, max_frame_growth=growth)
        start = phases.in_links_only(start) if start.phases is None and has_lto else start

    corpus = digest_projects(projects)
    compiles, plan = _plan(options, projects, validation, corpus, recorded)
    features, vocabulary = start.features if start else (), {}
    if command != "tune":
        new = _new_features(name, plan, start)
        if options.vocab is not None:
            new = covered_by(options.vocab, new)
            vocabulary = dict(load_vocabulary(options.vocab, new))
        features += new

    kinds = phases.lto_kinds(projects) if any(project.links for project in projects) else set()
    # These count only where they are not the default, so that stored runs still resume.
    unusual = {
        "lto": ("mixed" if len(kinds) > 1 else next(iter(kinds), None), None),
        "max_frame_growth": (growth, MAX_FRAME_GROWTH),
        "link_round": (options.link_round, True),
        "passes": (options.passes, True),
        "cold_only": (options.cold_only, False),
    }
    settings = {
        **({} if command == "tune" else {"algorithm": options.algorithm, "features": name}),
        "compiles": compiles,
        **{key: getattr(options, key) for key in ("minutes", "icf", "objective", "seed")},
        "gin": hyperparameters.current(),
        **{key: value for key, (value, default) in unusual.items() if value != default},
    }
    inputs = {"command": command, **settings, "clang": llvm.version, "corpus": corpus}
    origin = SHIPPED_START if shipped else start and digest_policy(start)
    if command == "tune":
        inputs["policy"] = origin
    else:
        quantiles = hashlib.sha256(b"".join(values.tobytes() for values in vocabulary.values()))
        inputs |= {"validate": digest_projects(validation), "from": origin}
        inputs["vocab"] = quantiles.hexdigest()[:16]
    if options.is_whole and not options.release:
        inputs["release"] = False
    versions = {"clang": llvm.version, "compiler-opt": __version__}
    if options.trains:
        versions |= {name: importlib.metadata.version(name) for name in ("tensorflow", "tf-agents")}
    return Setup(
        options=options,
        plan=plan,
        compiles=compiles,
        start=start,
        starts_from_shipped=shipped,
        feature_set=name,
        features=features,
        vocabulary=vocabulary,
        max_frame_growth=growth,
        settings=settings,
        versions=versions,
        inputs=json.loads(json.dumps(inputs)),
    )


def kept_for_release(options: Options, judged: Sequence[Project], compiles: int) -> int:
    """The part of a budget that fitting for release mode gets. It has no say in a full LTO link."""
    fits = options.release and options.features == "extended"
    if not fits or "full" in phases.lto_kinds(judged):
        return 0
    return schedule.release_compiles(compiles, build_cost(judged))


def is_extended(policy: Policy) -> bool:
    """Whether it uses a feature that only the plugin supplies."""
    return any(feature.source is not Source.LLVM for feature in policy.used)


def require_plugin(llvm: Llvm, who: str, alternative: str = "") -> None:
    if not llvm.has_headers:
        raise CompilerOptError(
            f"{who} needs the plugin, and {llvm.clang} has no development headers to build it with",
            install_command(llvm.major) + alternative,
        )


def _may_choose_passes(options: Options) -> bool:
    """After the inliner, the plugin cannot tell cold code from hot."""
    return options.passes and not options.cold_only


def _tries_shipped(options: Options) -> bool:
    """Whether a shipped policy is wanted as the start, and fits the hyperparameters."""
    fits = NetworkSettings().hidden == HIDDEN_UNITS and not FeatureSettings().without
    suits = ALGORITHMS[options.algorithm].starts_from_shipped or bool(options.launcher_for)
    wanted = options.pretrained and options.start is None
    return options.command == "adapt" or (wanted and fits and suits)


def _plan(
    options: Options,
    projects: Sequence[Project],
    validation: Sequence[Project],
    corpus: Mapping[str, str],
    recorded: Mapping[str, Any],
) -> tuple[int, Plan]:
    """The budget, and which modules are built within it."""
    build, compiles = build_cost([*projects, *validation]), options.compiles
    whole = Plan(tuple(projects), tuple(projects), None, (), options.seed)
    if options.command == "adapt":
        return (_ADAPTING_BUILDS + _PASS_BUILDS * _may_choose_passes(options)) * build, whole
    if compiles is None:
        size = sum(m.bitcode.stat().st_size for p in (*projects, *validation) for m in p.modules)
        compiles = schedule.default_compiles(build, size, timed=options.minutes is not None)
        if recorded.get("command") == "run":  # it keeps its budget, unless it has outgrown it
            same = (recorded["corpus"], recorded["minutes"]) == (corpus, options.minutes)
            compiles = recorded["compiles"] if same else max(recorded["compiles"], compiles)
        limit = "" if options.minutes is None else f"{options.minutes:g} minutes, and at most "
        progress.say(
            f"Budget: {limit}{compiles:,} compiles, or about {compiles / build:.0f} times the work "
            "of one build. --compiles and --minutes change it."
        )
    if options.command != "tune":
        kept = kept_for_release(options, validation or projects, compiles)
        return compiles, make_plan(projects, validation, compiles - kept, options.seed)
    if compiles < _FEWEST_TUNING_BUILDS * build:
        raise CompilerOptError(
            f"tuning needs whole builds: {compiles} compiles are too few for "
            f"{count_modules(projects)} modules",
            f"give --compiles {_FEWEST_TUNING_BUILDS * build} or more; {20 * build} is usual",
        )
    return compiles, whole


def _new_features(name: FeatureSet, plan: Plan, start: Policy | None) -> tuple[Feature, ...]:
    """The features of the set `name` that `start` lacks, and that this run can learn from.

    A census describes one program. So there is none when other projects choose the checkpoint,
    and for a sampled corpus there is only what its symbol tables show.
    """
    if start and name == "llvm" and is_extended(start):
        raise CompilerOptError(
            "the policy given with --from uses extended features",
            "use --features extended, or start from an llvm policy, such as `pretrained-llvm`",
        )

    def learnable(feature: Feature) -> bool:
        if feature.source is not Source.CENSUS or plan.judges_its_batch:
            return True
        return bool(plan.sliced) and not plan.validates and feature.name in _FROM_SYMBOL_TABLES

    known = {feature.name for feature in start.features} if start else set()
    wanted = feature_set(name)
    if name == "extended" and any(map(link_cost, plan.training)):
        wanted += LINK_FEATURES
    return tuple(f for f in wanted if f.name not in known and learnable(f))
