"""The `compiler-opt` command.

Each command is a module of this package with `EXAMPLE`, `add_arguments(parser)` and `show(result)`.
Its arguments go to the parameters of the same names in its function of `api`. A command that needs
more than that call has `run(arguments) -> exit status`. So that `--help` is instant, a module
imports nothing heavy at its top.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from compiler_opt import __version__, api, install, progress
from compiler_opt.cli import ending, options
from compiler_opt.errors import CompilerOptError

COMMANDS = {
    "demo": "train on a real project, export, check, and print the bytes saved",
    "adapt": "fit the shipped policy to a build, with no training, and leave a plugin",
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
_RESUMING = ("train", "adapt", "run", "demo", "tune", "extract", "fetch")
_NEEDING_TENSORFLOW = (
    *("demo", "run", "trace", "vocab", "warmstart", "train", "shrink"),
    *("export", "check", "inspect"),
)


def build_parser(only: str | None) -> argparse.ArgumentParser:
    """The parser, with the arguments of the command `only`."""
    parser = ending.Parser(
        prog="compiler-opt",
        description="Learns which calls LLVM should inline, and which passes it should run, to "
        "make binaries smaller than -Oz does.",
        epilog="example:\n  compiler-opt adapt build --out inlining",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"compiler-opt {__version__}")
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
            command.set_defaults(module=module)
    return parser


def execute(argv: Sequence[str]) -> int:
    """Runs a command line, and gives its exit status."""
    arguments = argparse.Namespace(command=None, json="--json" in argv, document=None)
    try:
        build_parser(argv[0] if argv else None).parse_args(argv, arguments)
        if arguments.command in _NEEDING_TENSORFLOW:
            install.require_full()
        progress.enable(arguments.verbosity)
        with api.configured(arguments.gin_files, arguments.gin_bindings):
            status = int(getattr(arguments.module, "run", _call_and_show)(arguments))
    except BrokenPipeError:
        status = ending.ERROR
    except (Exception, KeyboardInterrupt) as exception:
        known = ending.explain(exception, arguments.command in _RESUMING)
        status, error = known or (ending.ERROR, CompilerOptError(f"internal error: {exception!r}"))
        if arguments.json:
            described = {"message": error.message, "fix": error.fix, "status": status}
            arguments.document = {**(arguments.document or {}), "error": described}
        if not known:
            ending.finish(status, arguments.document)
            raise
        ending.show_error(status, error)
    return ending.finish(status, arguments.document)


def _call_and_show(arguments: argparse.Namespace) -> int:
    options.emit(arguments, options.call(arguments), arguments.module.show)
    return 0


def main() -> NoReturn:
    ending.handle_signals()
    # The matrices are small, and the cores are clang's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be any bytes
    try:
        sys.exit(execute(sys.argv[1:]))
    finally:
        ending.stop_handling_signals()
