"""The programs: csmith's, by seed, and the c-torture tests that GCC's source holds, by name."""

from __future__ import annotations

import functools
import re
import tempfile
from pathlib import Path

from compiler_opt import files
from compiler_opt.toolchain import process

_GCC_SOURCE = Path("/usr/src/gcc-12/gcc-12.2.0-dfsg.tar.xz")
_TESTS = "gcc/testsuite/gcc.c-torture/execute"
# A test may need an option, such as -fwrapv, to have a meaning.
_OPTIONS = re.compile(rb'dg-(?:additional-)?options\s+"([^"]*)"\s*}')


def source_of(name: str, folder: Path) -> list[str]:
    """Clang's arguments for `csmith-SEED`, which is written to `folder`, or for a test's name."""
    if name.startswith("csmith-"):
        command = ["csmith", "--seed", name.removeprefix("csmith-"), "--output", "program.c"]
        process.output_of([*command, "--inline-function", "--no-argc"], "run csmith", cwd=folder)
        return ["-I/usr/include/csmith", "program.c"]
    source = _torture_folder() / f"{name}.c"
    options = b" ".join(_OPTIONS.findall(source.read_bytes())).decode().split()
    return ["-std=gnu89", *(word for word in options if not word.startswith("-O")), str(source)]


def torture_tests() -> list[str]:
    return sorted(path.stem for path in _torture_folder().glob("*.c"))


@functools.cache
def _torture_folder() -> Path:
    folder = files.cache_folder() / "c-torture"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            command = ["tar", "-xf", str(_GCC_SOURCE), "--strip-components=1", "--wildcards"]
            process.output_of([*command, f"*/{_TESTS}"], "unpack GCC's tests", cwd=Path(scratch))
            Path(scratch, _TESTS).rename(folder)
    return folder
