"""The `compiler-opt` command.

Each command is a module of this package with `EXAMPLE`, `add_arguments(parser)` and
`run(arguments) -> exit status`. It imports its stage inside `run`, so that `--help` is instant.
"""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from compiler_opt import progress
from compiler_opt.errors import CompilerOptError

COMMANDS = {
    "demo": "train on a real project, export, check, and print the bytes saved",
    "run": "every stage, from a build or a corpus to a plugin and a checked export",
    "plugin": "turn a policy into one file for clang's -fpass-plugin",
    "launcher": "turn a policy into a program that steers a clang without plugins",
    "doctor": "try the tools on this machine, and say how to fix what fails",
    "fetch": "make a corpus from pinned public projects",
    "record": "run any build, and write down its compiles and links",
    "extract": "make a corpus from a build: its modules and its links",
    "trace": "record the heuristic's or a policy's decisions as TFRecords",
    "vocab": "compute the quantile buckets of each feature in a trace",
    "warmstart": "make a policy that imitates the decisions in a trace",
    "train": "improve a policy with clang in the loop",
    "tune": "search the decisions of one build, and store the winners by name",
    "shrink": "make a policy's network smaller",
    "evaluate": "measure policies against the heuristic",
    "export": "write a policy for LLVM's release and development modes",
    "check": "prove that AOT compilation keeps every feature of a model",
    "inspect": "show a model's ops, shapes, costs and live inputs",
    "explain": "show which features drive a policy's decisions",
    "report": "write a run's results as one HTML file",
}
_DISK_ERRORS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


def build_parser(only: str | None) -> argparse.ArgumentParser:
    """The parser, with the arguments of the command `only`."""
    parser = argparse.ArgumentParser(
        prog="compiler-opt",
        description="Learns when LLVM should inline, to make binaries smaller than -Oz does.",
        epilog="example:\n  compiler-opt run build/compile_commands.json --out inlining",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name == only:
            module = importlib.import_module(f"compiler_opt.cli.{name}")
            command.epilog = f"example:\n  {module.EXAMPLE}"
            module.add_arguments(command)
            command.set_defaults(handler=module.run)
    return parser


def execute(argv: Sequence[str]) -> int:
    """Runs a command line, and gives its exit status."""
    arguments = build_parser(argv[0] if argv else None).parse_args(argv)
    progress.enable()
    try:
        from compiler_opt.hyperparameters import configured

        with configured(arguments.gin_files, arguments.gin_bindings):
            return int(arguments.handler(arguments))
    except CompilerOptError as error:
        print(f"error: {error}", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        fix = "check the path and its permissions"
        if error.errno in _DISK_ERRORS:
            fix = "make room and run the same command again; what was saved is intact"
        place = f"{error.filename}: " if error.filename else ""
        print(
            f"error: {CompilerOptError(f'{place}{error.strerror or error}', fix)}", file=sys.stderr
        )
    except KeyboardInterrupt:
        resumes = arguments.command in ("train", "run", "demo", "tune", "extract", "fetch")
        hint = " Run the same command again to resume." if resumes else ""
        print(f"\nInterrupted.{hint}", file=sys.stderr)
        return 130
    return 1


def main() -> NoReturn:
    # The matrices are small, and the cores are clang's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pre-emption gets the same clean ending as Ctrl-C, and so does a script's background job.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    sys.exit(execute(sys.argv[1:]))
