"""`run`, `adapt` and `demo`: the stages in order, from a build to a plugin."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from compiler_opt.learn.run import earlier, folder, own_corpus, repair
from compiler_opt.learn.run.division import LEAST_SEARCH_BUILDS, Division, divide
from compiler_opt.learn.run.loop import train_to_end
from compiler_opt.learn.run.phases import decides_in_links, lto_kinds
from compiler_opt.learn.run.release import release_stage
from compiler_opt.learn.run.result import TrainResult, save_result
from compiler_opt.learn.run.schedule import FEWEST_COMPILES
from compiler_opt.learn.run.state import RunState
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.learn.train import Request, is_cold_only, paths, require_plugin, training
from compiler_opt.learn.tune import Tuner
from compiler_opt.policy.policy import HIDDEN_UNITS, Policy
from compiler_opt.policy.storage import SHIPPED, load_policy, save_policy, stored_at
from compiler_opt.report.extraction import describe
from compiler_opt.report.html import report
from compiler_opt.rollout.budget import DEMO_COMPILES, Clock
from compiler_opt.rollout.linking import build_cost
from compiler_opt.rollout.objective import ObjectiveName
from compiler_opt.rollout.savings import Artefact, Evaluation
from compiler_opt.toolchain.link import Icf
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers

_DEMO_PROJECT = "fasttext"
# What `--minutes` keeps for the stages that compile no module.
_EXPORT_SECONDS = 25.0
_CLOSING_SECONDS = 5.0  # the plugin and the report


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
    cold_only: bool = False,
    extraction: Mapping[str, Any] | None = None,
    force: bool = False,
    workers: Workers = Workers(),
    gin_files: Sequence[StrPath] = (),
    gin_bindings: Sequence[str] = (),
) -> RunResult:
    """Every stage, from a build, its compilation database or a corpus.

    Calling it again resumes; or, after the sources, the budget or clang have changed, goes on from
    what it had learned. `extraction` holds keyword arguments for `extract`. Without `start`, and
    if `pretrained`, the shipped policy for `features` is the start wherever it beats the heuristic.
    Without `compiles`, the budget goes by the size of the build. `minutes` bounds the whole call.
    Without `release`, no policy is fitted or exported for release mode. With `cold_only`, which
    implies that, the policy decides only in callers that a profile shows to be cold. The other
    arguments are those of `train`. A compiler that loads no plugin gets a launcher.
    """
    cold_only = is_cold_only(start, cold_only)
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
        cold_only=cold_only,
        release=release and not cold_only,
        command="run",
    )
    out, clock = Path(out), Clock(minutes)
    clock.kept = _CLOSING_SECONDS + request.release * _EXPORT_SECONDS
    with (
        hyperparameters.configured(gin_files, gin_bindings),
        folder.claimed(out, [source, stored_at(start), validate], force, whole_run=True),
        _corpus_of(source, out, extraction or {}, workers) as (corpus, workers),
    ):
        stages = _run_stages if find_llvm(workers.clang).has_headers else _run_for_launcher
        result = stages(corpus, out, request, pretrained, workers, clock)
        earlier.forget(out)
    if minutes and clock.seconds - clock.earlier > 60 * minutes:
        progress.say(
            f"This took {clock.seconds / 60:.1f} minutes, more than --minutes allows. A run needs "
            "the time to read the build and to compile it twice, and to export unless --no-release."
        )
    return result


def adapt(
    source: StrPath,
    out: StrPath,
    *,
    icf: Icf = "all",
    max_frame_growth: int | None = None,
    link_round: bool = True,
    cold_only: bool = False,
    extraction: Mapping[str, Any] | None = None,
    force: bool = False,
    workers: Workers = Workers(),
    gin_files: Sequence[StrPath] = (),
    gin_bindings: Sequence[str] = (),
) -> RunResult:
    """The shipped policy with the census of this build, as a plugin. Nothing is trained.

    The result is checked by the build's own link, and follows the heuristic unless it beats it.
    The arguments are those of `run`, which can go on in the same folder.
    """
    request = Request(
        algorithm=DEFAULT_ALGORITHM,
        features="extended",
        compiles=None,
        minutes=None,
        start=SHIPPED["extended"],
        validate=(),
        vocab=None,
        icf=icf,
        objective="linked",
        seed=0,
        max_frame_growth=max_frame_growth,
        link_round=link_round,
        cold_only=cold_only,
        release=False,
        command="adapt",
    )
    out, clock = Path(out), Clock()
    with (
        hyperparameters.configured(gin_files, gin_bindings),
        folder.claimed(out, [source], force, whole_run=True),
        _corpus_of(source, out, extraction or {}, workers) as (corpus, workers),
    ):
        require_plugin(find_llvm(workers.clang), "adapt", ", or use `compiler-opt run`")
        result = _run_stages(corpus, out, request, False, workers, clock)
        earlier.forget(out)
    return result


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
    write = functools.partial(fetch, _DEMO_PROJECT, workers=workers)
    claimed = folder.claimed(Path(out), force=force, whole_run=True)
    with claimed, own_corpus.extracted(Path(out), write):
        pass
    return run(corpus, out, compiles=compiles, force=force, workers=workers, **options)


@contextlib.contextmanager
def _corpus_of(
    source: StrPath, out: Path, extraction: Mapping[str, Any], workers: Workers
) -> Iterator[tuple[Path, Workers]]:
    """`source` if it is a corpus, else what is extracted from it; and the workers to compile it."""
    if is_corpus(source):
        if any(extraction.values()):
            raise CompilerOptError(
                f"{source} is a corpus already, so the options for extraction do not apply",
                "leave them out, or give the build's compile_commands.json",
            )
        yield Path(source), workers
        return
    write = functools.partial(extract, source, workers=workers, **extraction)
    with own_corpus.extracted(out, write) as extracted:
        progress.say("\n".join(describe(extracted)))
        yield out / "corpus", dataclasses.replace(workers, clang=extracted.clang)


def _run_stages(
    corpus: Path, out: Path, request: Request, pretrained: bool, workers: Workers, clock: Clock
) -> RunResult:
    extended, exports = request.features == "extended", request.release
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

    optional = tries_shipped or request.command == "adapt"
    with training(
        [corpus], out, request, workers, clock, share=share, start_is_optional=optional
    ) as run:
        result, plan, budget = train_to_end(run), run.plan, run.builder.budget
        kinds = lto_kinds([*plan.training, *plan.judged])
        in_links = decides_in_links([*plan.training, *plan.judged])
        release = result.evaluation if exports and "full" not in kinds else Evaluation(())
        notes: tuple[str, ...] = ()
        if exports and extended:
            attempts = division(budget.reach, plan.training, plan.validation).release_builds
            release = release_stage(run, attempts, tries_shipped)
            result = dataclasses.replace(result, compiles=budget.spent)
            notes = _export(out / "policy-llvm", corpus, out, workers)
            clock.kept = _CLOSING_SECONDS
        result = _finish(run, result)

    built = plugin(out / "policy", out / "policy.so", workers=workers)
    if exports and not extended:
        notes = _export(out / "policy", corpus, out, workers)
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
    corpus: Path, out: Path, request: Request, pretrained: bool, workers: Workers, clock: Clock
) -> RunResult:
    if request.cold_only:
        require_plugin(find_llvm(workers.clang), "--cold-only")
    request, trainer = without_plugin.nearest_training(
        request, find_llvm(workers.clang), corpus, workers
    )
    training_workers = dataclasses.replace(workers, clang=trainer.clang)
    if tries_shipped := _may_use_shipped(request, pretrained):
        request = dataclasses.replace(request, start=SHIPPED["llvm"])

    def share(compiles: int, projects: Sequence[Project], _: Sequence[Project]) -> int:
        # Measuring the launcher takes two builds, which count as time but not as compiles.
        return (
            max(compiles - 2 * build_cost(projects), FEWEST_COMPILES) if clock.minutes else compiles
        )

    with training(
        [corpus],
        out,
        request,
        training_workers,
        clock,
        share=share,
        start_is_optional=tries_shipped,
    ) as run:
        trained = _finish(run, train_to_end(run))
        policy, kinds = run.delivered(), lto_kinds([*run.plan.training, *run.plan.judged])

    # Training over the channel lacks the launcher's rule on linking, so it may have rejected the
    # shipped policy for a link error that the launcher does not have.
    falls_back = tries_shipped and policy.follows_heuristic and not trainer.has_headers
    if falls_back:
        shipped = load_policy(SHIPPED["llvm"])
        policy = dataclasses.replace(shipped, max_frame_growth=policy.max_frame_growth)
    built = launcher(policy, out / "policy-cc", workers=workers)
    measured, plain = without_plugin.measure_launcher(built.path, corpus, request, workers)
    saves = not measured.link_errors and measured.total.percent(request.objective) > 0
    if not (saves or policy.follows_heuristic):
        progress.say("The launcher saves nothing with this compiler, so it will change nothing.")
        built = launcher(
            dataclasses.replace(policy, follows_heuristic=True), built.path, workers=workers
        )
    if saves and falls_back:
        save_policy(policy, out / "policy")
    result = dataclasses.replace(
        trained,
        beats_heuristic=saves,
        evaluation=measured if saves else plain,
        corpus_modules=measured.total.modules,
        versions={**trained.versions, "measured with": find_llvm(workers.clang).version},
    )
    save_result(result, out)
    # Release mode was measured by the stock clang, whose tools the export's check also needs.
    exports = request.release and trainer.has_headers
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


def _finish(run: RunState, result: TrainResult) -> TrainResult:
    """If the run tunes, spends what is left of the budget on the decisions of this very build."""
    budget = run.builder.budget
    budget.review()
    affordable = budget.left >= LEAST_SEARCH_BUILDS * build_cost(run.plan.training)
    ended_well = result.stopped in ("compiles", "minutes", "plateau")
    tuner = Tuner(run.folder, run.builder, run.baseline, result)
    if not tuner.has_begun:
        if not (run.recipe.tunes and affordable and ended_well):
            return repair.restore(run.folder, result, run.delivered(), run.builder, run.baseline)
        tuner.take_over(run.delivered_builds(), run.learned)
    return tuner.run(run.delivered())
