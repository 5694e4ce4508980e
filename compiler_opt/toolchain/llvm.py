"""Finds a clang and the LLVM tools that belong to it."""

from __future__ import annotations

import functools
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath
from compiler_opt.toolchain import process

OLDEST_MAJOR = 19
DEFAULT_MAJOR = 22
_NAMES = ("clang-22", "clang-19", "clang", "clang-23", "clang-21", "clang-20")


def install_command(major: int = DEFAULT_MAJOR) -> str:
    return f"sudo apt-get install clang-{major} lld-{major} llvm-{major}-dev"


@dataclass(frozen=True)
class Llvm:
    clang: Path
    version: str  # the first line of `clang --version`
    major: int
    folder: Path  # where the real clang and its tools are installed

    def find_tool(self, name: str) -> Path | None:
        """A tool of this LLVM, such as `ld.lld`."""
        candidates = (str(self.folder / name), f"{name}-{self.major}")
        found = next(filter(None, map(shutil.which, candidates)), None)
        return Path(found) if found else None

    def tool(self, name: str) -> Path:
        found = self.find_tool(name)
        if found is None:
            raise CompilerOptError(
                f"{name} of LLVM {self.major} is neither in {self.folder} nor on PATH",
                install_command(self.major),
            )
        return found

    @property
    def has_headers(self) -> bool:
        """Whether the plugin can be built."""
        header = self.folder.parent / "include/llvm/Analysis/MLInlineAdvisor.h"
        return header.exists() and self.find_tool("llvm-config") is not None


def find_llvm(clang: StrPath | None = None) -> Llvm:
    """The given clang, else $COMPILER_OPT_CLANG, else the best one on PATH."""
    clang = clang or os.environ.get("COMPILER_OPT_CLANG")
    if clang:
        found = shutil.which(clang)
        if found is None:
            raise CompilerOptError(
                f"{os.fspath(clang)} is not an executable file", "give --clang the path of a clang"
            )
        return _probe(Path(found).absolute())
    usable = []
    for found in filter(None, map(shutil.which, _NAMES)):
        try:
            llvm = _probe(Path(found))
        except CompilerOptError:
            continue
        if llvm.has_headers:
            return llvm
        usable.append(llvm)
    if not usable:
        raise CompilerOptError(f"found no clang {OLDEST_MAJOR} or later on PATH", install_command())
    return usable[0]


@functools.cache
def _probe(clang: Path) -> Llvm:
    text = process.output_of([clang, "--version"], f"run {clang}", install_command())
    version = re.search(r"clang version (\d+)", text)
    if version is None:
        raise CompilerOptError(f"{clang} is not a clang", "give --clang the path of a clang")
    major = int(version[1])
    if major < OLDEST_MAJOR:
        raise CompilerOptError(
            f"{clang} is clang {major}; {OLDEST_MAJOR} or later is needed", install_command()
        )
    # InstalledDir sees through wrapper scripts; some versions print the folder of a symlink.
    installed = re.search(r"^InstalledDir: (.+)$", text, re.MULTILINE)
    folder = clang.resolve().parent
    if installed:
        inner = shutil.which(f"clang-{major}", path=installed[1]) or f"{installed[1]}/clang"
        folder = Path(inner).resolve().parent
    return Llvm(clang, text.splitlines()[0], major, folder)
