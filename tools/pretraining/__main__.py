"""Runs pretraining's stages in order. Each skips what an earlier call finished."""

from __future__ import annotations

import argparse
import multiprocessing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from compiler_opt.corpus.fetch import fetch
from pretraining.lane import FEATURES, Lane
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
    workspace.vocabulary()
    _side_by_side(_run_lane, [(workspace, kind) for kind in FEATURES])


def _run_lane(task: tuple[Workspace, str]) -> None:
    Lane(*task).run(ROUNDS)


def _side_by_side(work: Callable[[Any], None], tasks: Iterable[Any]) -> None:
    """The first failure ends them all, for a lane would wait for its partner for ever."""
    with multiprocessing.get_context("spawn").Pool(LANES) as pool:
        for _ in pool.imap_unordered(work, tasks):
            pass


if __name__ == "__main__":
    main()
