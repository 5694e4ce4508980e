"""`adapt`, `run`, `train`, `tune` and `demo`, which differ only in their options."""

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
from compiler_opt.corpus.fetch import fetch
from compiler_opt.export.launcher import Launcher
from compiler_opt.export.plugin import Plugin
from compiler_opt.features.spec import FeatureSet
from compiler_opt.files import StrPath
from compiler_opt.learn.learners.registry import DEFAULT_ALGORITHM
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import load_policy, stored_at
from compiler_opt.report.html import report
from compiler_opt.report.result import TrainResult
from compiler_opt.rollout.budget import DEFAULT_COMPILES, DEMO_COMPILES, Clock
from compiler_opt.rollout.objective import ObjectiveName
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Artefact, Evaluation
from compiler_opt.run import own_corpus, sizes, without_plugin
from compiler_opt.run.deliver import deliver
from compiler_opt.run.loop import Loop
from compiler_opt.run.options import Options
from compiler_opt.run.phases import decides_in_links
from compiler_opt.run.release import release_mode
from compiler_opt.run.setup import set_up
from compiler_opt.run.store import claimed
from compiler_opt.toolchain.link.partial import Icf
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers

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
    with_clang: rebuild.WithClang | None = None  # for a GCC build, or one that is given LTO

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
    passes: bool = True,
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
    return _whole(Options("run", **locals()))


def adapt(
    source: StrPath,
    out: StrPath,
    *,
    icf: Icf = "all",
    max_frame_growth: int | None = None,
    link_round: bool = True,
    passes: bool = True,
    cold_only: bool = False,
    extraction: Mapping[str, Any] | None = None,
    force: bool = False,
    workers: Workers = Workers(),
    gin_files: Sequence[StrPath] = (),
    gin_bindings: Sequence[str] = (),
) -> RunResult:
    """The shipped policy, with this build's census and a short search for passes, as a plugin.

    Nothing is trained. The result is checked by the build's own link, and follows the heuristic
    unless it beats it. The arguments are those of `run`, which can go on in the same folder.
    """
    return _whole(Options("adapt", **locals(), features="extended"))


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
    passes: bool = True,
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
    and inlining to a full LTO link. With `passes` and the extended features, the policy also
    chooses each function's passes.
    """
    given = dict(locals())
    with _improved(Options("train", given.pop("corpora"), **given)) as loop:
        deliver(loop)
        return loop.finish()


def tune(
    corpora: StrPath | Sequence[StrPath],
    policy: StrPath | Policy,
    out: StrPath,
    *,
    compiles: int = DEFAULT_COMPILES,
    minutes: float | None = None,
    icf: Icf = "all",
    objective: ObjectiveName = "linked",
    seed: int = 0,
    max_frame_growth: int | None = None,
    passes: bool = True,
    force: bool = False,
    workers: Workers = Workers(),
    gin_files: Sequence[StrPath] = (),
    gin_bindings: Sequence[str] = (),
) -> TrainResult:
    """Searches the decisions of `corpora`, and leaves the tuned policy in `out`/policy.

    No project ends larger than under `policy`. Calling it again resumes. `max_frame_growth`
    replaces the policy's own bound on what it adds to a stack frame. Without `passes`, the result
    leaves LLVM's passes as they are.
    """
    given = dict(locals())
    options = Options("tune", given.pop("corpora"), start=given.pop("policy"), **given)
    with _improved(options) as loop:
        deliver(loop)
        return loop.finish()


def demo(
    out: StrPath = "out/demo",
    *,
    compiles: int = DEMO_COMPILES,
    force: bool = False,
    workers: Workers = Workers(),
    **options: Any,
) -> RunResult:
    """`run` on fastText, which it downloads. `options` are those of `run`."""
    write = functools.partial(fetch, _DEMO_PROJECT, workers=workers)
    with claimed(Path(out), force=force, whole_run=True) as store, own_corpus.written(store, write):
        pass
    return run(Path(out, "corpus"), out, compiles=compiles, force=force, workers=workers, **options)


def _whole(options: Options) -> RunResult:
    """Goes all the way from a build to a plugin or a launcher, an export and a report."""
    with _improved(options) as loop:
        options, out, plan = loop.setup.options, loop.store.folder, loop.setup.plan
        policy, product = deliver(loop)
        release, notes = release_mode(loop, policy) if options.release else (Evaluation(()), ())
        training, clock = loop.finish(), loop.builder.budget.clock
        plugin, flag = product if isinstance(product, Plugin) else None, ""
        if plugin:
            in_links = decides_in_links([*plan.training, *plan.judged])
            flag = plugin.lto_link_flag if in_links else plugin.compile_flag
        with_clang = sizes.deploy_with_clang(options, training.evaluation, bool(plugin))
        result = RunResult(
            training=training,
            release=release,
            policy=out / "policy",
            plugin=plugin,
            flag=flag,
            export=out / "export" if options.release else None,
            export_notes=notes,
            report=report(out, workers=options.workers),
            launcher=product if isinstance(product, Launcher) else None,
            with_clang=with_clang,
        )
    if options.minutes and clock.seconds - clock.earlier > 60 * options.minutes:
        progress.say(
            f"This took {clock.seconds / 60:.1f} minutes, more than --minutes allows. A run needs "
            "the time to read the build and to compile it three times, and to export unless "
            "--no-release."
        )
    return result


@contextlib.contextmanager
def _improved(options: Options) -> Iterator[Loop]:
    """The loop, once it has run to its end. The folder and the pool are held for the block."""
    clock, start = Clock(options.minutes), options.start
    given = [options.source, stored_at(start), options.validate, options.vocab]
    start = None if start is None else load_policy(start)
    cold_only = options.cold_only or bool(start and start.cold_only)
    options = dataclasses.replace(
        options, start=start, cold_only=cold_only, release=options.release and not cold_only
    )
    with (
        hyperparameters.configured(options.gin_files, options.gin_bindings),
        claimed(Path(options.out), given, options.force, options.is_whole) as store,
        own_corpus.of(options, store) as options,
    ):
        if options.command == "run" and not find_llvm(options.workers.clang).has_headers:
            options = without_plugin.nearest_training(options)
        with open_pool(options.workers) as pool:
            loop = Loop(set_up(options, pool.llvm, store.state.tally.inputs), store, pool, clock)
            loop.run()
            yield loop
