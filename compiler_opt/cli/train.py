"""`compiler-opt train`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from compiler_opt.cli import options
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.learners.registry import ALGORITHMS, DEFAULT_ALGORITHM
from compiler_opt.rollout.budget import DEFAULT_COMPILES

if TYPE_CHECKING:
    from compiler_opt.report.result import TrainResult

EXAMPLE = "compiler-opt train corpus --features extended --compiles 2000 --out run"


def add_budget_arguments(
    parser: argparse.ArgumentParser, compiles: int | None = DEFAULT_COMPILES
) -> None:
    """The flags of every command that searches with clang in the loop."""
    parser.add_argument(
        "--compiles",
        type=options.positive_int,
        default=compiles,
        metavar="N",
        help=f"stop after this many modules went through clang "
        f"(default: {compiles or 'by the size of the build'})",
    )
    parser.add_argument(
        "--minutes", type=options.positive_float, metavar="M", help="stop after this long"
    )
    parser.add_argument(
        "--objective",
        choices=("linked", "object"),
        default="linked",
        help="the bytes to save: of the binary (default), or of the object files",
    )
    options.add_frame_growth(parser, "256, or that of the policy being tuned")
    options.add_passes(parser)
    options.add_icf(parser)
    options.add_common(parser, cluster=True)


def add_learning_arguments(parser: argparse.ArgumentParser, features: str | None) -> None:
    add = parser.add_argument
    add(
        "--algorithm",
        choices=list(ALGORITHMS),
        default=DEFAULT_ALGORITHM,
        help=f"the learner (default: {DEFAULT_ALGORITHM})",
    )
    add(
        "--features",
        choices=("llvm", "extended"),
        default=features,
        help="llvm works in release mode too; extended saves more, in the plugin only "
        f"(default: {features or 'those of --from, else llvm'})",
    )
    options.add_link_round(parser)
    add("--from", dest="start", metavar="POLICY", help="start from this policy")
    add(
        "--validate",
        action="extend",
        nargs="+",
        default=[],
        metavar="CORPUS",
        help="choose the best checkpoint on these other projects",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpora", nargs="+", metavar="CORPUS", help="the modules to compile")
    parser.add_argument("--out", required=True, metavar="RUN", help="a folder; reuse it to resume")
    add_learning_arguments(parser, None)
    parser.add_argument("--vocab", metavar="DIR", help="vocabularies (default: from the corpus)")
    add_budget_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from compiler_opt.report.training import show_training

    result = options.call(arguments)
    options.emit(arguments, result, lambda _: show_training(result, arguments.out))
    require_finite(result, arguments.out)
    return 0


def require_finite(result: TrainResult, out: str) -> None:
    if result.stopped == "non-finite loss":
        raise CompilerOptError(
            f"training stopped, as its loss is not finite; {out}/policy is the last good policy",
            "lower Optimiser.learning_rate, or set Clipping.global_norm, with --gin_bindings",
        )
