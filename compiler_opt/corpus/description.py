"""What a corpus holds: ml-compiler-opt's list of modules, and beside it our projects and links.

The two are apart because ml-compiler-opt combines only corpora whose other keys are all equal.

A corpus is a folder with these files:

    corpus_description.json  `modules` and `has_thinlto`. It may hold any key below, as those of
                             release 0.1 do, and its value then counts.
    projects.json            The other keys. Optional.
    NAME.bc                  The module before optimisation or, if it is listed in `lto`, before
                             link-time optimisation.
    NAME.cmd                 Its arguments, starting with `-cc1`, with NUL between them.
    NAME.thinlto.bc          A ThinLTO module's index. Only ml-compiler-opt reads it.
    clang-for-gcc, clang-for-gcc.json, clang-for-gcc.files/, toolchain.cmake
                             What builds a GCC build with clang, or gives a build LTO.
    free_bytes.json          The sizes that ordinary flags give, with `format_version` 1.
    .profiles/               Profiles and lists that the optimiser reads.
    .links/                  The links' other inputs, each named by its SHA-256, and as `original-*`
                             the images that the build makes without clang or lld.
    .stamps/                 What each unit was made from. Only the next `extract` reads it.

The keys of the description are:

    modules      Names, as paths from the corpus. One that leads outside, by `..` or a symbolic
                 link, is refused. This is the only required key.
    version      3 if a link has an `edited` input, else 2 if there are `links`, else 1.
    clang        The `path` and the `major` version of the clang that extracted it.
    projects     The modules that link together, in link order. Modules in none form one more
                 project, named after the folder.
    lto          "thin" or "full", for each module that comes from an estimated LTO link.
    pre_link     The same, for each module that compiles to bitcode for one of `links`.
    links        By project: its links, each after those that it needs.
    has_thinlto  True if every module is ThinLTO's. Without `lto`, it marks a ThinLTO corpus of
                 ml-compiler-opt's.
    global_command_override
                 Arguments for all modules, in place of the `.cmd` files: those of `-cc1`, or the
                 driver's.

The keys of a link are:

    artefact             The output's path from the build folder.
    modules, needs       The modules that it may take, and the artefacts that it links against.
    shipped, folds, lto  Whether it counts in the total, folds identical code, and takes bitcode.
    linker               A path; if that is missing, its name is sought on PATH. Null is the lld of
                         the clang in use.
    arguments, output    The linker's arguments, and the value of `-o`.
    inputs               Pairs of a path and what lies there: a `kind` with a `name`. A `module` and
                         an `artefact` are rebuilt; a `file` and a `script` are in `.links/`. An
                         `archive` has `thin`, and `members`, which are such pairs. An `edited`
                         input is `given` after `program` has changed it in place with `arguments`,
                         which may name the pairs in `reads`.

All paths in a link are relative. One that was absolute in the build has `~` for its first slash.
"""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds
from compiler_opt.toolchain.link.recipe import (
    Captured,
    Edited,
    Link,
    ModuleObject,
    Rebuilt,
    Script,
    parts_of,
    walk,
)
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Lto

DESCRIPTION = "corpus_description.json"
PROJECTS = "projects.json"
CAPTURED = ".links"  # the folder of the links' other inputs
VERSION = 3  # a corpus is written as the lowest version that can hold it

_FIX = "mend it (see docs/reference.md#files), or extract the corpus again"
_NO_MODULES = "extract the corpus again, and read why it leaves its units out"
_COPY = "copy the whole corpus, with its hidden folders, or extract it again"


@dataclass(frozen=True)
class Clang:
    """The compiler that extracted a corpus."""

    path: files.Word
    major: files.Positive


@dataclass(frozen=True)
class Description:
    projects: Mapping[str, Sequence[str]]  # the modules of each, in link order
    lto: Mapping[str, Lto] = field(default_factory=dict)  # by module
    override: tuple[str, ...] | None = None  # one command for all, in place of the .cmd files
    foreign_thinlto: bool = False  # ml-compiler-opt's ThinLTO modules, which have no summary
    pre_link: Mapping[str, Lto] = field(default_factory=dict)  # by module
    links: Mapping[str, Sequence[Link]] = field(default_factory=dict)  # by project


class _Origin(msgspec.Struct):
    clang: Clang | None = None


class _Stored(msgspec.Struct):
    """What the two files hold together."""

    modules: list[files.Word]
    version: files.Positive = 1
    generator: str = ""
    clang: Clang | None = None
    has_thinlto: bool = False
    global_command_override: tuple[files.Word, ...] | None = None
    projects: dict[str, list[files.Word]] = {}
    lto: dict[str, Literal["thin", "full"]] = {}
    pre_link: dict[str, Literal["thin", "full"]] = {}
    links: dict[str, list[Link]] = {}


def write_description(folder: Path, description: Description, llvm: Llvm | None = None) -> None:
    """`llvm` is what compiled the modules from their sources, if that is known."""
    modules = [name for names in description.projects.values() for name in names]
    thinlto = all(description.lto.get(name) == "thin" for name in modules)
    files.write_json(folder / DESCRIPTION, {"has_thinlto": thinlto, "modules": modules})
    links = {
        project: [msgspec.to_builtins(msgspec.structs.replace(k, store=None)) for k in group]
        for project, group in description.links.items()
    }
    inputs = (pair for group in description.links.values() for k in group for pair in k.inputs)
    edited = any(isinstance(given, Edited) for _, given in walk(inputs))
    ours = {
        "version": 3 if edited else 2 if links else 1,
        **kinds.CORPUS.as_json,
        "clang": llvm and msgspec.to_builtins(Clang(str(llvm.zig or llvm.clang), llvm.major)),
        "projects": description.projects,
        "lto": description.lto,
        "pre_link": description.pre_link,
        "links": links,
    }
    files.write_json(folder / PROJECTS, {key: value for key, value in ours.items() if value})


def recorded_clang(folder: Path) -> Clang | None:
    """The compiler that extracted the corpus in `folder`, if it says."""
    if not (path := folder / PROJECTS).is_file():
        return None
    return files.load(path, _Origin, _FIX, VERSION).clang


def read_description(folder: Path) -> Description:
    """A key of the description itself counts before the same key of the file beside it."""
    path, beside = folder / DESCRIPTION, folder / PROJECTS
    data = files.read_json(path, _FIX)
    stored = files.decode(data, _Stored, path, _FIX, VERSION)
    if beside.exists():
        ours = files.load(beside, dict[str, Any], _FIX, VERSION)
        data = ours | data
        stored = files.decode(data, _Stored, beside, _FIX)
    for key in sorted(data.keys() - _Stored.__struct_fields__):
        progress.say(f"{path}: ignoring the unknown key {key!r}")
    modules = dict.fromkeys(stored.modules)
    if not modules:
        raise CompilerOptError(f"{path}: it lists no modules", _NO_MODULES)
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
    links = {
        project: list(_checked(group, projects.get(project, ()), folder))
        for project, group in stored.links.items()
    }
    return Description(projects, stored.lto, override, pre_link=stored.pre_link, links=links)


def _checked(links: Sequence[Link], modules: Sequence[str], folder: Path) -> Iterator[Link]:
    """One project's links, each told where its captured files are."""
    known: set[object] = set(map(ModuleObject, modules))
    if (folder / CAPTURED).is_dir():
        known.update(kind(n) for n in os.listdir(folder / CAPTURED) for kind in (Captured, Script))
    for link in links:
        origin = f"{folder / PROJECTS}: the link of {link.artefact}"
        listed = {*map(ModuleObject, link.modules), *map(Rebuilt, link.needs)}
        for part in (*listed, *parts_of(link.inputs)):
            if isinstance(part, Captured | Script) and part not in known:
                raise CompilerOptError(
                    f"{origin} needs {CAPTURED}/{part.name}, which is missing", _COPY
                )
            if isinstance(part, ModuleObject | Rebuilt) and not (part in known and part in listed):
                raise CompilerOptError(f"{origin} takes {part.name!r}, which is not listed", _FIX)
        if outside := [path for path in link.paths if not path or os.path.isabs(path)]:
            raise CompilerOptError(
                f"{origin} has the path {outside[0]!r}, which is not relative", _FIX
            )
        known.add(Rebuilt(link.artefact))
        yield msgspec.structs.replace(link, store=folder / CAPTURED)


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
