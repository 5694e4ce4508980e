"""Makes a corpus from the pinned public projects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from compiler_opt import files
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.corpus.extract import Extraction, extract_units
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds, rule
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers


def fetch(
    names: Sequence[str] | str,
    out: files.StrPath,
    *,
    target: str | None = None,
    lto: Literal["thin", "full"] | None = None,
    flags: Sequence[str] = (),
    force: bool = False,
    workers: Workers = Workers(),
) -> Extraction:
    """Writes the corpus of these projects and splits. `flags` follow each project's own."""
    projects = public_projects([names] if isinstance(names, str) else names)
    if lto not in (None, "thin", "full"):
        raise CompilerOptError(f"there is no LTO mode {lto!r}", "give thin or full")
    # What can fail at once does so before any download.
    clang = str(find_llvm(workers.clang).clang)
    rule.require_replaceable((out, kinds.CORPUS), force=force)
    units = []
    for project in projects:
        folder = project.folder
        for source, arguments in project.commands(target=target, lto=lto, flags=flags).items():
            units.append(Unit(folder, (clang, *arguments), project.name, source))
    with rule.forcing(force):
        return extract_units(units, out, workers=workers)
