"""`compiler-opt fetch`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.corpus.extract import Extraction

EXAMPLE = "compiler-opt fetch fasttext cmark --out corpus"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "names",
        nargs="+",
        metavar="NAME",
        help="a project, or a split: train test wide holdout firmware unseen large",
    )
    add("--out", required=True, metavar="CORPUS", help="the folder to write")
    add("--target", metavar="TRIPLE", help="compile for this target")
    add("--lto", choices=("thin", "full"), help="compile for link-time optimisation")
    add(
        "--flags",
        type=options.words,
        action="extend",
        default=[],
        help="more compiler flags, as in --flags='-Os -fno-rtti'",
    )
    options.add_common(parser)


def show(result: Extraction) -> None:
    for name, modules in result.projects.items():
        print(f"{name:16} {modules:5} modules")
    print(f"Wrote {result.corpus}: {result.modules} modules.")
