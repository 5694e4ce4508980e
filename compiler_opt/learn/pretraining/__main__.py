"""Runs pretraining's stages in order. Each skips what an earlier call finished."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.pretraining.rounds import measure_all
from compiler_opt.policy.versions import FOLDER


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/pretrain")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("out/pretrain"))
    parser.add_argument("--train", nargs="+", metavar="CORPUS", help="default: public projects")
    parser.add_argument("--holdout", nargs="+", metavar="CORPUS", help="default: that split")
    parser.add_argument("--out", type=Path, default=FOLDER, help="default: beside what is shipped")
    arguments = parser.parse_args()
    measured = measure_all(arguments.folder.absolute(), arguments.train, arguments.holdout)

    from compiler_opt.learn.pretraining import shipping  # TensorFlow, which workers can spare

    fits = shipping.Fits(*measured)
    shipping.ship(fits, arguments.out)
    shipping.ship_for_llvm(fits, arguments.out)


if __name__ == "__main__":
    try:
        main()
    except CompilerOptError as error:
        sys.exit(f"error: {error}")
