"""Finds a clang and the LLVM tools that belong to it."""

from __future__ import annotations

import contextlib
import functools
import glob
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath
from compiler_opt.toolchain import process

OLDEST_MAJOR = 19
DEFAULT_MAJOR = 22
_PREFERRED = ("clang-22", "clang-19", "clang")  # the tested versions, then the system's own
# Zig is one program that holds these tools, under the subcommands on the right.
ZIG_TOOLS = {
    "clang": "clang",
    "cc": "cc",
    "c++": "c++",
    "ld.lld": "ld.lld",
    "wasm-ld": "wasm-ld",
    "llvm-ar": "ar",
}
# A plugin finds LLVM in a shared library, or among the symbols that clang itself exports. Either
# is named in the program's dynamic strings, which come before its code.
_SHARES_LLVM = re.compile(
    rb"\0(libLLVM(-[\w.]+)?\.so|_ZN4llvm27PluginInlineAdvisorAnalysis3KeyE\0)"
)
_DYNAMIC_STRINGS_END = 16 << 20


def install_command(major: int = DEFAULT_MAJOR) -> str:
    return f"sudo apt-get install clang-{major} lld-{major} llvm-{major}-dev"


@dataclass(frozen=True)
class Llvm:
    clang: Path
    version: str  # the first line of `clang --version`
    major: int
    folder: Path  # where the real clang and its tools are installed
    zig: Path | None = None  # if the clang is Zig's; `clang` and `folder` are then our scripts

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
        """Whether the plugin can be built, and this clang can load it."""
        header = self.folder.parent / "include/llvm/Analysis/MLInlineAdvisor.h"
        builds = header.exists() and self.find_tool("llvm-config") is not None
        return builds and _loads_plugins(self.find_tool("clang") or self.clang)

    def with_plugins(self) -> Llvm | None:
        """A clang of this major version that can use the plugin: this one, or one on PATH."""
        others = (llvm for llvm in _on_path() if llvm.major == self.major)
        return self if self.has_headers else next((o for o in others if o.has_headers), None)


def find_llvm(clang: StrPath | None = None) -> Llvm:
    """The given clang, else $COMPILER_OPT_CLANG, else the best one on PATH.

    Zig's clang is named by `zig`, by `zig cc`, or by a script that runs it.
    """
    clang = clang or os.environ.get("COMPILER_OPT_CLANG")
    if clang:
        name = os.fspath(clang)
        found = shutil.which(name) or shutil.which(re.sub(r"(?<=zig) (cc|c\+\+|clang)$", "", name))
        if found is None:
            raise CompilerOptError(
                f"{name} is not an executable file", "give --clang the path of a clang"
            )
        return _probe(Path(found).absolute())
    usable = []
    for llvm in _on_path():
        if llvm.has_headers:
            return llvm
        usable.append(llvm)
    if not usable:
        raise CompilerOptError(f"found no clang {OLDEST_MAJOR} or later on PATH", install_command())
    return usable[0]


@functools.cache
def find_zig(command: tuple[str, ...]) -> Llvm:
    """The LLVM of the Zig that these words start, such as `python -m ziglang`."""
    text = process.output_of([*command, "clang", "--version"], f"run {shlex.join(command)} clang")
    return _probe(Path(text.rpartition("InstalledDir: ")[2].strip(), "zig"))


def _on_path() -> Iterator[Llvm]:
    """The usable clangs on PATH: the preferred ones, then any other `clang-N`, newest first."""
    numbered = {
        n for path in os.get_exec_path() for n in glob.glob("clang-[0-9][0-9]", root_dir=path)
    }
    others = sorted(numbered.difference(_PREFERRED), reverse=True)
    for found in filter(None, map(shutil.which, [*_PREFERRED, *others])):
        with contextlib.suppress(CompilerOptError):
            yield _probe(Path(found))


@functools.cache
def _loads_plugins(clang: Path) -> bool:
    with clang.open("rb") as file:
        start = file.read(_DYNAMIC_STRINGS_END)
    return not start.startswith(b"\x7fELF") or bool(_SHARES_LLVM.search(start))


def _zig_scripts(zig: Path) -> Path:
    """A folder that looks like an installed LLVM, of scripts that run Zig's tools."""

    def write(folder: Path) -> None:
        folder.mkdir()
        for name, subcommand in ZIG_TOOLS.items():
            script = f'#!/bin/sh\nexec {shlex.quote(str(zig))} {subcommand} "$@"\n'
            (folder / name).write_bytes(os.fsencode(script))
            (folder / name).chmod(0o755)

    name = hashlib.sha256(repr((zig, ZIG_TOOLS)).encode()).hexdigest()[:16]
    return files.made_once(files.cache_folder() / "zig" / name, write)


@functools.cache
def _probe(clang: Path) -> Llvm:
    zig = clang.resolve()
    if zig.name == "zig" or clang.name in ("zig", "python-zig"):
        clang = _zig_scripts(zig) / "clang"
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
    if (
        installed
        and not Path(installed[1], "clang").exists()
        and Path(installed[1], "zig").is_file()
    ):
        zig = Path(installed[1], "zig").resolve()
        folder = _zig_scripts(zig)
        return Llvm(folder / "clang", text.splitlines()[0], major, folder, zig)
    if installed:
        inner = shutil.which(f"clang-{major}", path=installed[1]) or f"{installed[1]}/clang"
        folder = Path(inner).resolve().parent
    return Llvm(clang, text.splitlines()[0], major, folder)
