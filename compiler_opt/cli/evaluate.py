"""`compiler-opt evaluate`."""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.rollout.savings import Evaluation

EXAMPLE = "compiler-opt evaluate corpus --policy run/policy --policy pretrained --min-saving 2"
BELOW_MINIMUM = 3  # 1 is an error, and 2 a bad command line
UNSAFE = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpora", nargs="+", metavar="CORPUS", help="the modules to compile and link")
    add(
        "--policy",
        dest="policies",
        action="append",
        required=True,
        metavar="POLICY",
        help="a folder or a shipped name; repeat it to compare several",
    )
    add(
        "--min-saving",
        type=_percentage,
        metavar="PERCENT",
        help=f"exit with status {BELOW_MINIMUM} if a policy's total saving is less",
    )
    add(
        "--objective",
        choices=("linked", "object"),
        default="linked",
        help="the bytes that --min-saving judges (default: linked)",
    )
    add("--csv", type=Path, metavar="FILE", help="also write the table here")
    add("--markdown", type=Path, metavar="FILE", help="also write a summary for a pull request")
    options.add_frame_growth(parser, "each policy's own")
    options.add_cold_only(parser)
    options.add_icf(parser)
    options.add_common(parser, cluster=True)


def run(arguments: argparse.Namespace) -> int:
    from compiler_opt.outputs import kinds, rule
    from compiler_opt.report.markdown import write_markdown
    from compiler_opt.report.spreadsheet import write_csv
    from compiler_opt.report.tables import show_evaluations

    outputs = (arguments.csv, kinds.SAVINGS_TABLE), (arguments.markdown, kinds.SUMMARY)
    rule.require_replaceable(*outputs, force=arguments.force)
    comparison = options.call(arguments)
    options.emit(arguments, comparison, lambda result: show_evaluations(result.evaluations))
    if arguments.csv:
        write_csv(comparison.evaluations, arguments.csv)
    if arguments.markdown:
        write_markdown(comparison.evaluations, comparison.functions, arguments.markdown)
    return max(_status(arguments, *entry) for entry in comparison.evaluations.items())


def _status(arguments: argparse.Namespace, name: str, evaluation: Evaluation) -> int:
    """The exit status that one policy earns. If it is not 0, says why."""
    from compiler_opt.report.wording import measure

    if evaluation.link_errors:
        print(f"{name} breaks a link that works without it", file=sys.stderr)
        return UNSAFE
    if evaluation.violations:
        print(
            f"{name} breaks a safety rule in this build\n"
            "  Fix: compiler-opt adapt, or run, leaves the functions at fault to LLVM",
            file=sys.stderr,
        )
        return UNSAFE
    saving = evaluation.total.percent(arguments.objective)
    if arguments.min_saving is None or saving >= arguments.min_saving:
        return 0
    kind = "object" if arguments.objective == "object" else measure(evaluation)
    print(
        f"{name} saves {saving:.3f}% of {kind} bytes, "
        f"less than --min-saving {arguments.min_saving:g}",
        file=sys.stderr,
    )
    if kind == "object" and not evaluation.total.heuristic_object:
        print("The objects are bitcode, and have no size: leave out --objective.", file=sys.stderr)
    return BELOW_MINIMUM


def _percentage(text: str) -> float:
    value = options.number(text.removesuffix("%"))
    if not -math.inf < value <= 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage, such as 2.5")
    return value
