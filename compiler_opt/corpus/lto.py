"""Turns an LTO link into modules: the IR that lld holds when its inliner is about to run.

A database has no link commands, so what the link keeps visible is inferred (`_exports`).

A project that defines `main` once is linked as a program, and keeps only that. One with no `main`
that is all `-fPIC` is a shared library, and keeps its symbols of default visibility. Any other
keeps every strong external definition. Symbols that non-LTO units or the build's assembly name are
kept too. Uses from skipped units and linker scripts are not seen, so what only they reach is lost.

There is a module for each ThinLTO unit after importing, and one merged module, `PROJECT/lto`, for
full LTO. lld compiles them, because clang's ThinLTO back end loads no pass plugins.
"""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.emit import Emitted, FrontEnd
from compiler_opt.corpus.store import link_or_copy
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process
from compiler_opt.toolchain.link.partial import PARTIAL_PROGRAM
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import lto_flags
from compiler_opt.toolchain.readers import read_sizes

_FIX = "say which modules link together with --project, or leave some out with --exclude"


@dataclass(frozen=True)
class LinkTimeModule:
    unit: int | None  # position among the inputs; None for full LTO's merged module
    bitcode: Path
    index: Path | None  # ThinLTO's, which ml-compiler-opt needs
    size: int  # of the object that the link itself made of it


def link_time_modules(
    llvm: Llvm,
    project: str,
    inputs: Sequence[tuple[Path, Emitted]],
    scratch: Path,
    jobs: int,
    reached: Collection[str] = (),
) -> tuple[str, list[LinkTimeModule]]:
    """What the project was linked as, and its modules, whose files are in `scratch`.

    `reached` are names that code outside the project may use.
    """
    if inputs[0][1].triple.startswith("wasm"):
        raise CompilerOptError(
            f"project {project} is WebAssembly with LTO, which only its own link can measure",
            "give the build folder, a recording or --link; or estimate it with --flags=-fno-lto",
        )
    for at, (bitcode, _) in enumerate(inputs):
        link_or_copy(bitcode, scratch / f"{at}.o")
    linked = [at for at, (_, emitted) in enumerate(inputs) if emitted.lto]
    kind, exports = _exports(llvm, [emitted for _, emitted in inputs], scratch, reached)
    listing = [*exports, *(f"{at}.o" for at in linked)]
    (scratch / "inputs").write_bytes(os.fsencode("\n".join(listing)))
    command = [
        *(str(llvm.tool("ld.lld")), *PARTIAL_PROGRAM, *lto_flags(inputs[linked[0]][1].arguments)),
        *("--save-temps=import", "--save-temps=internalize", "--save-temps=prelink"),
        *("--thinlto-emit-index-files", f"--thinlto-jobs={jobs}", "@inputs", "-o", "out"),
    ]
    done = process.run(command, process.Limits(24 * 3600), cwd=scratch)
    if done.status != 0:
        raise CompilerOptError(
            f"cannot link project {project} with LTO:\n{process.excerpt(done.stderr)}", _FIX
        )
    made: list[tuple[int | None, str, str]] = [(None, "out.0.2.internalize.bc", "out.lto.o")]
    made += [(at, f"{at}.o.3.import.bc", f"out.lto.{at}.o") for at in linked]
    modules = []
    for unit, ir, native in made:
        size = (
            read_sizes((scratch / native).read_bytes()).text_bytes()
            if (scratch / native).exists()
            else 0
        )
        if size:  # else nothing of it is used
            index = None if unit is None else scratch / f"{unit}.o.thinlto.bc"
            modules.append(LinkTimeModule(unit, scratch / ir, index, size))
    return kind, modules


def names_in_assembly(front_end: FrontEnd, units: Sequence[Unit]) -> set[str]:
    """Every name that these sources may refer to: their words, and their objects' symbols.

    Macros can hide a name from the first, and the second needs the build's assembler.
    """
    names: set[str] = set()
    for unit in units:
        with contextlib.suppress(OSError):
            names.update(
                map(os.fsdecode, re.findall(rb"[\w$]+", Path(unit.source_path).read_bytes()))
            )
        with contextlib.suppress(CompilerOptError), tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(front_end.own_object(unit) or b"")
            command = [str(front_end.llvm.tool("llvm-nm")), "--extern-only", "-j", file.name]
            names.update(process.output_of(command, "list the symbols").split())
    return names


def add_summary(llvm: Llvm, bitcode: Path, out: Path) -> None:
    """lld gives a module ThinLTO's pipeline only if it has a summary, and saves it without one."""
    process.output_of(
        [llvm.tool("opt"), "-module-summary", bitcode, "-o", out],
        f"prepare the ThinLTO module {bitcode}",
        "use the clang that built it (--clang)",
    )


def _exports(
    llvm: Llvm, units: Sequence[Emitted], scratch: Path, reached: Collection[str]
) -> tuple[str, list[str]]:
    """The kind of link, and lld's flags for it. All that is not exported may be inlined away."""
    (scratch / "all").write_text("\n".join(f"{at}.o" for at in range(len(units))))
    command = [str(llvm.tool("llvm-nm")), "--extern-only", "--portability", "-A", "@all"]
    strong, needed = [], []
    for line in process.output_of(command, "list the symbols", _FIX, cwd=scratch).splitlines():
        file, _, row = line.partition(".o: ")
        name, kind = row.split(" ")[:2]
        if kind in "TDBR":
            strong.append(name)
        # A weak definition in machine code, such as a default handler, gives way to the bitcode's.
        if (kind in "UWwVv" and not units[int(file)].lto) or (kind != "U" and name in reached):
            needed.append(name)
    flags = [f"--undefined={name}" for name in needed]
    independent = all("-pic-level" in unit.arguments for unit in units)
    flags += ["-pie"] if independent else []
    if strong.count("main") == 1:
        return "a program", [*flags, "--entry=main"]
    shared = independent and not any("-pic-is-pie" in unit.arguments for unit in units)
    if shared and "main" not in strong:
        return "a shared library", [*flags[:-1], "-shared"]
    kind = "several programs in one" if "main" in strong else "a library"
    return kind, [*flags, "-e0", *(f"--undefined={name}" for name in strong)]
