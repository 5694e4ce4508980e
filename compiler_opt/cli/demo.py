"""`compiler-opt demo`."""

from __future__ import annotations

import argparse

from compiler_opt import api
from compiler_opt.cli import options
from compiler_opt.cli.run import add_pipeline_arguments, finish
from compiler_opt.rollout.budget import DEMO_COMPILES

EXAMPLE = "compiler-opt demo --compiles 360 --out out/demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pipeline_arguments(parser, "out/demo", DEMO_COMPILES)


def run(arguments: argparse.Namespace) -> int:
    return finish(arguments, options.call(arguments, **options.keywords(api.run, arguments)))
