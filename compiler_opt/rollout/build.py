"""Compiles and links whole projects, and says what each function costs in the result."""

from __future__ import annotations

import collections
import functools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from compiler_opt.corpus.format import Project
from compiler_opt.toolchain.compile import Compiled
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.link import Icf, link
from compiler_opt.toolchain.llvm import Llvm

Objective = Literal["linked", "object"]


def function_ids(functions: NDArray[Any], module: int) -> NDArray[np.uint64]:
    """Identities within a project: a shared function has one, a static one has one per module."""
    salt = np.uint64((module + 1) * 0x9E3779B97F4A7C15 % (1 << 64))
    return np.where(functions["local"], functions["key"] ^ salt, functions["key"])


@dataclass(frozen=True, eq=False)
class Build:
    """A project's modules, compiled and linked."""

    project: Project
    compiled: tuple[Compiled, ...]  # in the order of the project's modules
    binary: Elf

    @property
    def object_bytes(self) -> int:
        return sum(module.size for module in self.compiled)

    @property
    def linked_bytes(self) -> int:
        return self.binary.text_bytes()

    def size(self, objective: Objective) -> int:
        return self.linked_bytes if objective == "linked" else self.object_bytes

    def costs(self, objective: Objective) -> dict[int, float]:
        """Bytes by function id: all its copies, or its share of the one that the linker kept."""
        if objective == "linked":
            return {
                f: (size - self._trimmed.get(f, 0)) / self.fold_classes.get(f, 1)
                for f, (size, _) in self._kept.items()
            }
        totals: dict[int, float] = collections.defaultdict(float)
        for index, module in enumerate(self.compiled):
            ids = function_ids(module.function_sizes, index).tolist()
            for function, size in zip(ids, module.function_sizes["bytes"].tolist(), strict=True):
                totals[function] += size
        return dict(totals)

    @functools.cached_property
    def fold_classes(self) -> dict[int, int]:
        """By function id: how many distinct functions the linker put at its address."""
        bodies = collections.defaultdict(set)
        for function, address in self.addresses.items():
            bodies[address].add(self._kept[function][1])
        return {function: len(bodies[address]) for function, address in self.addresses.items()}

    @functools.cached_property
    def addresses(self) -> dict[int, int]:
        """By function id: where the linker put it."""
        # The linker lists each object's static symbols after that object's FILE symbol.
        ends = np.cumsum([Elf(module.object_file).file_symbols() for module in self.compiled])
        symbols = self.binary.functions()
        table = np.array(
            [(name_key(s.name), s.local) for s in symbols], [("key", "<u8"), ("local", "?")]
        )
        modules = np.searchsorted(ends, [s.file for s in symbols])
        ids = table["key"].copy()
        for module in np.unique(modules).tolist():
            ids[modules == module] = function_ids(table[modules == module], module)
        address_of = {}
        for symbol, key, function in zip(symbols, table["key"].tolist(), ids.tolist(), strict=True):
            # It also makes hidden symbols local.
            function = function if function in self._kept else key
            if function in self._kept:
                address_of[function] = symbol.value
        return address_of

    @functools.cached_property
    def _trimmed(self) -> dict[int, int]:
        """By function id: the bytes that the linker took off it, on Arm and RISC-V."""
        if not self.binary.linker_trims_functions:
            return {}
        places = (symbol.value for symbol in self.binary.functions())
        linked = dict(zip(places, self.binary.trimmable_bytes(), strict=True))
        trimmed: dict[int, int] = {}
        for index, module in enumerate(self.compiled):
            ids = function_ids(module.function_sizes, index).tolist()
            for function, size in zip(ids, Elf(module.object_file).trimmable_bytes(), strict=True):
                if function in self.addresses:
                    trimmed.setdefault(function, max(size - linked[self.addresses[function]], 0))
        return trimmed

    @functools.cached_property
    def _kept(self) -> dict[int, tuple[int, tuple[int, int]]]:
        """By function id: the bytes and the place of its first definition."""
        kept: dict[int, tuple[int, tuple[int, int]]] = {}
        for index, module in enumerate(self.compiled):
            sizes = module.function_sizes
            columns = (function_ids(sizes, index), sizes["bytes"], sizes["body"])
            for function, size, body in zip(*(column.tolist() for column in columns), strict=True):
                kept.setdefault(function, (size, (index, body)))
        return kept


def link_project(llvm: Llvm, project: Project, compiled: Sequence[Compiled], icf: Icf) -> Build:
    with tempfile.TemporaryDirectory(prefix="compiler-opt-") as scratch:
        paths = [Path(scratch, f"{index}.o") for index in range(len(compiled))]
        for path, module in zip(paths, compiled, strict=True):
            path.write_bytes(module.object_file)
        return Build(project, tuple(compiled), link(llvm, paths, icf, f"project {project.name}"))
