"""Lays extracted units out as a corpus."""

from __future__ import annotations

import collections
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.corpus import lto
from compiler_opt.corpus.builds.plan import common_folder
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.description import (
    DESCRIPTION,
    PROJECTS,
    Description,
    unused_name,
    write_description,
)
from compiler_opt.corpus.emit import Emitted
from compiler_opt.corpus.store import STAMPS, Store, link_or_copy
from compiler_opt.toolchain import cc1
from compiler_opt.toolchain.bitcode import identify
from compiler_opt.toolchain.link.recipe import Link
from compiler_opt.toolchain.module import Lto, Module
from compiler_opt.toolchain.threads import map_each

_PROFILES = ".profiles"
_MERGED = "lto"


@dataclass(frozen=True, slots=True)
class Written:
    """A module, and what its size can be checked against."""

    name: str
    arguments: tuple[str, ...]
    lto: Lto
    origin: Unit | int  # the unit, or the size that the LTO link gave it
    pre_link: Lto = None


@dataclass
class Writer:
    store: Store
    folder: Path
    jobs: int
    assembly: Sequence[Unit] = ()  # what an LTO link with no known command must keep code for
    projects: dict[str, list[Written]] = field(default_factory=dict)
    linked_as: dict[str, str] = field(default_factory=dict)  # by LTO project
    _names: set[str] = field(default_factory=set)
    _carried: dict[str, str] = field(default_factory=dict)

    def write(self, units: Sequence[Unit], emitted: Mapping[Unit, Emitted]) -> None:
        """Writes a corpus with no links, in which each unit says what its project is."""
        (self.folder / STAMPS).mkdir()
        groups: dict[tuple[str, str], list[Unit]] = collections.defaultdict(list)
        for unit in units:
            groups[unit.project, emitted[unit].triple.partition("-")[0]].append(unit)
        targets = collections.Counter(project for project, _ in groups)
        for (project, processor), members in groups.items():
            # Firmware and its host tools share a database, but never a link.
            name = project if targets[project] == 1 else f"{project}-{processor}"
            self._project(self.project_name(name), members, emitted)
        self.describe({})

    def add_before_link(
        self, project: str, twins: Mapping[Unit, Unit], emitted: Mapping[Unit, Emitted]
    ) -> dict[Unit, str]:
        """Adds a project whose links are known, and gives each unit's module.

        `twins` has its units in link order, each with the one that stands for it.
        """
        (self.folder / STAMPS).mkdir(exist_ok=True)
        units = list(dict.fromkeys(twins.values()))
        names = dict(zip(units, self._module_names(project, units), strict=True))
        for unit, twin in twins.items():
            self.store.publish(unit, self.folder, f"{names[twin]}.bc")
        modules = [Written(names[u], emitted[u].arguments, None, u, emitted[u].lto) for u in units]
        self._add(project, modules)
        return {unit: names[twin] for unit, twin in twins.items()}

    def project_name(self, wanted: str) -> str:
        return unused_name(wanted or "build", {*self.projects, DESCRIPTION, PROJECTS})

    def written(self) -> list[Written]:
        return [module for group in self.projects.values() for module in group]

    def modules(self) -> dict[str, Module]:
        """By name, ready to compile from the unfinished corpus."""

        def module(m: Written) -> Module:
            return Module(m.name, self.folder / f"{m.name}.bc", m.arguments, m.lto, m.pre_link)

        return {written.name: module(written) for written in self.written()}

    def describe(self, links: Mapping[str, Sequence[Link]]) -> None:
        """Writes the description. `links` are by project."""
        names = {project: [m.name for m in group] for project, group in self.projects.items()}
        lto: dict[str, Lto] = {m.name: m.lto for m in self.written() if m.lto}
        pre_link: dict[str, Lto] = {m.name: m.pre_link for m in self.written() if m.pre_link}
        description = Description(names, lto, pre_link=pre_link, links=links)
        write_description(self.folder, description, self.store.front_end.llvm)

    def _module_names(self, project: str, units: Sequence[Unit]) -> list[str]:
        root = common_folder(unit.source_path for unit in units)
        return [self._name(project, unit.source_path.removeprefix(root)) for unit in units]

    def _project(self, project: str, units: list[Unit], emitted: Mapping[Unit, Emitted]) -> None:
        names = self._module_names(project, units)
        modules: dict[int, Written] = {}
        for at, (name, unit) in enumerate(zip(names, units, strict=True)):
            self.store.publish(unit, self.folder, None if emitted[unit].lto else f"{name}.bc")
            if not emitted[unit].lto:
                modules[at] = Written(name, emitted[unit].arguments, None, unit)
        if len(modules) < len(units):
            inputs = [(self.store.bitcode(unit), emitted[unit]) for unit in units]
            modules |= self._link(project, names, inputs)
        self._add(project, [modules[at] for at in sorted(modules)])

    def _add(self, project: str, modules: list[Written]) -> None:
        for module in modules:
            identify(self.folder / f"{module.name}.bc")
            command = "\0".join(cc1.relocate(module.arguments, self._carry))
            (self.folder / f"{module.name}.cmd").write_bytes(os.fsencode(command))
        if modules:
            self.projects[project] = modules

    def _link(
        self, project: str, names: Sequence[str], inputs: Sequence[tuple[Path, Emitted]]
    ) -> dict[int, Written]:
        llvm = self.store.front_end.llvm
        first = next(emitted for _, emitted in inputs if emitted.lto)

        def place(made: lto.LinkTimeModule) -> Written:
            if made.unit is None or made.index is None:
                name = self._name(project, _MERGED)
                link_or_copy(made.bitcode, self.folder / f"{name}.bc")
                return Written(name, first.arguments, "full", made.size)
            name = names[made.unit]
            link_or_copy(made.index, self.folder / f"{name}.thinlto.bc")
            lto.add_summary(llvm, made.bitcode, self.folder / f"{name}.bc")
            return Written(name, first.arguments, "thin", made.size)

        with (
            progress.stage(f"linking {project} with LTO"),
            tempfile.TemporaryDirectory(dir=self.store.work) as scratch,
        ):
            reached = lto.names_in_assembly(self.store.front_end, self.assembly)
            kind, made = lto.link_time_modules(
                llvm, project, inputs, Path(scratch), self.jobs, reached
            )
            self.linked_as[project] = kind
            placed = map_each(place, made, self.jobs)
        return {-1 if made.unit is None else made.unit: module for made, module in placed.items()}

    def _name(self, project: str, path: str) -> str:
        name = unused_name(f"{project}/{path}", self._names)
        self._names.add(name)
        return name

    def _carry(self, path: str) -> str:
        """Copies a profile into the corpus, and gives its path from there."""
        if path not in self._carried:
            self._carried[path] = f"{_PROFILES}/{files.sha256(Path(path))[:32]}"
            (self.folder / _PROFILES).mkdir(exist_ok=True)
            shutil.copyfile(path, self.folder / self._carried[path])
        return self._carried[path]
