"""Runs pretraining's stages in order. Each skips what an earlier call finished."""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from compiler_opt.corpus.fetch import fetch
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.vocabulary import DEFAULT_FOLDER, save_vocabulary
from compiler_opt.learn.pretraining.collector import collect
from compiler_opt.learn.pretraining.refit import FEATURES
from compiler_opt.learn.pretraining.shipping import ship
from compiler_opt.learn.pretraining.workspace import Workspace, build_time
from compiler_opt.policy.storage import SHIPPED


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/pretrain")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("out/pretrain"))
    parser.add_argument("--train", nargs="+", metavar="CORPUS", help="default: the wide split")
    parser.add_argument("--holdout", nargs="+", metavar="CORPUS", help="default: that split")
    parser.add_argument("--out", type=Path, help="write here, not beside what is shipped")
    arguments = parser.parse_args()
    folder, out = arguments.folder.absolute(), arguments.out

    def fetched(split: str) -> list[Path]:
        if not (folder / split).exists():
            fetch(split, folder / split)
        return [folder / split]

    workspace = Workspace(
        folder, arguments.train or fetched("wide"), arguments.holdout or fetched("holdout")
    )
    projects = sorted([*workspace.training, *workspace.holdout], key=build_time, reverse=True)
    _side_by_side(workspace.trace_heuristic, projects)
    vocabulary = workspace.vocabulary()
    _side_by_side(functools.partial(collect, workspace), FEATURES)
    _side_by_side(functools.partial(ship, workspace, out or SHIPPED["llvm"].parent), FEATURES)
    save_vocabulary(vocabulary, out / "vocab" if out else DEFAULT_FOLDER.resolve())


def _side_by_side(work: Callable[[Any], None], tasks: Iterable[Any]) -> None:
    """The first failure ends them all, or a collector would wait for the other for ever."""
    with multiprocessing.get_context("spawn").Pool(len(FEATURES)) as pool:
        for _ in pool.imap_unordered(work, tasks):
            pass


if __name__ == "__main__":
    try:
        main()
    except CompilerOptError as error:
        sys.exit(f"error: {error}")
