"""`compiler-opt tune`."""

from __future__ import annotations

import argparse

from compiler_opt.cli import options
from compiler_opt.cli.train import add_budget_arguments, budget_options

EXAMPLE = "compiler-opt tune corpus --policy pretrained --compiles 2000 --out tuned"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpora", nargs="+", metavar="CORPUS", help="the modules to compile")
    parser.add_argument(
        "--policy", required=True, metavar="POLICY", help="the policy to start from"
    )
    parser.add_argument(
        "--out", required=True, metavar="TUNED", help="a folder; reuse it to resume"
    )
    add_budget_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from compiler_opt.report.training import show_training
    from compiler_opt.run.commands import tune

    result = tune(arguments.corpora, arguments.policy, arguments.out, **budget_options(arguments))
    options.emit(arguments, result, lambda _: show_training(result, arguments.out))
    return 0
