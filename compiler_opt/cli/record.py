"""`compiler-opt record`."""

from __future__ import annotations

import argparse
import shlex
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.corpus.builds.recording import Recording

EXAMPLE = "compiler-opt record --out recording -- make -B -j8"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", nargs="+", metavar="COMMAND", help="a whole build, after --")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write into")
    options.add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    result = options.call(arguments, command=arguments.build)
    options.emit(arguments, result, _show)
    return int(result.status != 0)


def _show(result: Recording) -> None:
    print(f"Compiles: {result.compiles}. Archives: {result.archives}.", end=" ")
    print(f"Links: {', '.join(result.artefacts) or 'none'}.")
    if result.status:
        print(f"The build failed with status {result.status}. What it ran until then is recorded.")
    print(f"Next: compiler-opt adapt {shlex.quote(str(result.path))}")
