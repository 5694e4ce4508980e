"""Asks Ninja for a build's commands. That builds nothing and writes nothing."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from compiler_opt.corpus.builds import cmake, shell
from compiler_opt.corpus.builds.database import Entry
from compiler_opt.corpus.builds.steps import Steps
from compiler_opt.toolchain import process

NAME = "build.ninja"


def commands(folder: Path) -> Iterator[Entry]:
    for edge in json.loads(_tool(folder, "compdb", "-x"), strict=False):
        if words := shell.words_if_any(edge["command"]):
            yield Entry(str(folder), edge["file"], words)


def built_by_default(folder: Path, steps: Steps) -> set[str]:
    """Those of the links that plain `ninja` runs."""
    words = {w for line in _tool(folder, "commands").split("\n") for w in shell.words_if_any(line)}
    return {path for path, link in steps.links.items() if link.output in words}


def _tool(folder: Path, *arguments: str) -> str:
    program = shutil.which(cmake.setting(folder, "CMAKE_MAKE_PROGRAM") or "ninja") or "ninja"
    return process.output_of(
        [program, "-t", *arguments],
        f"read {folder / NAME}",
        "configure the build again",
        cwd=folder,
    )
