"""Runs pretraining's stages in order. Each skips what an earlier call finished."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.pretraining.corpus import HOLDOUT, PASS_TRAINING, TRAINING, builds_of
from compiler_opt.learn.pretraining.rounds import do_round
from compiler_opt.learn.pretraining.workspace import Workspace
from compiler_opt.policy.storage import SHIPPED, load_policy, save_policy
from compiler_opt.policy.versions import FAMILIES, FOLDER, next_name
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.linking import count_modules
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/pretrain")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("out/pretrain"))
    parser.add_argument("--train", nargs="+", metavar="CORPUS", help="default: the wide split")
    parser.add_argument("--holdout", nargs="+", metavar="CORPUS", help="default: that split")
    parser.add_argument("--out", type=Path, help="write here, not beside what is shipped")
    parser.add_argument(
        "--passes",
        action="store_true",
        help="train the network for passes, and keep the shipped one for inlining",
    )
    arguments = parser.parse_args()
    folder, llvm = arguments.folder.absolute(), find_llvm()

    def projects(given: list[str] | None, usual: Mapping[str, str]) -> list[Project]:
        return load_projects(given, llvm) if given else builds_of(llvm, folder / "corpora", usual)

    if arguments.passes:
        from compiler_opt.learn.pretraining.passes import train_passes

        training = projects(arguments.train, PASS_TRAINING)
        with open_pool(Workers()) as pool:
            builder, inliner = Builder(pool, count_modules(training)), SHIPPED["extended"]
            policy = train_passes(builder, folder / "passes", training, load_policy(inliner))
        save_policy(policy, (arguments.out or FOLDER) / next_name("extended"))
        return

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
