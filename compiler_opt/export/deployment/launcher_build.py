"""Builds the launcher with whichever C++ compiler makes programs for this machine."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds
from compiler_opt.toolchain import plugin_build, process
from compiler_opt.toolchain.llvm import Llvm

SOURCES = Path(__file__).with_name("launcher")
_NETWORK = plugin_build.SOURCES / "network.h"
_CORE = (
    *("command.cpp", "conversation.cpp", "compiler.cpp"),
    *("unit.cpp", "assembly.cpp", "promises.cpp", "main.cpp"),
)
# Without contraction the network's sums round as the plugin's do.
_FLAGS = ("-std=c++17", "-O3", "-ffp-contract=off", "-ffunction-sections", "-fPIE", "-w")


def build_launcher(llvm: Llvm, policy: bytes, out: Path) -> None:
    """Writes a launcher with `policy` inside it. It is static if the libraries allow."""
    failures = []
    for compiler in _compilers(llvm):
        try:
            return _build(compiler, policy, out)
        except CompilerOptError as error:
            failures.append(error.message)
    raise CompilerOptError(
        "\n".join(["found no C++ compiler that builds programs for this machine", *failures]),
        "sudo apt-get install g++, or name a compiler in the environment variable CXX",
    )


def _compilers(llvm: Llvm) -> Iterator[list[str]]:
    """The C++ compilers to try in turn, since $CXX or the clang may build for another machine."""
    named = [shlex.split(os.environ.get("CXX", "")), ["c++"], ["g++"], ["clang++"]]
    named += [[str(clang)] for clang in [llvm.find_tool("clang++")] if clang]
    named += [[str(zig), "c++", "-target", "native-linux-musl"] for zig in (llvm.zig, "zig") if zig]
    return (command for command in named if command and shutil.which(command[0]))


def _build(compiler: list[str], policy: bytes, out: Path) -> None:
    what = f"build the launcher with {shlex.join(compiler)}"
    maps = [f"-ffile-prefix-map={folder}=." for folder in (SOURCES, _NETWORK.parent)]
    command = [*compiler, *_FLAGS, *maps, f"-I{_NETWORK.parent}", f'-DMARK="{kinds.LAUNCHER.mark}"']

    def compile_core(path: Path) -> None:
        # As one unit, because parsing the C++ library's headers is most of the time.
        includes = [flag for name in _CORE[:-1] for flag in ("-include", str(SOURCES / name))]
        with progress.stage("building the launcher"):
            process.output_of([*command, *includes, "-c", SOURCES / _CORE[-1], "-o", path], what)

    digest = hashlib.sha256(
        repr((command, process.output_of([*compiler, "--version"], what))).encode()
    )
    for source in (*sorted(SOURCES.iterdir()), _NETWORK):
        digest.update(source.read_bytes())
    cached = files.cache_folder() / "launcher" / f"{digest.hexdigest()[:16]}.o"
    core = files.made_once(cached, compile_core)
    with files.scratch_folder() as scratch:
        (scratch / "policy.bin").write_bytes(policy)
        # Zig's cache does not see that the source reads policy.bin.
        stamp = f"-DPOLICY={hashlib.sha256(policy).hexdigest()}"
        inputs = [str(SOURCES / "policy.cpp"), str(core)]
        link = [*command, stamp, *inputs, "-s", "-Wl,--gc-sections", "-o", "cc"]
        if process.run([*link, "-static"], cwd=scratch).status != 0:
            process.output_of(link, what, cwd=scratch)
        process.output_of([scratch / "cc", "--help"], f"run what {compiler[0]} builds")
        shutil.copy(scratch / "cc", out)
