"""`compiler-opt explain`."""

from __future__ import annotations

import argparse
import functools

from compiler_opt.cli import options

EXAMPLE = "compiler-opt explain corpus --policy run/policy --function Parser::advance"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpora", nargs="+", metavar="CORPUS", help="the modules to compile")
    add("--policy", required=True, metavar="POLICY", help="a folder or a shipped name")
    add("--function", metavar="NAME", help="show the calls in and to it (mangled or demangled)")
    add("--full-names", action="store_true", help="show C++ names with their template arguments")
    add(
        "--top",
        type=options.positive_int,
        default=20,
        metavar="N",
        help="rows in each table (default: 20; --json has all)",
    )
    options.add_common(parser, cluster=True)


def run(arguments: argparse.Namespace) -> int:
    from compiler_opt.report.explain_tables import show_explanation

    show = functools.partial(show_explanation, top=arguments.top, full_names=arguments.full_names)
    options.emit(arguments, options.call(arguments), show)
    return 0
