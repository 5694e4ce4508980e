"""What the scripts that take ml-compiler-opt's flags share. See docs/ml-compiler-opt.md."""

from __future__ import annotations

import argparse
import glob
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn


def parser_for(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=f"Runs `compiler-opt {command}`, given ml-compiler-opt's flags.",
        epilog="Any other flag, such as --clang or --gin_bindings, goes to that command as it is. "
        "See docs/ml-compiler-opt.md.",
        allow_abbrev=False,
    )
    for flag in ("--logtostderr", "--alsologtostderr"):  # absl's; we always write there
        parser.add_argument(flag, nargs="?", help=argparse.SUPPRESS)
    return parser


def given(**flags: str | None) -> list[str]:
    """`--name=value` for each flag that has a value."""
    return [f"--{name}={value}" for name, value in flags.items() if value]


def matches(patterns: list[str]) -> list[str]:
    """The files that patterns match. One that matches nothing is left for the command to name."""
    return [
        path
        for pattern in patterns
        for path in (
            [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern)) or [pattern]
        )
    ]


def program() -> str:
    """The command beside this Python, else this checkout's, else the one on PATH."""
    folders = [Path(sys.executable).parent, Path(__file__).resolve().parents[1] / ".venv" / "bin"]
    path = os.pathsep.join([*map(str, folders), *os.get_exec_path()])
    return shutil.which("compiler-opt", path=path) or sys.exit(
        "error: compiler-opt is not installed\n  Fix: tools/setup"
    )


def become(*arguments: str) -> NoReturn:
    os.execv(program(), [program(), *arguments])
