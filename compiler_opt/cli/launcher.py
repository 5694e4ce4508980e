"""`compiler-opt launcher`."""

from __future__ import annotations

import argparse
import shlex
from typing import TYPE_CHECKING

from compiler_opt.cli import options
from compiler_opt.cli.plugin import add_frame_argument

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
    add_frame_argument(parser)
    options.add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    from compiler_opt.export.launcher import launcher

    result = launcher(
        arguments.policy,
        arguments.out,
        max_frame_growth=arguments.max_frame_growth,
        force=arguments.force,
        workers=options.workers(arguments),
    )
    options.emit(arguments, result, _show)
    return 0


def _show(launcher: Launcher) -> None:
    print(f"Wrote {launcher.path}.", *advice(launcher), sep="\n")


def advice(launcher: Launcher) -> list[str]:
    return [
        f"Put it before the compiler:  {shlex.quote(str(launcher.path))} COMPILER -Oz -c FILE",
        f'or, with CMake:              include("{launcher.cmake_module}")',
    ]
