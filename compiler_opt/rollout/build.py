"""A project's modules, compiled and linked."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from compiler_opt.corpus.format import Project
from compiler_opt.rollout.size_map import LinkInput, SizeMap
from compiler_opt.toolchain.compile import Compiled
from compiler_opt.toolchain.decisions import Decisions
from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.link import Link, Linked


@dataclass(frozen=True, eq=False)
class Build:
    project: Project
    compiled: tuple[Compiled, ...]  # in the order of the project's modules
    linked: Mapping[Link, Linked]

    @property
    def logs(self) -> list[Decisions]:
        """The decisions made in each module. There are none from plain clang."""
        return [module.decisions for module in self.compiled if module.decisions is not None]

    @property
    def object_bytes(self) -> int:
        return sum(module.size for module in self.compiled)

    @functools.cached_property
    def linked_bytes(self) -> int:
        return sum(binary.text_bytes() for _, binary in self._binaries())

    @functools.cached_property
    def sizes(self) -> SizeMap:
        sizes = SizeMap()
        position = {module.name: index for index, module in enumerate(self.project.modules)}
        for link, binary in self._binaries():
            taken = ((self.compiled[position[name]], position[name]) for name in link.modules)
            sizes.add(
                binary, [LinkInput(Elf(m.object_file), m.function_sizes, i) for m, i in taken]
            )
        return sizes

    def _binaries(self) -> Iterator[tuple[Link, Elf]]:
        return ((link, Elf(linked.binary)) for link, linked in self.linked.items())


def logs_of(builds: Sequence[Build]) -> list[Decisions]:
    return [log for build in builds for log in build.logs]


def decisions_of(
    builds: Sequence[Build], features: Sequence[str]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """For every decision in `builds`: these features, and whether it was to inline."""
    logs = logs_of(builds)
    values = np.concatenate([log.select(features) for log in logs])
    return values, np.concatenate([log.sites["inline"] for log in logs])
