"""Runs pretraining's stages in order. Each skips what an earlier call finished."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.pretraining.corpus import HOLDOUT, TRAINING, builds_of
from compiler_opt.learn.pretraining.rounds import do_round
from compiler_opt.learn.pretraining.workspace import Workspace
from compiler_opt.policy.versions import FAMILIES, FOLDER
from compiler_opt.toolchain.llvm import find_llvm


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/pretrain")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("out/pretrain"))
    parser.add_argument("--train", nargs="+", metavar="CORPUS", help="default: the wide split")
    parser.add_argument("--holdout", nargs="+", metavar="CORPUS", help="default: that split")
    parser.add_argument("--out", type=Path, help="write here, not beside what is shipped")
    arguments = parser.parse_args()
    folder, llvm = arguments.folder.absolute(), find_llvm()

    def projects(given: list[str] | None, usual: Mapping[str, str]) -> list[Project]:
        return load_projects(given, llvm) if given else builds_of(llvm, folder / "corpora", usual)

    workspace = Workspace(
        folder, projects(arguments.train, TRAINING), projects(arguments.holdout, HOLDOUT)
    )
    for number in range(workspace.schedule.rounds):
        do_round(workspace, number)

    from compiler_opt.learn.pretraining.shipping import ship  # TensorFlow, which workers can spare

    for kind in FAMILIES:
        ship(workspace, arguments.out or FOLDER, kind)


if __name__ == "__main__":
    try:
        main()
    except CompilerOptError as error:
        sys.exit(f"error: {error}")
