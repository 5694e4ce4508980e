"""`run` and `demo`: every stage, from a build to a plugin and a checked export."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from compiler_opt import hyperparameters, progress
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.fetch import fetch
from compiler_opt.corpus.format import is_corpus
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.plugin import Plugin, plugin
from compiler_opt.features.settings import FeatureSettings
from compiler_opt.features.spec import FeatureSet
from compiler_opt.files import StrPath
from compiler_opt.learn.learners.registry import ALGORITHMS, DEFAULT_ALGORITHM
from compiler_opt.learn.run import folder, repair
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.learn.run.division import FEWEST_TUNING_BUILDS, divide
from compiler_opt.learn.run.result import TrainResult
from compiler_opt.learn.run.schedule import count_modules
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.learn.train import Request, paths, training
from compiler_opt.learn.tune import Tuner
from compiler_opt.policy.policy import HIDDEN_UNITS, Policy
from compiler_opt.policy.storage import SHIPPED, is_policy, load_policy, save_policy, stored_at
from compiler_opt.report.extraction import describe
from compiler_opt.report.html import report
from compiler_opt.rollout.budget import DEFAULT_COMPILES, DEMO_COMPILES
from compiler_opt.rollout.objective import ObjectiveName
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.workers import Workers

if TYPE_CHECKING:
    from compiler_opt.learn.run.loop import Loop

_DEMO_PROJECT = "fasttext"


@dataclass(frozen=True)
class RunResult:
    training: TrainResult  # of the delivered policy, tuning included
    release: Evaluation  # of the policy that was exported for release mode
    policy: Path
    plugin: Plugin
    flag: str  # what to add to the build
    export: Path
    export_notes: tuple[str, ...]  # what the check could not try, and release mode's limits
    report: Path


def run(
    source: StrPath,
    out: StrPath,
    *,
    algorithm: str = DEFAULT_ALGORITHM,
    features: FeatureSet = "extended",
    compiles: int = DEFAULT_COMPILES,
    minutes: float | None = None,
    start: StrPath | Policy | None = None,
    pretrained: bool = True,
    validate: StrPath | Sequence[StrPath] = (),
    icf: Icf = "all",
    objective: ObjectiveName = "linked",
    seed: int = 0,
    extraction: Mapping[str, Any] | None = None,
    force: bool = False,
    workers: Workers = Workers(),
    gin_files: Sequence[StrPath] = (),
    gin_bindings: Sequence[str] = (),
) -> RunResult:
    """Every stage, from a compilation database or a corpus. Calling it again resumes.

    `extraction` holds keyword arguments for `extract`. Without `start`, and if `pretrained`, the
    shipped policy for `features` is the start wherever it beats the heuristic.
    """
    request = Request(
        algorithm, features, compiles, minutes, start, paths(validate), None, icf, objective, seed
    )
    out = Path(out)
    claimed = folder.claimed(out, [source, stored_at(start), validate], force, whole_run=True)
    with hyperparameters.configured(gin_files, gin_bindings), claimed:
        corpus = Path(source)
        if not is_corpus(corpus):
            corpus = out / "corpus"
            extracted = folder.extract_corpus(
                out, lambda place: extract(source, place, workers=workers, **(extraction or {}))
            )
            progress.say("\n".join(describe(extracted)))
            workers = dataclasses.replace(workers, clang=extracted.clang)
        elif any((extraction or {}).values()):
            raise CompilerOptError(
                f"{source} is a corpus already, so the options for extraction do not apply",
                "leave them out, or give the build's compile_commands.json",
            )
        return _run_stages(corpus, out, request, pretrained, workers)


def demo(
    out: StrPath = "out/demo",
    *,
    compiles: int = DEMO_COMPILES,
    force: bool = False,
    workers: Workers = Workers(),
    **options: Any,
) -> RunResult:
    """`run` on fastText, which it downloads. `options` are those of `run`."""
    corpus = Path(out, "corpus")
    with folder.claimed(Path(out), force=force, whole_run=True):
        folder.extract_corpus(Path(out), lambda place: fetch(_DEMO_PROJECT, place, workers=workers))
    return run(corpus, out, compiles=compiles, force=force, workers=workers, **options)


def _run_stages(
    corpus: Path, out: Path, request: Request, pretrained: bool, workers: Workers
) -> RunResult:
    extended = request.features == "extended"
    tries_shipped = (
        pretrained
        and request.start is None
        and ALGORITHMS[request.algorithm].starts_from_shipped
        and NetworkSettings().hidden == HIDDEN_UNITS
        and not FeatureSettings().without
    )
    if tries_shipped:
        request = dataclasses.replace(request, start=SHIPPED["extended" if extended else "llvm"])

    def share(modules: int, validation: int) -> int:
        return (
            divide(request.compiles, modules, validation).training if extended else request.compiles
        )

    with training(
        [corpus], out, request, workers, share=share, start_is_optional=tries_shipped
    ) as loop:
        result = loop.run()
        release = result.evaluation
        if extended:
            release = _fit_for_release(loop, out, request.compiles, tries_shipped)
            result = dataclasses.replace(result, compiles=loop.builder.budget.spent)
        result = _finish(loop, out, result, tunes=extended)
        links = any(module.lto for project in loop.plan.training for module in project.modules)

    exported = out / ("policy-llvm" if extended else "policy")

    def export_policy() -> dict[str, Any]:
        from compiler_opt.export.export import export

        return {
            "notes": export(exported, out / "export", corpus=corpus, workers=workers).check.notes
        }

    built = plugin(out / "policy", out / "policy.so", workers=workers)
    checked = repair.made_once(
        out / "state" / "export.npz", out / "export", load_policy(exported), export_policy
    )
    return RunResult(
        training=result,
        release=release,
        policy=out / "policy",
        plugin=built,
        flag=built.lto_link_flag if links else built.compile_flag,
        export=out / "export",
        export_notes=tuple(checked["notes"]),
        report=report(out, workers=workers),
    )


def _fit_for_release(loop: Loop, out: Path, compiles: int, from_shipped: bool) -> Evaluation:
    from compiler_opt.learn.run.release import fit_release_policy

    record, path = out / "state" / "release.npz", out / "policy-llvm"
    stage = Checkpoint.load(record) if record.exists() else Checkpoint()
    if "policy" in stage.facts:
        repair.restore_policy(stage.get_policy("policy"), path)
    elif not (stage.facts and is_policy(path)):  # release 0.1 kept no copy of the policy
        validation = loop.plan.judged_out_of if loop.plan.validates else 0
        attempts = divide(compiles, count_modules(loop.plan.training), validation).release_builds
        start = load_policy(SHIPPED["llvm"]) if from_shipped else None
        policy, evaluation = fit_release_policy(loop, attempts, start)
        save_policy(policy, path)
        stage = Checkpoint({"evaluation": dataclasses.asdict(evaluation)})
        stage.put_builder(loop.builder)
        stage.put_policy("policy", policy)
        stage.save(record)
    loop.builder.budget.spent = max(loop.builder.budget.spent, stage.facts["compiles"])
    return msgspec.convert(stage.facts["evaluation"], Evaluation)


def _finish(loop: Loop, out: Path, result: TrainResult, tunes: bool) -> TrainResult:
    """If it `tunes`, spends what is left of the budget on the decisions of this very build."""
    left = loop.builder.budget.left
    affordable = left >= FEWEST_TUNING_BUILDS * count_modules(loop.plan.training)
    ended_well = result.stopped in ("compiles", "plateau")
    if tunes and loop.plan.judges_its_batch and affordable and ended_well:
        return Tuner(out, loop.builder, loop.baseline, result).run(loop.delivered())
    return repair.restore(out, result, loop.delivered(), loop.builder, loop.baseline)
