"""`compiler-opt shrink`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.learn.shrink import ShrinkResult

EXAMPLE = "compiler-opt shrink run/policy --corpus corpus --max-loss 0.3 --out small"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policy", metavar="POLICY", help="a folder or a shipped name")
    add(
        "--corpus",
        dest="corpora",
        action="extend",
        nargs="+",
        required=True,
        metavar="CORPUS",
        help="the modules on which it is imitated and measured",
    )
    add("--out", required=True, type=Path, metavar="SMALL", help="the policy folder to write")
    add(
        "--cost",
        choices=("flops", "params"),
        default="flops",
        help="what a feature or unit is charged for: operations or parameters (default: flops)",
    )
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument(
        "--max-macs",
        type=options.positive_int,
        metavar="N",
        help="shrink to this many multiply-accumulates per decision",
    )
    goal.add_argument(
        "--max-loss",
        type=float,
        metavar="POINTS",
        help="shrink while at most this much linked saving is lost (default: 0.3)",
    )
    options.add_icf(parser)
    options.add_common(parser, cluster=True)


def show(result: ShrinkResult) -> None:
    from compiler_opt.report import tables
    from compiler_opt.report.text import percent

    table = tables.new_table("", "MACs", "parameters", "features", "hidden", "linked", "object")
    for row in (result.original, *result.candidates):
        table.add_row(
            {result.original: "original", result.chosen: "chosen"}.get(row, ""),
            *(f"{row.macs:,}", f"{row.parameters:,}", str(row.features)),
            "-".join(map(str, row.hidden)),
            *(percent(row.linked_percent), percent(row.object_percent)),
            style="bold" if row == result.chosen else None,
        )
    times_fewer = result.original.macs / result.chosen.macs
    tables.show(table, "", f"{result.out}: {times_fewer:.1f} times fewer multiply-accumulates")
    if result.dropped:
        tables.show(f"Declared unused: {', '.join(result.dropped)}")
    if time := result.compile_time:
        tables.show(
            f"Clang's processor time for {time.modules} module(s): {time.heuristic:.2f} s with no "
            f"policy, {time.original:.2f} s with the original, {time.small:.2f} s with this one"
        )
    tables.show_set_aside(result.set_aside)
