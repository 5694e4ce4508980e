"""Zig as a build's compiler. `zig cc` is two words, and a driver with rules of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.llvm import ZIG_TOOLS, Llvm, find_llvm, find_zig

_SCRIPTS = {subcommand: name for name, subcommand in ZIG_TOOLS.items()}
_INPUT = re.compile(r"[^-].*\.(o|obj|a|so(\.[\d.]+)?)")
# A trial link must not write these files of the real one.
_SIDE_FILES = cc1.Flags("-Wl,-Map*", "-Wl,--Map*", "-Wl,--dependency-file*", "-v")


def as_one_word(words: Sequence[str], directory: str) -> list[str]:
    """The command with one script in place of words such as `python -m ziglang cc`."""
    for at, word in enumerate(words[:4]):
        is_module = word == "ziglang" and at >= 2 and words[at - 1] == "-m"
        is_zig = is_module or os.path.basename(word) in ("zig", "python-zig")
        if is_zig and (name := _SCRIPTS.get("".join(words[at + 1 : at + 2]))):
            start = at - 2 * is_module
            if program := process.which(words[start], directory):
                script = find_zig((program, *words[start + 1 : at + 1])).folder / name
                return [*words[:start], str(script), *words[at + 2 :]]
    return list(words)


def zig_behind(compiler: str, directory: str | Path) -> Llvm | None:
    """Zig's LLVM, if `compiler` is a script that runs it."""
    if not (program := process.which(compiler, directory)):
        return None
    with open(program, "rb") as file:
        if file.read(4) == b"\x7fELF":
            return None
    try:
        llvm = find_llvm(program)
    except CompilerOptError:
        return None
    return llvm if llvm.zig else None


def linker_job(words: Sequence[str], output: str, directory: str, llvm: Llvm) -> list[str] | None:
    """What lld is given for this link by `zig cc`. None if the driver is `zig clang`.

    Zig prints the linker's command only as it runs it, even with -###. So it links empty files
    into a scratch folder, and the real names are put back.
    """
    with files.scratch_folder() as scratch:
        real = {os.path.join(scratch, os.path.basename(output)): output}
        command: list[str] = []
        for word in _SIDE_FILES.removed_from(_without_output(words, output)):
            if command[-1:] == ["-Xlinker"] and word.startswith(("-Map=", "--dependency-file=")):
                command.pop()
            elif command[-1:] == ["-Xlinker"] and _INPUT.fullmatch(word):
                stand_in = Path(scratch, f"{len(real)}-input.{'a' if word[-2:] == '.a' else 'o'}")
                stand_in.touch()
                real[str(stand_in)], command[-1] = word, str(stand_in)
            else:
                command.append(word)
        done = process.run([*command, "-###", "-o", next(iter(real))], cwd=Path(directory))
    job = [line.split() for line in done.stderr.splitlines() if line.startswith("ld.lld ")]
    if not job:
        return None
    return [str(llvm.tool("ld.lld")), *(real.get(word, word) for word in job[-1][1:])]


def _without_output(words: Sequence[str], output: str) -> list[str]:
    return [word for word in cc1.Flags("-o ").removed_from(words) if word != f"-o{output}"]
