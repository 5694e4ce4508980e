"""`compiler-opt vocab`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.features.vocab import VocabResult

EXAMPLE = "compiler-opt vocab trace.tfrecord --out vocab"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("traces", nargs="+", metavar="TRACE", help="files that `trace` or ml-compiler-opt wrote")
    add("--out", required=True, type=Path, metavar="DIR", help="the folder to write")
    add(
        "--buckets",
        type=options.positive_int,
        default=1000,
        metavar="N",
        help="quantiles for each feature (default: 1000)",
    )
    options.add_common(parser)


def show(result: VocabResult) -> None:
    print(f"{result.out}: {len(result.features)} features, from {result.decisions:,} decisions")
    if result.constant:
        print(f"Never varied, so a policy will not use them: {', '.join(result.constant)}")
