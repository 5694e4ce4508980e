"""`compiler-opt tune`."""

from __future__ import annotations

import argparse

from compiler_opt.cli import train

EXAMPLE = "compiler-opt tune corpus --policy pretrained --compiles 2000 --out tuned"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpora", nargs="+", metavar="CORPUS", help="the modules to compile")
    parser.add_argument(
        "--policy", required=True, metavar="POLICY", help="the policy to start from"
    )
    parser.add_argument(
        "--out", required=True, metavar="TUNED", help="a folder; reuse it to resume"
    )
    train.add_budget_arguments(parser)


run = train.run  # the two commands give the same kind of result
