"""Costs of running a program that a busy machine does not disturb; None without Valgrind."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

Launch = Callable[[list[str]], object]  # runs the program, with these words in front of it


def instructions(launch: Launch) -> int | None:
    return _largest(launch, "cachegrind", ["--cache-sim=no"], r"^summary: (\d+)")


def peak_stack(launch: Launch) -> int | None:
    """In bytes."""
    options = ["--heap=no", "--stacks=yes", "--peak-inaccuracy=0"]
    return _largest(launch, "massif", options, r"^mem_stacks_B=(\d+)")


def _largest(launch: Launch, tool: str, options: list[str], pattern: str) -> int | None:
    if not shutil.which("valgrind"):
        return None
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
        out = Path(folder) / tool
        launch(["valgrind", f"--tool={tool}", *options, f"--{tool}-out-file={out}"])
        return max(map(int, re.findall(pattern, out.read_text(), re.MULTILINE)))
