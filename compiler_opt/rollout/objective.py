"""The bytes that a run tries to save: of the linked binaries, or of the object files.

A function costs its code, its unwind entry, its exception table and its jump tables. When linked:

- An inline function or template that many objects define counts once. Inlining it away in every
  module shrinks every object, and can grow the binary.
- Functions that the linker folds share one cost. The classes are read from a real link.
- A function that the link discards costs nothing. One that a shared library exports also costs its
  dynamic symbol, PLT slot and relocations.
- In WebAssembly it costs its body, and its entries in the function and export sections. Types,
  table elements, imports and data count in the total, but for no function.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from compiler_opt.rollout.size_map import function_ids

if TYPE_CHECKING:
    from compiler_opt.rollout.build import Build

ObjectiveName = Literal["linked", "object"]
Value = TypeVar("Value")


class Objective(Protocol):
    name: ObjectiveName
    shares_functions: bool  # whether copies of a function, and functions that fold, count once

    def pick(self, linked: Value, object_: Value) -> Value:
        """Of a figure in linked bytes and the same in object bytes, the one that counts."""

    def costs(self, build: Build) -> Mapping[int, float]:
        """The bytes that each function adds to `size`, by function id."""

    def size(self, build: Build) -> int:
        return self.pick(build.linked_bytes, build.object_bytes)


class _LinkedBytes(Objective):
    name: ObjectiveName = "linked"
    shares_functions = True

    def pick(self, linked: Value, object_: Value) -> Value:
        return linked

    def costs(self, build: Build) -> Mapping[int, float]:
        return build.sizes.costs


class _ObjectBytes(Objective):
    name: ObjectiveName = "object"
    shares_functions = False

    def pick(self, linked: Value, object_: Value) -> Value:
        return object_

    def costs(self, build: Build) -> Mapping[int, float]:
        totals: dict[int, float] = collections.defaultdict(float)
        for index, module in enumerate(build.compiled):
            ids = function_ids(module.function_sizes, index).tolist()
            for function, size in zip(ids, module.function_sizes["bytes"].tolist(), strict=True):
                totals[function] += size
        return dict(totals)


LINKED, OBJECT = _LinkedBytes(), _ObjectBytes()
OBJECTIVES: Mapping[str, Objective] = {objective.name: objective for objective in (LINKED, OBJECT)}
