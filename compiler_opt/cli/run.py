"""`compiler-opt run`."""

from __future__ import annotations

import argparse
import shlex
from typing import TYPE_CHECKING, Any

from compiler_opt.cli import options, train
from compiler_opt.cli.extract import add_extraction_arguments, extraction_options
from compiler_opt.rollout.budget import DEFAULT_COMPILES

if TYPE_CHECKING:
    from compiler_opt.pipeline import RunResult

EXAMPLE = "compiler-opt run build/compile_commands.json --compiles 2000 --out inlining"


def add_pipeline_arguments(parser: argparse.ArgumentParser, out: str, compiles: int) -> None:
    parser.add_argument(
        "--out", default=out, metavar="DIR", help=f"a folder; reuse it to resume (default: {out})"
    )
    train.add_learning_arguments(parser, "extended")
    parser.add_argument(
        "--no-pretrained",
        dest="pretrained",
        action="store_false",
        help="start from the heuristic even if the shipped policy beats it",
    )
    train.add_budget_arguments(parser, compiles)


def pipeline_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"pretrained": arguments.pretrained, **train.learning_options(arguments)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="INPUT", help="compile_commands.json, its build folder, or a corpus"
    )
    add_pipeline_arguments(parser, "out/run", DEFAULT_COMPILES)
    add_extraction_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from compiler_opt import pipeline

    result = pipeline.run(
        arguments.source,
        arguments.out,
        extraction=extraction_options(arguments),
        **pipeline_options(arguments),
    )
    return finish(arguments, result)


def finish(arguments: argparse.Namespace, result: RunResult) -> int:
    options.emit(arguments, result, _show)
    train.require_finite(result.training, arguments.out)
    return 0


def _show(result: RunResult) -> None:
    from compiler_opt.report.tables import show
    from compiler_opt.report.training import show_training

    show_training(result.training, result.policy.parent)
    total, release = result.training.evaluation.total, result.release.total
    if result.training.features == "llvm" and not result.training.beats_heuristic:
        verdict = "cannot follow the heuristic, and is no better than it"
    else:
        verb = "saves" if release.linked_percent >= 0 else "ADDS"
        verdict = f"{verb} {abs(release.linked_percent):.2f}% of linked bytes"
    step = "link" if result.flag.startswith("-Wl,") else "compile"
    show(
        "",
        f"Plugin:        saves {total.heuristic_linked - total.policy_linked:,} linked bytes "
        f"({total.linked_percent:.2f}%)",
        f"Release mode:  {verdict}; {result.export} passed the pruning check",
        *(f"               {note}" for note in result.export_notes),
        f"Report:        {result.report}",
        "",
        f"Add to your {step} flags:  {shlex.quote(result.flag)}",
        f"or, with CMake, see {result.plugin.cmake_module}",
    )
