"""`compiler-opt adapt`."""

from __future__ import annotations

import argparse

from compiler_opt.cli import options
from compiler_opt.cli.extract import add_extraction_arguments, extraction_options
from compiler_opt.cli.run import finish

EXAMPLE = "compiler-opt adapt build --out inlining"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="INPUT", help="a build folder, recording, compile_commands.json or corpus"
    )
    parser.add_argument(
        "--out",
        default="out/run",
        metavar="DIR",
        help="a folder, in which `run` can go on (default: out/run)",
    )
    options.add_link_round(parser)
    options.add_passes(parser)
    options.add_cold_only(parser)
    options.add_frame_growth(parser, "256")
    options.add_icf(parser)
    options.add_common(parser, cluster=True)
    add_extraction_arguments(parser, with_table=True)


def run(arguments: argparse.Namespace) -> int:
    return finish(arguments, options.call(arguments, extraction=extraction_options(arguments)))
