"""The `train` stage."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compiler_opt import hyperparameters, progress
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.corpus.profiles import require_profile
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import FeatureSet, Source
from compiler_opt.features.vocabulary import covered_by, load_vocabulary
from compiler_opt.files import StrPath
from compiler_opt.learn.learners.registry import ALGORITHMS, DEFAULT_ALGORITHM
from compiler_opt.learn.run import folder, inputs, repair
from compiler_opt.learn.run.checkpoint import digest_policy
from compiler_opt.learn.run.division import default_compiles
from compiler_opt.learn.run.earlier import earlier_run
from compiler_opt.learn.run.loop import train_to_end
from compiler_opt.learn.run.phases import lto_kinds
from compiler_opt.learn.run.result import TrainResult
from compiler_opt.learn.run.schedule import Plan, count_modules, make_plan
from compiler_opt.learn.run.start import choose_features
from compiler_opt.learn.run.state import Recipe, RunState
from compiler_opt.policy.policy import MAX_FRAME_GROWTH, Policy, require_frame_growth
from compiler_opt.policy.storage import load_policy, stored_at
from compiler_opt.rollout.budget import DEFAULT_COMPILES, Budget, Clock
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.linking import build_cost, link_cost
from compiler_opt.rollout.objective import OBJECTIVES, ObjectiveName
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.llvm import Llvm, install_command
from compiler_opt.toolchain.plugin_build import training_plugin
from compiler_opt.toolchain.workers import Workers

ADAPTING_BUILDS = 3  # the heuristic's, the shipped policy's, and one that inlines last calls

Share = typing.Callable[[int, Sequence[Project], Sequence[Project]], int]


@dataclass(frozen=True)
class Request:
    """The arguments of `train`, which `run` shares."""

    algorithm: str
    features: FeatureSet | None
    compiles: int | None  # None goes by the size of the corpus
    minutes: float | None
    start: StrPath | Policy | None
    validate: Sequence[StrPath]
    vocab: StrPath | None
    icf: Icf
    objective: ObjectiveName
    seed: int
    max_frame_growth: int | None = None
    link_round: bool = True
    steers_links: bool = True  # false for a launcher, which decides only in compiles
    cold_only: bool = False
    release: bool = True  # whether `run` keeps a part of the budget for release mode
    command: typing.Literal["train", "run", "adapt"] = "train"

    def __post_init__(self) -> None:
        require_choice("algorithm", self.algorithm, ALGORITHMS)
        require_choice("features", self.features or "llvm", FeatureSet)
        require_choice("icf", self.icf, Icf)
        require_choice("objective", self.objective, OBJECTIVES)
        if self.compiles is not None and self.compiles < 1:
            raise CompilerOptError(f"compiles is {self.compiles}", "give a number above zero")


def train(
    corpora: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    algorithm: str = DEFAULT_ALGORITHM,
    features: FeatureSet | None = None,
    compiles: int = DEFAULT_COMPILES,
    minutes: float | None = None,
    start: StrPath | Policy | None = None,
    validate: StrPath | Sequence[StrPath] = (),
    vocab: StrPath | None = None,
    icf: Icf = "all",
    objective: ObjectiveName = "linked",
    seed: int = 0,
    max_frame_growth: int | None = None,
    link_round: bool = True,
    force: bool = False,
    workers: Workers = Workers(),
    gin_files: Sequence[StrPath] = (),
    gin_bindings: Sequence[str] = (),
) -> TrainResult:
    """Trains on `corpora`, and leaves the best policy in `out`/policy. Calling it again resumes.

    `features` defaults to those of `start`, else to "llvm". `compiles` counts every module that
    goes through clang. `validate` names other corpora on which to choose the best checkpoint.
    `icf` is assumed where a corpus has no link. `max_frame_growth` is the most bytes that the
    policy may add to a stack frame (by default 256). `link_round` lets it add a round of merging
    and inlining to a full LTO link.
    """
    request = Request(
        algorithm,
        features,
        compiles,
        minutes,
        start,
        paths(validate),
        vocab,
        icf,
        objective,
        seed,
        max_frame_growth,
        link_round,
    )
    with (
        hyperparameters.configured(gin_files, gin_bindings),
        folder.claimed(Path(out), [corpora, stored_at(start), validate, vocab], force),
        training(paths(corpora), Path(out), request, workers, Clock(minutes)) as run,
    ):
        result = train_to_end(run)
        return repair.restore(run.folder, result, run.delivered(), run.builder, run.baseline)


@contextlib.contextmanager
def training(
    corpora: Sequence[StrPath],
    out: Path,
    request: Request,
    workers: Workers,
    clock: Clock,
    *,
    share: Share = lambda total, *_: total,
    start_is_optional: bool = False,
) -> Iterator[RunState]:
    """A run that is ready to train in the claimed folder `out`, once every input has been checked.

    `share` gives, for the budget and the training and validation projects, the compiles that
    training may use.
    """
    start = request.start
    if start is not None and not isinstance(start, Policy):
        start = load_policy(start)
    request = dataclasses.replace(request, cold_only=is_cold_only(start, request.cold_only))
    extended = start is not None and any(f.source is not Source.LLVM for f in start.used)
    feature_set = request.features or ("extended" if extended else "llvm")

    with open_pool(workers) as pool:
        if ALGORITHMS[request.algorithm].needs_plugin:
            require_plugin(
                pool.llvm, f"the {request.algorithm} learner", ", or use --algorithm ppo"
            )
        projects = load_projects(corpora, pool.llvm)
        validation = load_projects(request.validate, pool.llvm) if request.validate else []
        require_objective(request.objective, [*projects, *validation])
        if request.cold_only:
            require_profile(projects)
        corpus, learns = inputs.digest_projects(projects), request.command != "adapt"
        if learns:
            build = build_cost([*projects, *validation])
            total = request.compiles or _own_budget(out, corpus, build, request.minutes)
            plan = make_plan(projects, validation, share(total, projects, validation), request.seed)
        else:
            total = ADAPTING_BUILDS * build_cost(projects)
            plan = Plan(tuple(projects), tuple(projects), None, (), request.seed)
        features = choose_features(feature_set, plan, start)
        vocabulary = None
        if request.vocab is not None:
            inherited = start.features if start else ()
            new = covered_by(request.vocab, features[len(inherited) :])
            features = inherited + new
            vocabulary = load_vocabulary(request.vocab, new)
        growth = MAX_FRAME_GROWTH if request.max_frame_growth is None else request.max_frame_growth
        require_frame_growth(growth)
        settings: dict[str, Any] = {
            "algorithm": request.algorithm,
            "features": feature_set,
            "compiles": total,
            "minutes": request.minutes,
            "icf": request.icf,
            "objective": request.objective,
            "seed": request.seed,
            "gin": hyperparameters.current(),
            **unusual_settings(projects, growth, request.link_round, request.cold_only),
        }
        quantiles = b"".join(values.tobytes() for values in (vocabulary or {}).values())
        origin = digest_policy(start) if start else None
        made_from = {
            "command": request.command,
            **settings,
            "clang": pool.llvm.version,
            "corpus": corpus,
            "validate": inputs.digest_projects(validation),
            "from": inputs.SHIPPED_START if start_is_optional else origin,
            "vocab": hashlib.sha256(quantiles).hexdigest()[:16],
        }
        inputs.record(out, made_from if request.release else made_from | {"release": False})
        if (earlier := earlier_run(out)) and earlier.policy:
            features = tuple({f.name: f for f in (*earlier.policy.features, *features)}.values())
        if pool.llvm.has_headers:
            training_plugin(pool.llvm)  # now, so that building it is not taken for clang's pace
        recipe = Recipe(
            plan=plan,
            algorithm=request.algorithm,
            learns=learns,
            tunes=request.command != "train"
            and feature_set == "extended"
            and plan.judges_its_batch,
            feature_set=feature_set,
            features=features,
            share=lambda budget: share(budget, projects, validation),
            start=start,
            start_is_optional=start_is_optional,
            earlier=earlier,
            vocabulary=vocabulary,
            max_frame_growth=growth,
            link_round=request.link_round and not request.cold_only,
            steers_links=request.steers_links,
            cold_only=request.cold_only,
            settings=settings,
            versions=versions(pool.llvm),
        )
        modules = count_modules([*projects, *validation])
        objective, budget = OBJECTIVES[request.objective], Budget(total, clock)
        yield RunState(out, recipe, Builder(pool, modules, objective, budget, request.icf))


def is_cold_only(start: StrPath | Policy | None, asked: bool) -> bool:
    """A run is cold-only if that is `asked`, or if the policy that it starts from is."""
    if asked or start is None:
        return asked
    return (start if isinstance(start, Policy) else load_policy(start)).cold_only


def _own_budget(out: Path, corpus: Mapping[str, str], build: int, minutes: float | None) -> int:
    """The budget of the run in `out`; or the default, if there is none or the run outgrew it."""
    recorded = inputs.recorded(out)
    compiles, before = default_compiles(build, timed=minutes is not None), recorded.get("compiles")
    if isinstance(before, int) and recorded.get("command") == "run":
        same = (recorded.get("corpus"), recorded.get("minutes")) == (corpus, minutes)
        compiles = before if same else max(before, compiles)
    limit = "" if minutes is None else f"{minutes:g} minutes, and at most "
    progress.say(
        f"Budget: {limit}{compiles:,} compiles, or about {compiles / build:.0f} times the work of "
        "one build. --compiles and --minutes change it."
    )
    return compiles


def unusual_settings(
    projects: Sequence[Project], max_frame_growth: int, link_round: bool, cold_only: bool
) -> dict[str, Any]:
    """What a run records only if it is not the default, so that stored runs still resume."""
    kinds = lto_kinds(projects) if any(project.links for project in projects) else set()
    settings = {
        "lto": ("mixed" if len(kinds) > 1 else next(iter(kinds), None), None),
        "max_frame_growth": (max_frame_growth, MAX_FRAME_GROWTH),
        "link_round": (link_round, True),
        "cold_only": (cold_only, False),
    }
    return {name: value for name, (value, default) in settings.items() if value != default}


def versions(llvm: Llvm) -> dict[str, str]:
    packages = ("compiler-opt", "tensorflow", "tf-agents")
    return {"clang": llvm.version, **{name: importlib.metadata.version(name) for name in packages}}


def paths(given: StrPath | Sequence[StrPath]) -> Sequence[StrPath]:
    return [given] if isinstance(given, str) or not isinstance(given, Sequence) else given


def require_choice(name: str, value: str, choices: Any) -> None:
    """`choices` is a Literal type, or a collection of names."""
    names = typing.get_args(choices) or choices
    if value not in names:
        raise CompilerOptError(f"{name} is {value!r}", f"use {' or '.join(names)}")


def require_objective(name: str, projects: Sequence[Project]) -> None:
    if not OBJECTIVES[name].shares_functions and any(map(link_cost, projects)):
        raise CompilerOptError(
            "with LTO the object files are bitcode, whose size means nothing",
            "leave out --objective",
        )


def require_plugin(llvm: Llvm, who: str, alternative: str = "") -> None:
    if not llvm.has_headers:
        raise CompilerOptError(
            f"{who} needs the plugin, and {llvm.clang} has no development headers to build it with",
            install_command(llvm.major) + alternative,
        )
