"""corpus_description.json, which people also edit by hand."""

from __future__ import annotations

import collections
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain.module import Lto

DESCRIPTION = "corpus_description.json"
VERSION = 1

_KEYS = ("version", "modules", "has_thinlto", "global_command_override", "projects", "lto")
_FIX = "mend it (docs/formats.md describes it), or extract the corpus again"


@dataclass(frozen=True)
class Description:
    projects: Mapping[str, Sequence[str]]  # the modules of each, in link order
    lto: Mapping[str, Lto] = field(default_factory=dict)  # by module
    override: tuple[str, ...] | None = None  # one command for all, in place of the .cmd files
    foreign_thinlto: bool = False  # ml-compiler-opt's ThinLTO modules, which have no summary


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

    def require(condition: object, fault: str) -> None:
        if not condition:
            raise CompilerOptError(f"{path}: {fault}", _FIX)

    def names(value: Any, what: str) -> list[str]:
        texts = isinstance(value, list) and all(isinstance(v, str) for v in value)
        require(texts and "\0" not in "".join(value), f"{what} is not a list of strings")
        return list(value)

    def distinct(value: Any, what: str) -> list[str]:
        counts = collections.Counter(names(value, what))
        repeated = [name for name, count in counts.items() if count > 1]
        require(not repeated, f"{what} names {repeated[:1]} twice")
        return list(counts)

    require(isinstance(data, dict), "it is not a JSON object")
    version = data.get("version", VERSION)
    require(type(version) is int and version > 0, f'"version" is {version!r}, not a whole number')
    if version > VERSION:
        raise CompilerOptError(
            f"{path} has version {version}, and this compiler-opt reads up to {VERSION}",
            "upgrade compiler-opt, or extract the corpus again",
        )
    for key in sorted(data.keys() - _KEYS):
        progress.say(f"{path}: ignoring the unknown key {key!r}")
    modules = dict.fromkeys(distinct(data.get("modules"), '"modules"'))
    require(modules, "it lists no modules")
    thinlto, lto = data.get("has_thinlto", False), data.get("lto", {})
    require(isinstance(thinlto, bool), f'"has_thinlto" is {thinlto!r}, not true or false')
    require(
        isinstance(lto, dict) and all(kind in ("thin", "full") for kind in lto.values()),
        '"lto" does not map modules to "thin" or "full"',
    )
    require(isinstance(data.get("projects", {}), dict), '"projects" is not a JSON object')
    projects = {}
    for project, members in data.get("projects", {}).items():
        for name in distinct(members, f"project {project!r}"):
            if name not in modules:
                require(False, f'project {project!r} names {name!r}, which is not in "modules"')
        if members:
            projects[project] = members
    placed = {name for members in projects.values() for name in members}
    if rest := [name for name in modules if name not in placed]:
        projects[unused_name(folder.name or "corpus", projects)] = rest
    override = data.get("global_command_override")
    if override is not None:
        override = tuple(names(override, '"global_command_override"'))
    if thinlto and "lto" not in data:
        return Description(projects, dict.fromkeys(modules, "thin"), override, True)
    return Description(projects, lto, override)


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
