"""`compiler-opt export`."""

from __future__ import annotations

import argparse
import shlex
from typing import TYPE_CHECKING

from compiler_opt.cli import check, options

if TYPE_CHECKING:
    from compiler_opt.export.export import Export

EXAMPLE = "compiler-opt export pretrained-llvm --out model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy",
        metavar="POLICY",
        help="a policy with LLVM's features only, such as RUN/policy-llvm",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    check.add_corpus(parser)
    options.add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    return check.run_checked(arguments, show)


def show(export: Export) -> None:
    from compiler_opt.export.deployment.cmake import MODEL_NAME
    from compiler_opt.report.text import printable

    check.show(export.check)
    lines = (
        f"\nWrote {export.path}.",
        "Release mode: configure LLVM's build with",
        *(f"  {shlex.quote(flag)}" for flag in export.cmake_flags),
        "then compile with that clang and",
        "  -Oz -mllvm -enable-ml-inliner=release",
        "Or, without TensorFlow, in an LLVM that has EmitC models:",
        *(f"  {shlex.quote(flag)}" for flag in export.cmake_flags_emitc),
        "then compile with that clang and",
        f"  -Oz -mllvm -enable-ml-inliner=release -mllvm -mlgo-model={MODEL_NAME}",
        "Development mode, in a clang built with TFLite:",
        "  -Oz -mllvm -enable-ml-inliner=development -mllvm "
        + shlex.quote(f"-ml-inliner-model-under-training={export.path}"),
    )
    print(printable("\n".join(lines)))
