"""Writes the chosen links of a build into a corpus, with their modules and every other input.

The build's compiler is asked for its linker command, which a replay runs in a scratch folder.
Objects and archive members keep their paths and names, since scripts match on them. In a replay:

- Extracted units are compiled from the corpus. The build's static libraries, shared libraries and
  `ld -r` objects are made anew, and `objcopy` or `strip` changes them again as it did in the build.
- A library that `#pragma comment(lib)` or a script names is found as the linker finds it.
- For assembly, and units that are skipped, excluded or failed, the build's object is copied. If it
  is missing, older than its source or made with a policy, the build's own compiler makes it.
- Start-up files, prebuilt libraries and scripts, with what they include, are copied.
- Maps, dependency files, stripping, the ThinLTO cache and `--load-pass-plugin` are dropped. All
  other flags are kept.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from compiler_opt import files
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.description import CAPTURED
from compiler_opt.corpus.emit import Emitted, UnitError
from compiler_opt.corpus.links.inputs import Draft, Finder, Unusable
from compiler_opt.corpus.links.originals import Originals
from compiler_opt.corpus.links.selection import NOT_FOR_SIZE
from compiler_opt.corpus.writer import Writer
from compiler_opt.graphs import joined
from compiler_opt.toolchain.link.recipe import (
    Archive,
    Captured,
    Link,
    ModuleObject,
    Part,
    Rebuilt,
    mapped,
    parts_of,
)
from compiler_opt.toolchain.link.replay import packed


@dataclass
class Capture:
    """Copies a build's links into a corpus. Outputs and objects go by their real paths."""

    finder: Finder
    writer: Writer
    names: Mapping[str, str]  # of the artefacts, by output
    units: Mapping[str, Unit]  # by object, for those that become modules
    emitted: Mapping[Unit, Emitted]
    originals: Originals
    links: dict[str, Link] = field(default_factory=dict)  # by output
    modules: dict[str, str] = field(default_factory=dict)  # names, by object
    _stored: dict[str, str] = field(default_factory=dict)  # digests, by object or other file

    def write(self, outputs: Sequence[str], shipped: Collection[str], project: str) -> None:
        """Writes the links of `outputs`, each of which must come after those that it needs.

        If they all make one project, it is named `project`.
        """
        self._store.mkdir()
        self._store_other_objects(outputs)
        first_alike: dict[tuple[str, Emitted], str] = {}
        twin = {}  # a source that several targets compile to the same code is one module
        for path in dict.fromkeys(p for output in outputs for p in self._objects(output)):
            unit = self.units[path]
            code = (files.sha256(self.writer.store.bitcode(unit)), self.emitted[unit])
            twin[path] = first_alike.setdefault(code, path)
        # Links that share a module, or of which one needs the other, make one project.
        uses = [{o, *map(twin.__getitem__, self._objects(o)), *self._needs(o)} for o in outputs]
        groups = [[output for output in outputs if output in union] for union in joined(uses)]
        by_project = {}
        for group in groups:
            objects = list(dict.fromkeys(p for output in group for p in self._objects(output)))
            if not objects:
                raise Unusable(dict.fromkeys(group, NOT_FOR_SIZE))
            last = os.path.basename([o for o in group if o in shipped][-1]).lstrip(".")
            name = self.writer.project_name(project if len(groups) == 1 else last)
            twins = {self.units[path]: self.units[twin[path]] for path in objects}
            modules = self.writer.add_before_link(name, twins, self.emitted)
            self.modules |= {path: modules[self.units[path]] for path in objects}
            for output in group:
                self.links[output] = self._packed(self._link(output, output in shipped))
            by_project[name] = [self.links[output] for output in group]
        self.writer.describe(by_project)

    def keep_original(self, output: str) -> None:
        """Stores the image of the build as it is, for `Link.original`."""
        path = self.links[output].original_path
        path.write_bytes(self.originals.images[output].binary)

    @property
    def _store(self) -> Path:
        return self.writer.folder / CAPTURED

    def _objects(self, output: str) -> list[str]:
        return [p for p in self.finder.drafts[output].named(ModuleObject) if p in self.units]

    def _needs(self, output: str) -> list[str]:
        return self.finder.drafts[output].named(Rebuilt)

    def _link(self, output: str, shipped: bool) -> Link:
        draft = self.finder.drafts[output]
        inputs = mapped(draft.inputs.items(), self._part)
        modules = [part.name for part in parts_of(inputs) if isinstance(part, ModuleObject)]
        for needed in self._needs(output):
            if self.finder.drafts[needed].is_relocatable:
                modules += self.links[needed].modules
        lto = any(self._is_bitcode(draft, self.units[path]) for path in self._objects(output))
        return msgspec.structs.replace(
            self.finder.link(output, self.names[output], lto),
            modules=tuple(dict.fromkeys(modules)),
            needs=tuple(self.names[needed] for needed in self._needs(output)),
            shipped=shipped,
            inputs=inputs,
            store=self._store,
        )

    def _packed(self, link: Link) -> Link:
        """`link`, with each archive that holds no module packed now, and not in every replay."""
        inputs = dict(link.inputs)
        for path, given in link.inputs:
            fixed = all(isinstance(part, Captured) for part in parts_of([(path, given)]))
            if isinstance(given, Archive) and fixed and not given.thin:
                name = self.finder.keep(packed(self.finder.llvm, link, given))
                inputs[path] = self._part(Captured(name))
        return msgspec.structs.replace(link, inputs=tuple(inputs.items()))

    def _is_bitcode(self, draft: Draft, unit: Unit) -> bool:
        emitted = self.emitted[unit]
        fat = "-ffat-lto-objects" in emitted.arguments
        return bool(emitted.lto) and (not fat or draft.value("fat-lto-objects") is not None)

    def _part(self, part: Part) -> Part:
        if isinstance(part, Rebuilt):
            return Rebuilt(self.names[part.name])
        if part.name in self.modules:
            return ModuleObject(self.modules[part.name])
        if part.name in self.finder.contents:
            (self._store / part.name).write_bytes(self.finder.contents[part.name])
            return part
        if part.name not in self._stored:
            self._stored[part.name] = self._copy(Path(part.name))
        return Captured(self._stored[part.name])

    def _copy(self, path: Path) -> str:
        name = files.sha256(path)
        shutil.copyfile(path, self._store / name)
        return name

    def _store_other_objects(self, outputs: Sequence[str]) -> None:
        """Stores the objects that are no modules, such as assembly. Stale ones are compiled."""
        users = {p: o for o in outputs for p in self.finder.drafts[o].named(ModuleObject)}
        others = [path for path in users if path not in self.units]
        self.originals.prepare(others)
        causes = {}
        for path in others:
            try:
                data = self.originals.object_at(path)
            except UnitError as error:
                causes[users[path]] = error.message
                continue
            self._stored[path] = hashlib.sha256(data).hexdigest()
            (self._store / self._stored[path]).write_bytes(data)
        if causes:
            raise Unusable(causes)
