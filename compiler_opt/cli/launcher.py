"""`compiler-opt launcher`."""

from __future__ import annotations

import argparse
import shlex
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.export.launcher import Launcher

EXAMPLE = "compiler-opt launcher pretrained-llvm --out policy-cc"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", metavar="POLICY", help="a policy with LLVM's features, or `pretrained-llvm`"
    )
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="the launcher; a CMake module goes beside it"
    )
    options.add_frame_growth(parser, "as the policy was trained, normally 256")
    options.add_common(parser)


def show(launcher: Launcher) -> None:
    print(f"Wrote {launcher.path}.", *advice(launcher), sep="\n")


def advice(launcher: Launcher) -> list[str]:
    return [
        f"Put it before the compiler:  {shlex.quote(str(launcher.path))} COMPILER -Oz -c FILE",
        f'or, with CMake:              include("{launcher.cmake_module}")',
    ]
