"""corpus_description.json, which people also edit by hand."""

from __future__ import annotations

import collections
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain.module import Lto

DESCRIPTION = "corpus_description.json"
VERSION = 1

_FIX = "mend it (docs/formats.md describes it), or extract the corpus again"


@dataclass(frozen=True)
class Description:
    projects: Mapping[str, Sequence[str]]  # the modules of each, in link order
    lto: Mapping[str, Lto] = field(default_factory=dict)  # by module
    override: tuple[str, ...] | None = None  # one command for all, in place of the .cmd files
    foreign_thinlto: bool = False  # ml-compiler-opt's ThinLTO modules, which have no summary


class _Stored(msgspec.Struct):
    """What the file holds."""

    modules: list[files.Word]
    version: files.Positive = VERSION
    has_thinlto: bool = False
    global_command_override: tuple[files.Word, ...] | None = None
    projects: dict[str, list[files.Word]] = {}
    lto: dict[str, Literal["thin", "full"]] = {}


def write_description(folder: Path, description: Description) -> None:
    modules = [name for names in description.projects.values() for name in names]
    content = {
        "version": VERSION,
        "has_thinlto": all(description.lto.get(name) == "thin" for name in modules),
        "modules": modules,
        "projects": description.projects,
    }
    files.write_json(
        folder / DESCRIPTION, {**content, "lto": description.lto} if description.lto else content
    )


def read_description(folder: Path) -> Description:
    path = folder / DESCRIPTION
    data = files.read_json(path, _FIX)
    stored = files.decode(data, _Stored, path, _FIX, VERSION)
    for key in sorted(data.keys() - _Stored.__struct_fields__):
        progress.say(f"{path}: ignoring the unknown key {key!r}")
    modules = dict.fromkeys(stored.modules)
    if not modules:
        raise CompilerOptError(f"{path}: it lists no modules", _FIX)
    projects = {project: members for project, members in stored.projects.items() if members}
    lists = {f"project {project!r}": members for project, members in projects.items()}
    for what, names in {'"modules"': stored.modules, **lists}.items():
        for name, count in collections.Counter(names).items():
            if count > 1 or name not in modules:
                fault = " twice" if count > 1 else ', which is not in "modules"'
                raise CompilerOptError(f"{path}: {what} names {name!r}{fault}", _FIX)
    placed = {name for members in projects.values() for name in members}
    if rest := [name for name in modules if name not in placed]:
        projects[unused_name(folder.name or "corpus", projects)] = rest
    override = stored.global_command_override
    if stored.has_thinlto and "lto" not in data:
        return Description(projects, dict.fromkeys(modules, "thin"), override, True)
    return Description(projects, stored.lto, override)


def unused_name(name: str, taken: Mapping[str, object] | set[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}~{number}"
    return candidate


def member(folder: Path, name: str, suffix: str) -> Path:
    """A file of a module. `folder` has no symbolic link in it."""
    try:
        real = os.path.realpath(os.path.join(folder, name + suffix))
    except UnicodeError:
        real = ""
    if not name or os.path.isabs(name) or not real.startswith(os.path.join(folder, "")):
        raise CompilerOptError(
            f"the module name {name!r} leads outside the corpus {folder}",
            "copy the module's files into the corpus, and name it by its path from there",
        )
    return Path(real)
