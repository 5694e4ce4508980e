"""The `train` stage."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compiler_opt import hyperparameters, progress
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import FeatureSet, Source
from compiler_opt.features.vocabulary import covered_by, load_vocabulary
from compiler_opt.files import StrPath
from compiler_opt.learn.learners.registry import ALGORITHMS, DEFAULT_ALGORITHM
from compiler_opt.learn.run import folder, repair
from compiler_opt.learn.run.division import default_compiles
from compiler_opt.learn.run.phases import lto_kinds
from compiler_opt.learn.run.result import TrainResult
from compiler_opt.learn.run.schedule import count_modules, make_plan
from compiler_opt.learn.run.start import choose_features
from compiler_opt.policy.policy import MAX_FRAME_GROWTH, Policy, require_frame_growth
from compiler_opt.policy.storage import load_policy, stored_at
from compiler_opt.rollout.budget import DEFAULT_COMPILES, Budget
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.linking import build_cost, link_cost
from compiler_opt.rollout.objective import OBJECTIVES, ObjectiveName
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.llvm import Llvm, install_command
from compiler_opt.toolchain.workers import Workers

if typing.TYPE_CHECKING:
    from compiler_opt.learn.run.loop import Loop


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
        training(paths(corpora), Path(out), request, workers) as loop,
    ):
        return repair.restore(
            loop.folder, loop.run(), loop.delivered(), loop.builder, loop.baseline
        )


@contextlib.contextmanager
def training(
    corpora: Sequence[StrPath],
    out: Path,
    request: Request,
    workers: Workers,
    *,
    share: typing.Callable[[int, Sequence[Project], Sequence[Project]], int] | None = None,
    start_is_optional: bool = False,
) -> Iterator[Loop]:
    """A loop that is ready to run in the claimed folder `out`, once every input has been checked.

    `share` gives, for the budget and the training and validation projects, the compiles that
    training may use.
    """
    start = request.start
    if start is not None and not isinstance(start, Policy):
        start = load_policy(start)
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
        total = request.compiles or _own_budget(out, build_cost([*projects, *validation]))
        compiles = share(total, projects, validation) if share else total
        plan = make_plan(projects, validation, compiles, request.seed)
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
            **unusual_settings(projects, growth, request.link_round),
        }
        quantiles = b"".join(values.tobytes() for values in (vocabulary or {}).values())
        inputs = {
            "command": "run" if share else "train",
            **settings,
            "clang": pool.llvm.version,
            "corpus": folder.digest_projects(projects),
            "validate": folder.digest_projects(validation),
            "from": folder.digest_policy(start) if start else None,
            "vocab": hashlib.sha256(quantiles).hexdigest()[:16],
        }
        if start_is_optional:
            inputs["from"] = folder.SHIPPED_START
        folder.require_same_inputs(out, inputs)
        # Only now TensorFlow, so that a mistake above is reported at once.
        from compiler_opt.learn.run.loop import Loop, Recipe

        recipe = Recipe(
            plan=plan,
            algorithm=request.algorithm,
            feature_set=feature_set,
            features=features,
            compiles=compiles,
            minutes=request.minutes,
            start=start,
            start_is_optional=start_is_optional,
            vocabulary=vocabulary,
            max_frame_growth=growth,
            link_round=request.link_round,
            steers_links=request.steers_links,
            settings=settings,
            versions=versions(pool.llvm),
        )
        modules = count_modules([*projects, *validation])
        objective, budget = OBJECTIVES[request.objective], Budget(total)
        yield Loop(out, recipe, Builder(pool, modules, objective, budget, request.icf))


def _own_budget(out: Path, build: int) -> int:
    compiles = folder.recorded_budget(out) or default_compiles(build)
    progress.say(
        f"Budget: {compiles:,} compiles, or about {compiles / build:.0f} times the work of one "
        "build. --compiles and --minutes change it."
    )
    return compiles


def unusual_settings(
    projects: Sequence[Project], max_frame_growth: int, link_round: bool
) -> dict[str, Any]:
    """What a run records only if it is not the default, so that stored runs still resume."""
    kinds = lto_kinds(projects) if any(project.links for project in projects) else set()
    settings = {
        "lto": ("mixed" if len(kinds) > 1 else next(iter(kinds), None), None),
        "max_frame_growth": (max_frame_growth, MAX_FRAME_GROWTH),
        "link_round": (link_round, True),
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
