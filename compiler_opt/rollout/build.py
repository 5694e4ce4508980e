"""A project's modules, compiled and linked."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from compiler_opt.corpus.format import Project
from compiler_opt.rollout.size_map import (
    WHOLE_PROGRAM,
    LinkInput,
    SizeMap,
    function_ids,
    with_outlined_code,
)
from compiler_opt.toolchain.compile import PLAIN, Advisor, Compiled
from compiler_opt.toolchain.decisions import Decisions
from compiler_opt.toolchain.image.reader import Image
from compiler_opt.toolchain.link.recipe import Link, Script, parts_of
from compiler_opt.toolchain.link.replay import Linked
from compiler_opt.toolchain.readers import read_sizes
from compiler_opt.toolchain.sizes.interface import Sizes


@dataclass(frozen=True, eq=False)
class Build:
    project: Project
    compiled: tuple[Compiled, ...]  # in the order of the project's modules
    linked: Mapping[Link, Linked]
    link_advisor: Advisor = PLAIN  # who decided on inlining in the LTO links
    link_logs: Mapping[Link, Sequence[Decisions]] = field(default_factory=dict)
    link_error: str | None = None  # why it does not link, or compile; it then has no sizes

    @property
    def has_lto(self) -> bool:
        return any(link.lto for link in self.project.links)

    @property
    def objects(self) -> dict[str, bytes]:
        """Each module's object file, by its name."""
        pairs = zip(self.project.modules, self.compiled, strict=True)
        return {module.name: compiled.object_file for module, compiled in pairs}

    @property
    def logs(self) -> list[Decisions]:
        """The decisions made in each module, then in the links. Plain clang logs none."""
        in_modules = [module.decisions for module in self.compiled if module.decisions is not None]
        return in_modules + [log for logs in self.link_logs.values() for log in logs]

    def scope(self, module: int) -> int:
        """The second argument of `function_ids` for a module's, or a log's, functions."""
        return WHOLE_PROGRAM if self.has_lto else module

    @property
    def object_bytes(self) -> int:
        return sum(module.size for module in self.compiled)

    @functools.cached_property
    def artefact_bytes(self) -> Mapping[Link, int]:
        """Shipped bytes. An estimate counts no writable data, as it keeps what is unused."""
        return {
            link: binary.text_bytes() if link.estimate else binary.shipped_bytes()
            for link, binary in self.binaries()
        }

    @property
    def linked_bytes(self) -> int:
        return sum(self.artefact_bytes.values())

    @functools.cached_property
    def sizes(self) -> SizeMap:
        sizes = SizeMap()
        for link, binary in self.binaries():
            sizes.add(binary, self.machine_code(link))
        return sizes

    @functools.cached_property
    def costs(self) -> Mapping[int, float]:
        """By id: the shipped bytes that each function of the source is the cause of."""
        return with_outlined_code(self.sizes.costs, self.shipped_code())

    @functools.cached_property
    def data_bytes(self) -> Mapping[bytes, int]:
        """By name: what variables and imports cost. Empty for the estimate, which keeps all."""
        total: collections.Counter[bytes] = collections.Counter()
        for _, binary in self.binaries() if self.project.links else ():
            total.update(binary.data_bytes())
        return total

    @functools.cached_property
    def frames(self) -> Mapping[bytes, int]:
        """For each name in the binaries, the largest stack frame of a function of that name."""
        kept = {symbol.name for _, binary in self.binaries() for symbol in binary.functions()}
        found = [pair for module in self.compiled for pair in module.frames()]
        for made in (made for linked in self.linked.values() for made in linked.lto_objects):
            found += read_sizes(made).frames().items()
        by_size = sorted(found, key=lambda pair: pair[1])
        return {name.partition(b".")[0]: size for name, size in by_size if name in kept}

    @functools.cached_property
    def images(self) -> Mapping[Link, Image]:
        """The shipped ELF binaries that the user's own links make."""
        images = {
            link: Image(done.binary, scripts_of(link))
            for link, done in self.linked.items()
            if link.shipped and not (link.estimate or link.is_wasm)
        }
        return {link: image for link, image in images.items() if image.layout.file.linked}

    @functools.cached_property
    def originals(self) -> Mapping[Link, Image]:
        """For those of `images` where clang or lld stands in: what the build itself makes."""
        found = ((link, link.original) for link in self.images)
        return {link: Image(binary, scripts_of(link)) for link, binary in found if binary}

    def users(self, names: Collection[bytes]) -> Mapping[bytes, set[int]]:
        """For each of these symbols: the ids of the shipped functions that refer to it."""
        found: dict[bytes, set[int]] = collections.defaultdict(set)
        for given in self.shipped_code() if names else ():
            ids = function_ids(given.function_sizes, given.module).tolist()
            for name, indexes in given.code.users(names).items():
                found[name] |= {ids[i] for i in indexes if ids[i] in self.sizes.costs}
        return found

    def binaries(self) -> Iterator[tuple[Link, Sizes]]:
        """The shipped artefacts, which are those that count in the size."""
        return (
            (link, read_sizes(done.binary)) for link, done in self.linked.items() if link.shipped
        )

    def shipped_code(self) -> list[LinkInput]:
        """The `machine_code` of the shipped artefacts, each object once."""
        found = (given for link in self.linked if link.shipped for given in self.machine_code(link))
        return list({id(given.function_sizes): given for given in found}.values())

    def machine_code(self, link: Link) -> list[LinkInput]:
        """The objects that `link` was given, with those that LTO made in place of bitcode."""
        position = {module.name: index for index, module in enumerate(self.project.modules)}
        inputs = [
            LinkInput(
                read_sizes(self.compiled[i].object_file),
                self.compiled[i].function_sizes,
                self.scope(i),
            )
            for i in map(position.__getitem__, link.modules)
            if not (link.lto and self.project.modules[i].pre_link) and self.compiled[i].size
        ]
        made = map(read_sizes, self.linked[link].lto_objects)
        return inputs + [LinkInput(code, code.function_sizes(), WHOLE_PROGRAM) for code in made]


@functools.cache
def scripts_of(link: Link) -> str:
    """The text of all the linker scripts that `link` reads."""
    names = (part.name for part in parts_of(link.inputs) if isinstance(part, Script))
    return "\n".join(os.fsdecode(Path(link.store or "", name).read_bytes()) for name in names)


def logs_of(builds: Sequence[Build]) -> list[Decisions]:
    return [log for build in builds for log in build.logs]


def decisions_of(
    builds: Sequence[Build], features: Sequence[str]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """For every decision in `builds`: these features, and whether it was to inline."""
    logs = logs_of(builds)
    values = np.concatenate([log.select(features) for log in logs])
    return values, np.concatenate([log.sites["inline"] for log in logs])
