"""The pinned public projects (catalogue.json), and the command that compiles each source.

The file has `format_version` (1), the `flags` that all projects share, and `projects`:

    name, split, licence   The project, its split and its licence.
    pypi, archive, sha256  The package's name in the index, its source archive and that file's hash.
    sources                Globs, from the archive's top folder. Matches are linked in sorted order.
    exclude                Optional. A regular expression; a path in which it is found is left out.
    target                 Optional. A target triple.
    flags                  The project's compiler flags. C++ sources also get `-std=c++17`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from compiler_opt import files
from compiler_opt.corpus.download import Archive, source_folder
from compiler_opt.errors import CompilerOptError

CATALOGUE = Path(__file__).with_name("catalogue.json")
SPLITS = {
    "train": ("train",),
    "test": ("test",),
    "wide": ("train", "wide"),
    "holdout": ("holdout",),
    "firmware": ("firmware",),
    "unseen": ("unseen",),
    "large": ("large",),
}


@dataclass(frozen=True)
class PublicProject:
    name: str
    split: str
    licence: str
    archive: Archive
    sources: tuple[str, ...]  # globs
    flags: tuple[str, ...]
    exclude: str = "^$"  # a regular expression, searched for in each source's path
    target: str | None = None  # None for this machine
    standard: str = "c++17"  # of the C++ sources

    @property
    def folder(self) -> Path:
        """The unpacked sources, downloaded on first use. Commands run here."""
        return source_folder(self.archive)

    def commands(
        self,
        *,
        target: str | None = None,
        lto: Literal["thin", "full"] | None = None,
        flags: Sequence[str] = (),
    ) -> dict[str, tuple[str, ...]]:
        """By source, in link order: clang's arguments, which lack only `-o OBJECT`."""
        root = self.folder
        found = {str(path.relative_to(root)) for glob in self.sources for path in root.glob(glob)}
        target = target or self.target
        shared = (
            *self.flags,
            *([f"--target={target}"] if target else []),
            *([f"-flto={lto}"] if lto else []),
            *flags,
        )
        standard = f"-std={self.standard}"
        return {
            source: (*([] if source.endswith(".c") else [standard]), *shared, "-c", source)
            for source in sorted(found)
            if not re.search(self.exclude, source)
        }


def public_projects(names: Sequence[str]) -> list[PublicProject]:
    """The projects that these names of projects and splits stand for, each once."""
    known = _load(CATALOGUE)
    fix = f"name a split ({', '.join(SPLITS)}) or a project ({', '.join(p.name for p in known)})"
    chosen: dict[str, PublicProject] = {}
    for name in names:
        matches = {p.name: p for p in known if p.name == name or p.split in SPLITS.get(name, ())}
        if not matches:
            raise CompilerOptError(f"there is no pinned project or split {name!r}", fix)
        chosen |= matches
    if not chosen:
        raise CompilerOptError("no project was named", fix)
    return list(chosen.values())


@functools.cache
def _load(path: Path) -> tuple[PublicProject, ...]:
    fix = "install compiler-opt again"
    catalogue = files.read_json(path, fix)
    for entry in catalogue["projects"]:
        entry["archive"] = Archive(entry["pypi"], entry["archive"], entry["sha256"])
        entry["flags"] = catalogue["flags"] + entry["flags"]
    return files.decode(catalogue["projects"], tuple[PublicProject, ...], path, fix)
