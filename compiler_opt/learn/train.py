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

from compiler_opt import hyperparameters
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import FeatureSet, Source
from compiler_opt.features.vocabulary import covered_by, load_vocabulary
from compiler_opt.files import StrPath
from compiler_opt.learn.learners.registry import ALGORITHMS, DEFAULT_ALGORITHM
from compiler_opt.learn.run import folder, repair
from compiler_opt.learn.run.result import TrainResult
from compiler_opt.learn.run.schedule import count_modules, make_plan
from compiler_opt.learn.run.start import choose_features
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import load_policy, stored_at
from compiler_opt.rollout.budget import DEFAULT_COMPILES, Budget
from compiler_opt.rollout.builder import Builder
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
    compiles: int
    minutes: float | None
    start: StrPath | Policy | None
    validate: Sequence[StrPath]
    vocab: StrPath | None
    icf: Icf
    objective: ObjectiveName
    seed: int

    def __post_init__(self) -> None:
        require_choice("algorithm", self.algorithm, ALGORITHMS)
        require_choice("features", self.features or "llvm", FeatureSet)
        require_choice("icf", self.icf, Icf)
        require_choice("objective", self.objective, OBJECTIVES)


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
    force: bool = False,
    workers: Workers = Workers(),
    gin_files: Sequence[StrPath] = (),
    gin_bindings: Sequence[str] = (),
) -> TrainResult:
    """Trains on `corpora`, and leaves the best policy in `out`/policy. Calling it again resumes.

    `features` defaults to those of `start`, else to "llvm". `compiles` counts every module that
    goes through clang. `validate` names other corpora on which to choose the best checkpoint.
    """
    request = Request(
        algorithm, features, compiles, minutes, start, paths(validate), vocab, icf, objective, seed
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
    share: typing.Callable[[int, int], int] | None = None,
    start_is_optional: bool = False,
) -> Iterator[Loop]:
    """A loop that is ready to run in the claimed folder `out`, once every input has been checked.

    `share` gives, for the numbers of training and validation modules, the part of the budget that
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
        compiles = (
            share(count_modules(projects), count_modules(validation)) if share else request.compiles
        )
        plan = make_plan(projects, validation, compiles, request.seed)
        features = choose_features(feature_set, plan, start)
        vocabulary = None
        if request.vocab is not None:
            inherited = start.features if start else ()
            new = covered_by(request.vocab, features[len(inherited) :])
            features = inherited + new
            vocabulary = load_vocabulary(request.vocab, new)
        settings: dict[str, Any] = {
            "algorithm": request.algorithm,
            "features": feature_set,
            "compiles": request.compiles,
            "minutes": request.minutes,
            "icf": request.icf,
            "objective": request.objective,
            "seed": request.seed,
            "gin": hyperparameters.current(),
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
            settings=settings,
            versions=versions(pool.llvm),
        )
        modules = count_modules([*projects, *validation])
        objective, budget = OBJECTIVES[request.objective], Budget(request.compiles)
        yield Loop(out, recipe, Builder(pool, modules, objective, budget, request.icf))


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


def require_plugin(llvm: Llvm, who: str, alternative: str = "") -> None:
    if not llvm.has_headers:
        raise CompilerOptError(
            f"{who} needs the plugin, and {llvm.clang} has no development headers to build it with",
            install_command(llvm.major) + alternative,
        )
