"""`compiler-opt report`."""

from __future__ import annotations

import argparse

from compiler_opt.cli import options

EXAMPLE = "compiler-opt report run --out report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", metavar="RUN", help="the --out folder of `adapt`, `run`, `demo`, `train` or `tune`"
    )
    parser.add_argument("--out", metavar="FILE", help="default: RUN/report.html")
    options.add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    path = options.call(arguments)
    options.emit(arguments, {"report": path}, lambda _: print(f"Wrote {path}"))
    return 0
