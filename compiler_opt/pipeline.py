"""`run` and `demo`: every stage, from a build to a plugin and a checked export."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from compiler_opt import hyperparameters, progress
from compiler_opt.corpus import rebuild
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.fetch import fetch
from compiler_opt.corpus.format import Project, is_corpus
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.launcher import Launcher, launcher
from compiler_opt.export.plugin import Plugin, plugin
from compiler_opt.features.settings import FeatureSettings
from compiler_opt.features.spec import FeatureSet
from compiler_opt.files import StrPath
from compiler_opt.learn import without_plugin
from compiler_opt.learn.learners.registry import ALGORITHMS, DEFAULT_ALGORITHM
from compiler_opt.learn.run import folder, repair
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.learn.run.division import FEWEST_TUNING_BUILDS, Division, divide
from compiler_opt.learn.run.phases import decides_in_links, lto_kinds
from compiler_opt.learn.run.result import TrainResult, save_result
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.learn.train import Request, paths, training
from compiler_opt.learn.tune import Tuner
from compiler_opt.policy.policy import HIDDEN_UNITS, Policy
from compiler_opt.policy.storage import SHIPPED, is_policy, load_policy, save_policy, stored_at
from compiler_opt.report.extraction import describe
from compiler_opt.report.html import report
from compiler_opt.rollout.budget import DEMO_COMPILES
from compiler_opt.rollout.linking import build_cost
from compiler_opt.rollout.objective import ObjectiveName
from compiler_opt.rollout.savings import Artefact, Evaluation
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers

if TYPE_CHECKING:
    from compiler_opt.learn.run.loop import Loop

_DEMO_PROJECT = "fasttext"


@dataclass(frozen=True)
class RunResult:
    training: TrainResult  # of the delivered policy, tuning included
    release: Evaluation  # of the exported policy; it has no projects if release mode cannot help
    policy: Path
    plugin: Plugin | None  # None if the compiler loads no plugin
    flag: str  # what to add to the build; empty with a launcher
    export: Path | None
    export_notes: tuple[str, ...]  # what the check could not try, and release mode's limits
    report: Path
    launcher: Launcher | None = None  # in place of the plugin
    with_clang: rebuild.WithClang | None = None  # how a GCC build takes the plugin

    @property
    def artefacts(self) -> tuple[Artefact, ...]:
        """Each program and library, in shipped bytes. There are none if no link is known."""
        return self.training.evaluation.artefacts


def run(
    source: StrPath,
    out: StrPath,
    *,
    algorithm: str = DEFAULT_ALGORITHM,
    features: FeatureSet = "extended",
    compiles: int | None = None,
    minutes: float | None = None,
    start: StrPath | Policy | None = None,
    pretrained: bool = True,
    validate: StrPath | Sequence[StrPath] = (),
    icf: Icf = "all",
    objective: ObjectiveName = "linked",
    seed: int = 0,
    max_frame_growth: int | None = None,
    link_round: bool = True,
    release: bool = True,
    extraction: Mapping[str, Any] | None = None,
    force: bool = False,
    workers: Workers = Workers(),
    gin_files: Sequence[StrPath] = (),
    gin_bindings: Sequence[str] = (),
) -> RunResult:
    """Every stage, from a build, its compilation database or a corpus. Calling it again resumes.

    `extraction` holds keyword arguments for `extract`. Without `start`, and if `pretrained`, the
    shipped policy for `features` is the start wherever it beats the heuristic. Without
    `compiles`, the budget goes by the size of the build. Without `release`, no policy is fitted or
    exported for release mode. The other arguments are those of `train`. A compiler that loads no
    plugin gets a launcher.
    """
    request = Request(
        algorithm,
        features,
        compiles,
        minutes,
        start,
        paths(validate),
        None,
        icf,
        objective,
        seed,
        max_frame_growth,
        link_round,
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
        if not find_llvm(workers.clang).has_headers:
            return _run_for_launcher(corpus, out, request, pretrained, release, workers)
        return _run_stages(corpus, out, request, pretrained, release, workers)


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
    corpus: Path, out: Path, request: Request, pretrained: bool, exports: bool, workers: Workers
) -> RunResult:
    extended = request.features == "extended"
    tries_shipped = ALGORITHMS[request.algorithm].starts_from_shipped and _may_use_shipped(
        request, pretrained
    )
    if tries_shipped:
        request = dataclasses.replace(request, start=SHIPPED["extended" if extended else "llvm"])

    def division(compiles: int, projects: Sequence[Project], others: Sequence[Project]) -> Division:
        # Release mode has no say in a full LTO link.
        release = exports and "full" not in lto_kinds([*projects, *others])
        return divide(compiles, build_cost(projects), build_cost(others), release)

    def share(compiles: int, projects: Sequence[Project], others: Sequence[Project]) -> int:
        return division(compiles, projects, others).training if extended else compiles

    with training(
        [corpus], out, request, workers, share=share, start_is_optional=tries_shipped
    ) as loop:
        result, plan, budget = loop.run(), loop.plan, loop.builder.budget
        kinds = lto_kinds([*plan.training, *plan.judged])
        in_links = decides_in_links([*plan.training, *plan.judged])
        release = result.evaluation if exports and "full" not in kinds else Evaluation(())
        if extended and exports:
            attempts = division(budget.total, plan.training, plan.validation).release_builds
            attempts = min(attempts, budget.left // build_cost(plan.judged))
            release = _fit_for_release(loop, out, attempts, tries_shipped)
            result = dataclasses.replace(result, compiles=budget.spent)
        result = _finish(loop, out, result, tunes=extended)

    built = plugin(out / "policy", out / "policy.so", workers=workers)
    exported = out / ("policy-llvm" if extended else "policy")
    notes = _export(exported, corpus, out, workers) if exports else ()
    return RunResult(
        training=result,
        release=release,
        policy=out / "policy",
        plugin=built,
        flag=built.lto_link_flag if in_links else built.compile_flag,
        export=out / "export" if exports else None,
        export_notes=notes,
        report=report(out, workers=workers),
        with_clang=rebuild.read(corpus.resolve()),
    )


def _run_for_launcher(
    corpus: Path, out: Path, request: Request, pretrained: bool, exports: bool, workers: Workers
) -> RunResult:
    request, trainer = without_plugin.adapted(request, find_llvm(workers.clang), corpus, workers)
    training_workers = dataclasses.replace(workers, clang=trainer.clang)
    if tries_shipped := _may_use_shipped(request, pretrained):
        request = dataclasses.replace(request, start=SHIPPED["llvm"])
    with training(
        [corpus],
        out,
        request,
        training_workers,
        share=lambda total, *_: total,
        start_is_optional=tries_shipped,
    ) as loop:
        trained = _finish(loop, out, loop.run(), tunes=False)
        policy, kinds = loop.delivered(), lto_kinds([*loop.plan.training, *loop.plan.judged])

    built = launcher(policy, out / "policy-cc", workers=workers)
    measured, plain = without_plugin.measure_launcher(built.path, corpus, request, workers)
    saves = not measured.link_errors and measured.total.percent(request.objective) > 0
    if not (saves or policy.follows_heuristic):
        progress.say("The launcher saves nothing with this compiler, so it will change nothing.")
        built = launcher(
            dataclasses.replace(policy, follows_heuristic=True), built.path, workers=workers
        )
    result = dataclasses.replace(
        trained,
        beats_heuristic=saves,
        evaluation=measured if saves else plain,
        corpus_modules=measured.total.modules,
        versions={**trained.versions, "measured with": find_llvm(workers.clang).version},
    )
    save_result(result, out)
    # Release mode was measured by the stock clang, whose tools the export's check also needs.
    exports = exports and trainer.has_headers
    notes = _export(out / "policy", corpus, out, training_workers) if exports else ()
    return RunResult(
        training=result,
        release=trained.evaluation if exports and not kinds else Evaluation(()),
        policy=out / "policy",
        plugin=None,
        flag="",
        export=out / "export" if exports else None,
        export_notes=notes,
        report=report(out, workers=workers),
        launcher=built,
    )


def _may_use_shipped(request: Request, pretrained: bool) -> bool:
    """Whether a shipped policy is wanted as the start, and fits the hyperparameters."""
    fits = NetworkSettings().hidden == HIDDEN_UNITS and not FeatureSettings().without
    return pretrained and request.start is None and fits


def _export(policy: Path, corpus: Path, out: Path, workers: Workers) -> tuple[str, ...]:
    """Exports for release mode, unless an earlier call did. Gives the check's notes."""

    def write() -> dict[str, Any]:
        from compiler_opt.export.export import export

        return {"notes": export(policy, out / "export", corpus=corpus, workers=workers).check.notes}

    record = out / "state" / "export.npz"
    return tuple(repair.made_once(record, out / "export", load_policy(policy), write)["notes"])


def _fit_for_release(loop: Loop, out: Path, attempts: int, from_shipped: bool) -> Evaluation:
    from compiler_opt.learn.run.release import fit_release_policy

    record, path = out / "state" / "release.npz", out / "policy-llvm"
    stage = Checkpoint.load(record) if record.exists() else Checkpoint()
    if "policy" in stage.facts:
        repair.restore_policy(stage.get_policy("policy"), path)
    elif not (stage.facts and is_policy(path)):  # release 0.1 kept no copy of the policy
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
    affordable = left >= FEWEST_TUNING_BUILDS * build_cost(loop.plan.training)
    ended_well = result.stopped in ("compiles", "plateau")
    if tunes and loop.plan.judges_its_batch and affordable and ended_well:
        tuner = Tuner(out, loop.builder, loop.baseline, result)
        tuner.take_over(loop.builds, loop.learner.state())
        return tuner.run(loop.delivered())
    return repair.restore(out, result, loop.delivered(), loop.builder, loop.baseline)
