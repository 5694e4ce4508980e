"""Turns symbols back into the names that the source gave them."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable

from compiler_opt import files, progress
from compiler_opt.toolchain import process
from compiler_opt.toolchain.llvm import Llvm

_MANGLED = re.compile(r"_[ZR][\w.$]+", re.ASCII)


def demangle(
    symbols: Iterable[str], llvm: Llvm | None, *, parameters: bool = True
) -> dict[str, str]:
    """The readable name of each symbol. One that is not mangled stands for itself."""
    names = {symbol: symbol for symbol in symbols}
    mangled = [symbol for symbol in names if _MANGLED.fullmatch(symbol)]
    if not mangled:
        return names
    tool = (llvm and llvm.find_tool("llvm-cxxfilt")) or shutil.which("c++filt")
    if tool is None:
        progress.say("names stay mangled, because neither llvm-cxxfilt nor c++filt was found")
        return names
    with files.scratch_folder() as scratch:
        listing = scratch / "symbols"
        listing.write_text("\n".join(mangled))
        command = [tool, *([] if parameters else ["--no-params"]), f"@{listing}"]
        lines = process.output_of(command, "demangle names", "compiler-opt doctor").split("\n")
    return names | dict(zip(mangled, lines[:-1], strict=True))
