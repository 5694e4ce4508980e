"""`compiler-opt plugin`."""

from __future__ import annotations

import argparse
import shlex
from typing import TYPE_CHECKING

from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.export.plugin import Plugin

EXAMPLE = "compiler-opt plugin pretrained --out policy.so"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", metavar="POLICY", help="a policy folder, `pretrained` or `pretrained-llvm`"
    )
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="the plugin; a CMake module goes beside it"
    )
    options.add_frame_growth(parser, "as the policy was trained, normally 256")
    options.add_link_round(parser)
    options.add_passes(parser)
    options.add_cold_only(parser)
    options.add_common(parser)


def show(plugin: Plugin) -> None:
    print(f"Wrote {plugin.path}, for clang {plugin.llvm_major}.")
    level = "-O2 -fprofile-use=PROFILE" if plugin.cold_only else "-Oz"
    if plugin.link_only:
        print(f"  without LTO, compile with:  {level} {shlex.quote(plugin.compile_flag)}")
        print(f"  with LTO, link with:        -fuse-ld=lld {shlex.quote(plugin.lto_link_flag)}")
    else:
        print(f"  compile with:               {level} {shlex.quote(plugin.compile_flag)}")
        print(f"  with LTO, also link with:   -fuse-ld=lld {shlex.quote(plugin.lto_link_flag)}")
    print(f'  either way, in CMake:       include("{plugin.cmake_module}")')
    if plugin.cold_only:
        print("It decides only in functions that the profile shows to be cold.")
