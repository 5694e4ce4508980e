"""`compiler-opt warmstart`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.learn.warmstart import WarmstartResult

EXAMPLE = "compiler-opt warmstart trace.tfrecord --vocab vocab --out clone"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("traces", nargs="+", metavar="TRACE", help="files that `trace` or ml-compiler-opt wrote")
    add("--vocab", type=Path, metavar="DIR", help="the vocabulary (default: the shipped one)")
    add("--out", required=True, type=Path, metavar="POLICY", help="the folder to write")
    add(
        "--features",
        choices=("llvm", "extended"),
        help="clang's own, or those and the plugin's (default: all that the trace holds)",
    )
    options.add_common(parser)


def show(result: WarmstartResult) -> None:
    print(
        f"{result.out}: agrees with {result.agreement:.2%} of {result.decisions:,} decisions, "
        f"using {len(result.features) - len(result.unused)} features"
    )
    if result.unused:
        print(f"Declared unused, as they never varied: {', '.join(result.unused)}")
