"""`compiler-opt trace`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.learn.trace import TraceResult

EXAMPLE = "compiler-opt trace corpus --out trace.tfrecord"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpora", nargs="+", metavar="CORPUS", help="the modules to compile")
    add("--out", required=True, type=Path, metavar="FILE", help="the TFRecord file to write")
    add("--policy", metavar="POLICY", help="record its decisions (default: LLVM's heuristic)")
    add(
        "--features",
        choices=("llvm", "extended"),
        default="llvm",
        help="clang's own, or those and the plugin's (default: llvm)",
    )
    add("--match", metavar="REGEX", help="only modules whose names start with a match")
    add(
        "--sample",
        type=options.positive_float,
        default=1.0,
        metavar="FRACTION",
        help="only this share of the modules (default: 1)",
    )
    add("--csv", type=Path, metavar="FILE", help="also write each module's object bytes here")
    options.add_common(parser, cluster=True)


def run(arguments: argparse.Namespace) -> int:
    from compiler_opt.outputs import kinds, rule
    from compiler_opt.report.spreadsheet import module_sizes_csv

    outputs = (arguments.out, kinds.TRACE), (arguments.csv, kinds.SIZES_TABLE)
    rule.require_replaceable(*outputs, force=arguments.force)
    with module_sizes_csv(arguments.csv) as on_size:
        result = options.call(arguments, on_size=on_size)
    options.emit(arguments, result, _show)
    return 0


def _show(result: TraceResult) -> None:
    print(
        f"{result.out}: {result.decisions:,} decisions ({result.inlined:,} to inline) with "
        f"{len(result.features)} features, from {result.records:,} of {result.modules:,} modules"
    )
    for failure in result.set_aside:
        print(f"Set aside {failure.module}: {failure.cause}\n{failure.output}".rstrip())
