"""Finds the clang that a corpus was extracted with, which is the one that its build uses."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.corpus.description import DESCRIPTION, Clang, recorded_clang
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath, as_list
from compiler_opt.toolchain.llvm import find_llvm, install_command
from compiler_opt.toolchain.workers import Workers


def with_own_clang(workers: Workers, *groups: StrPath | Sequence[StrPath] | None) -> Workers:
    """`workers` with the clang of the corpora in `groups`, unless the user has named one.

    They stay as they are if no corpus says, as those that other tools wrote do not.
    """
    if workers.clang or os.environ.get("COMPILER_OPT_CLANG"):
        return workers
    found: dict[int, tuple[Path, Clang]] = {}
    for path in (Path(path) for group in groups for path in as_list(group)):
        folder = path.parent if path.name == DESCRIPTION else path
        if clang := recorded_clang(folder):
            found.setdefault(clang.major, (folder, clang))
    if len(found) > 1:
        each = ", and ".join(f"{folder} with clang {n}" for n, (folder, _) in found.items())
        raise CompilerOptError(
            f"these corpora were extracted with different compilers: {each}",
            f"choose one for all, such as --clang clang-{max(found)}",
        )
    if not found:
        return workers
    return dataclasses.replace(workers, clang=_installed(*found.popitem()[1]))


def _installed(folder: Path, clang: Clang) -> Path:
    """The recorded program or, as on another machine, a clang of its major version on PATH."""
    for name in (clang.path, f"clang-{clang.major}", "clang"):
        with contextlib.suppress(CompilerOptError):
            if (llvm := find_llvm(name)).major == clang.major:
                return llvm.clang
    raise CompilerOptError(
        f"{folder} was extracted with clang {clang.major}, which is neither at {clang.path} nor "
        "on PATH",
        f"{install_command(clang.major)}; or give --clang to measure with another",
    )
