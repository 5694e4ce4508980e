"""`compiler-opt check`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from compiler_opt import api
from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.export.checks.findings import CheckResult

EXAMPLE = "compiler-opt check inlining/policy-llvm --corpus corpus"
_HAZARDS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a policy, an export, any SavedModel, or a TFLite file"
    )
    add_corpus(parser)
    options.add_common(parser)


def add_corpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--corpus",
        action="append",
        metavar="CORPUS",
        help="check on a few of its modules too, and list the hazards in all of them",
    )


def run(arguments: argparse.Namespace) -> int:
    return run_checked(arguments, show)


def run_checked(arguments: argparse.Namespace, show_result: Callable[[Any], None]) -> int:
    """Runs a command that checks a model. If the check fails, its findings precede the error."""
    try:
        options.emit(arguments, options.call(arguments), show_result)
    except api.CheckError as error:
        options.emit(arguments, error.result, show)
        raise
    return 0


def show(result: CheckResult) -> None:
    from compiler_opt.report.text import printable

    print(f"Checked {printable(result.model)} with {result.clang}:")
    for finding in result.findings:
        # The error that follows gives the details of a failure.
        failed = finding.status == "failed"
        detail = ", ".join(finding.features) if failed else finding.detail
        status = finding.status.upper() if failed else finding.status
        print(printable(f"  {status:8} {finding.topic:13} {detail}".rstrip()), flush=True)
    if result.hazards:
        print("Release mode has no safety rules. Compile these modules without it:")
    for hazard in result.hazards[:_HAZARDS_SHOWN]:
        print(printable(f"  {hazard.module}: {hazard.function} {', and '.join(hazard.causes)}"))
    if len(result.hazards) > _HAZARDS_SHOWN:
        print(f"  and {len(result.hazards) - _HAZARDS_SHOWN} more, which --json lists")
    for note in result.notes:
        print(printable(f"Note: {note}"), flush=True)
