"""`compiler-opt extract`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.corpus.extract import Extraction

EXAMPLE = "compiler-opt extract build --artefact '^server$' --out corpus"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "database",
        metavar="INPUT",
        help="a build folder, a recording, a compile_commands.json, or a folder of IR",
    )
    parser.add_argument("--out", required=True, metavar="CORPUS", help="the folder to write")
    add_extraction_arguments(parser)
    options.add_common(parser)


def add_extraction_arguments(parser: argparse.ArgumentParser, with_table: bool = False) -> None:
    group = parser.add_argument_group(
        "extraction", "A unit's REGEX is searched in its source path and object path."
    )

    def repeated(flag: str, metavar: str, text: str, **more: Any) -> None:
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=text, **more)

    repeated(
        "--artefact", "REGEX", "the programs and libraries to measure (default: all but tests)"
    )
    repeated("--link", "COMMAND", "a link to measure, as it is run in the build folder")
    group.add_argument("--no-links", action="store_true", help="estimate, and use no real link")
    repeated("--include", "REGEX", "take only these units")
    repeated("--exclude", "REGEX", "leave these units out")
    repeated("--project", "NAME=REGEX", "estimate, and link these units together", type=_project)
    group.add_argument("--opt-level", choices=("Oz", "Os"), help="compile at this level instead")
    group.add_argument("--lto", choices=("full", "thin"), help="give LTO to a build that has none")
    text = "add to every command, as in --flags='-DA -Ib'"
    repeated("--flags", "FLAGS", text, type=options.words)
    if with_table:
        text = "skip the links that show what -Oz, section collection and LTO would save"
        group.add_argument("--no-free-bytes", action="store_true", help=text)


def _project(text: str) -> tuple[str, str]:
    name, _, pattern = text.partition("=")
    if not name or not pattern:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=REGEX")
    return name, pattern


def extraction_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `extract`."""
    projects: dict[str, str] = {}
    for name, pattern in arguments.project:
        projects[name] = f"{projects[name]}|{pattern}" if name in projects else pattern
    return {
        "artefacts": arguments.artefact,
        "links": arguments.link,
        "no_links": arguments.no_links,
        "include": arguments.include,
        "exclude": arguments.exclude,
        "projects": projects,
        "opt_level": arguments.opt_level,
        "lto": arguments.lto,
        "flags": [flag for flags in arguments.flags for flag in flags],
        **({"free_bytes": False} if getattr(arguments, "no_free_bytes", False) else {}),
    }


def run(arguments: argparse.Namespace) -> int:
    options.emit(arguments, options.call(arguments, **extraction_options(arguments)), show)
    return 0


def show(result: Extraction) -> None:
    from compiler_opt.report.extraction import describe

    print("\n".join(describe(result)))
