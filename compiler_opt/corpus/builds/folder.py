"""Finds a build's folder, and every command in it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.corpus.builds import cmake, database, ninja, recording
from compiler_opt.corpus.builds.database import Entry
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath

# By the file that shows what kind of folder it is.
_READERS: dict[str, Callable[[Path], Iterator[Entry]]] = {
    recording.NAME: recording.commands,
    ninja.NAME: ninja.commands,
    cmake.MAKEFILE: cmake.commands,
}


@dataclass(frozen=True)
class Build:
    folder: Path  # artefacts are named from here
    database: Path | None  # its compile_commands.json
    kind: str | None  # the file in `origin` that leads to all its commands, links included
    origin: Path

    @property
    def path(self) -> Path:
        """The file that stands for the build in messages."""
        return self.database or self.origin / (self.kind or "")

    def commands(self) -> Iterator[Entry]:
        if self.kind:
            return _READERS[self.kind](self.origin)
        return database.read_entries(self.path)


def is_build_folder(folder: Path) -> bool:
    return _in_folder(folder) is not None


def find_build(path: StrPath) -> Build:
    """Given a build folder, the folder above `build`, a recording, or a compilation database."""
    given = Path(os.path.abspath(path))
    if given.name in _READERS and given.is_file():
        given = given.parent
    if not given.is_dir():
        return _of_database(given)
    if build := _in_folder(given):
        return build
    raise CompilerOptError(
        f"{given} is no build folder of CMake, Meson or Ninja, and holds no {database.NAME}",
        "configure the build and give its folder (CMAKE_EXPORT_COMPILE_COMMANDS is not needed). "
        "For Make and others, after a clean: compiler-opt record --out DIR -- make",
    )


def _in_folder(given: Path) -> Build | None:
    for folder in (given, given / "build"):
        if (folder / database.NAME).exists():
            return _of_database(folder / database.NAME)
        if build := _of_kind(folder, None):
            return build
    return None


def _of_database(path: Path) -> Build:
    """Editors want a symbolic link to the database beside the sources, so it is followed."""
    folders = (path.parent, path.resolve().parent) if path.name == database.NAME else ()
    found = (_of_kind(folder, path) for folder in folders if path.exists())
    return next(filter(None, found), Build(path.parent, path, None, path.parent))


def _of_kind(folder: Path, compile_commands: Path | None) -> Build | None:
    kind = next((name for name in _READERS if (folder / name).is_file()), None)
    if kind is None:
        return None
    root = recording.build_folder(folder) if kind == recording.NAME else folder
    return Build(root, compile_commands, kind, folder)
