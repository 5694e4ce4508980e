"""One unit of IR, and how clang or the linker compiles it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from compiler_opt.toolchain import cc1
from compiler_opt.toolchain.llvm import Llvm

Lto = Literal[None, "thin", "full"]

_LTO_OBJECT = "lto.o"
_LTO_LEVELS = {"O0": 0, "O": 1, "O1": 1, "Og": 1, "O2": 2, "Os": 2, "Oz": 2}


@dataclass(frozen=True)
class Module:
    """IR that no pass has touched, which clang compiles to an object file.

    With `pre_link` that file is bitcode, for the project's own LTO link.

    With `lto`, where that link is not known, the IR is as a linker has it just before it optimises.
    Then lld compiles it, as in the real build: clang's own ThinLTO back end ignores pass plugins.
    """

    name: str
    bitcode: Path
    arguments: tuple[str, ...]  # start with -cc1; name no input and no output
    lto: Lto = None
    pre_link: Lto = None

    def command(self, llvm: Llvm, out: Path, plugin: Path | None = None) -> list[str]:
        """The command that turns the module into the object file `out`."""
        if self.lto:
            command = [str(llvm.tool("ld.lld")), "-r", "--threads=1", *lto_flags(self.arguments)]
            command.append(f"--lto-obj-path={_LTO_OBJECT}")
            if self.lto == "thin":
                command += ["-mllvm", "-thinlto-assume-merged"]
            if plugin:
                command.append(f"--load-pass-plugin={plugin}")
            return [*command, str(self.bitcode), "-o", str(out)]
        command = [str(llvm.clang), *self.arguments]
        if plugin:
            command.append(f"-fpass-plugin={plugin}")
        return [*command, "-x", "ir", str(self.bitcode), "-o", str(out)]

    def reproducer(self, llvm: Llvm) -> str:
        """A line for a shell that compiles the module with no policy, and writes nothing."""
        return shlex.join(self.command(llvm, Path(os.devnull)))

    def object_file(self, out: Path) -> Path:
        """The object to measure, after `command` has run in the folder of `out`.

        For LTO it is the back end's own, because `ld.lld -r` spoils the table for --icf=safe.
        """
        if self.lto is None:
            return out
        thin = out.with_name(f"{_LTO_OBJECT}1")
        return thin if thin.exists() else out.with_name(_LTO_OBJECT)


def lto_flags(arguments: Sequence[str]) -> list[str]:
    """lld's spelling of the -cc1 arguments that matter at link time."""
    flags = [f"--lto-O{_LTO_LEVELS.get(cc1.opt_level(arguments), 3)}"]
    flags += [f"--plugin-opt=mcpu={cpu}" for cpu in cc1.values(arguments, "-target-cpu")[-1:]]
    return flags + [f"--mllvm={option}" for option in cc1.values(arguments, "-mllvm")]
