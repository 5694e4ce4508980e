"""Runs pretraining's stages in order. Each skips what an earlier call finished."""

from __future__ import annotations

import argparse
import functools
import multiprocessing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from compiler_opt.corpus.fetch import fetch
from compiler_opt.features.vocabulary import DEFAULT_FOLDER, save_vocabulary
from pretraining.lane import FEATURES, run_lane
from pretraining.selection import ship
from pretraining.workspace import LANES, Workspace, weight

ROUNDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/pretrain")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("out/pretrain"))
    folder = parser.parse_args().folder.absolute()
    for split in ("wide", "holdout"):
        if not (folder / split).exists():
            fetch(split, folder / split)
    workspace = Workspace(folder)
    projects = sorted([*workspace.wide, *workspace.holdout], key=weight, reverse=True)
    _side_by_side(workspace.trace_heuristic, projects)
    save_vocabulary(workspace.vocabulary(), DEFAULT_FOLDER.resolve())
    _side_by_side(functools.partial(run_lane, workspace, ROUNDS), FEATURES)
    _side_by_side(functools.partial(ship, workspace, ROUNDS), FEATURES)


def _side_by_side(work: Callable[[Any], None], tasks: Iterable[Any]) -> None:
    """The first failure ends them all, for a lane would wait for its partner for ever."""
    with multiprocessing.get_context("spawn").Pool(LANES) as pool:
        for _ in pool.imap_unordered(work, tasks):
            pass


if __name__ == "__main__":
    main()
