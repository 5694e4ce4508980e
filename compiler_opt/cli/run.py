"""`compiler-opt run`."""

from __future__ import annotations

import argparse
import shlex
from typing import TYPE_CHECKING

from compiler_opt.cli import launcher, options, train
from compiler_opt.cli.extract import add_extraction_arguments, extraction_options

if TYPE_CHECKING:
    from compiler_opt.corpus.rebuild import WithClang
    from compiler_opt.export.plugin import Plugin
    from compiler_opt.run.commands import RunResult

EXAMPLE = "compiler-opt run build --out inlining"


def add_pipeline_arguments(parser: argparse.ArgumentParser, out: str, compiles: int | None) -> None:
    parser.add_argument(
        "--out", default=out, metavar="DIR", help=f"a folder; reuse it to go on (default: {out})"
    )
    train.add_learning_arguments(parser, "extended")
    parser.add_argument(
        "--no-pretrained",
        dest="pretrained",
        action="store_false",
        help="start from the heuristic even if the shipped policy beats it",
    )
    parser.add_argument(
        "--no-release",
        dest="release",
        action="store_false",
        help="skip the policy and the export for clang's release mode",
    )
    train.add_budget_arguments(parser, compiles)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="INPUT", help="a build folder, recording, compile_commands.json or corpus"
    )
    add_pipeline_arguments(parser, "out/run", None)
    options.add_cold_only(parser)
    add_extraction_arguments(parser, with_table=True)


def run(arguments: argparse.Namespace) -> int:
    return finish(arguments, options.call(arguments, extraction=extraction_options(arguments)))


def finish(arguments: argparse.Namespace, result: RunResult) -> int:
    options.emit(arguments, result, _show)
    train.require_finite(result.training, arguments.out)
    return 0


def _show(result: RunResult) -> None:
    from compiler_opt.report.tables import show, show_sizes
    from compiler_opt.report.training import show_training
    from compiler_opt.report.wording import measure

    show_training(result.training, result.policy.parent)
    if result.training.sizes:
        show_sizes(result.training.sizes)
    evaluation = result.training.evaluation
    total, unit = evaluation.total, f"{measure(evaluation)} bytes"
    product = "Launcher:" if result.launcher else "Plugin:"
    beyond = ", beyond what clang saves by itself" if result.with_clang else ""
    release = []
    if result.export:
        verdict = _release_verdict(result, unit)
        release = [f"Release mode:  {verdict}; {result.export} passed the pruning check"]
    show(
        "",
        f"{product:15}saves {total.saved:,} {unit} ({total.linked_percent:.2f}%){beyond}",
        *release,
        *(f"               {note}" for note in result.export_notes),
        f"Report:        {result.report}",
        "",
        *_advice(result),
    )


def _advice(result: RunResult) -> list[str]:
    if result.launcher:
        return launcher.advice(result.launcher)
    plugin = result.plugin
    assert plugin is not None
    if result.with_clang:
        return _advice_with_clang(result, result.with_clang, plugin)
    lines = [f"Add to your compile flags:  {shlex.quote(plugin.compile_flag)}"]
    if result.flag != plugin.compile_flag:
        lines.append(f"and to your link flags:     {shlex.quote(plugin.lto_link_flag)}")
    return [*lines, f"or, with CMake, see {plugin.cmake_module}"]


def _advice_with_clang(result: RunResult, how: WithClang, plugin: Plugin) -> list[str]:
    from compiler_opt.report.extraction import building_with_clang, for_make

    lines = [
        f"{a.path}: {a.policy:,} bytes, against {was:,} as it is ({1 - a.policy / was:.2%} saved)"
        for a in result.artefacts
        if (was := how.original_bytes.get(a.path))
    ]
    if not how.is_used:
        return [
            *lines,
            "The build as it is remains the smaller, or the one that fits its memory. So keep it: "
            f"{plugin.cmake_module.name} and {how.launcher.name} run its own commands.",
        ]
    if how.launcher.parent != plugin.path.with_name("with-clang"):  # in a corpus of version 1
        return [*lines, *building_with_clang(how, str(plugin.path))]
    if how.toolchain:
        include = shlex.quote(f"-DCMAKE_PROJECT_INCLUDE={plugin.cmake_module}")
        return [*lines, "Configure with this, and build:", f"  {include}"]
    again = "Clean the build, and give the command that you recorded, with all its flags, and with:"
    return [*lines, again, f"  {for_make(how)}"]


def _release_verdict(result: RunResult, unit: str) -> str:
    if not result.release.projects:
        if not result.training.settings.get("lto"):
            return "no saving measured"
        return "no saving measured under LTO"
    if result.release.link_errors:
        return "no saving, as its policy BREAKS A LINK"
    if result.release.violations:
        return f"UNSAFE in this build: {result.release.violations[0]}"
    if result.training.features == "llvm" and not result.training.beats_heuristic:
        return "cannot follow the heuristic, and is no better than it"
    saving = result.release.total.linked_percent
    return f"{'saves' if saving >= 0 else 'ADDS'} {abs(saving):.2f}% of {unit}, by inlining only"
