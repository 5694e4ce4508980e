"""The bytes that a run tries to save: of the linked binaries, or of the object files.

A function costs its code, its unwind entry, its exception table and its jump tables. When linked:

- An inline function or template that many objects define counts once. Inlining it away in every
  module shrinks every object, and can grow the binary.
- Code that LLVM outlines is paid for by the functions that call it.
- Functions that the linker folds share one cost. The classes are read from a real link.
- A function that the link discards costs nothing. One that a shared library exports also costs its
  dynamic symbol, PLT slot and relocations.
- In WebAssembly it costs its body, and its entries in the function and export sections. Types,
  table elements, imports and data count in the total, but for no function.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

from compiler_opt.rollout.size_map import function_ids

if TYPE_CHECKING:
    from compiler_opt.rollout.build import Build

ObjectiveName = Literal["linked", "object"]
Value = TypeVar("Value")


@dataclass(frozen=True)
class Objective:
    name: ObjectiveName
    shares_functions: bool  # whether copies of a function, and functions that fold, count once

    def pick(self, linked: Value, object_: Value) -> Value:
        """Of a figure in linked bytes and the same in object bytes, gives the one that counts."""
        return linked if self.name == "linked" else object_

    def size(self, build: Build) -> int:
        return self.pick(build.linked_bytes, build.object_bytes)

    def costs(self, build: Build) -> Mapping[int, float]:
        """The bytes that each function adds to `size`, by function id."""
        if self.shares_functions:
            return build.costs
        totals: dict[int, float] = collections.defaultdict(float)
        for index, module in enumerate(build.compiled):
            ids = function_ids(module.function_sizes, index).tolist()
            for function, size in zip(ids, module.function_sizes["bytes"].tolist(), strict=True):
                totals[function] += size
        return dict(totals)


LINKED = Objective("linked", shares_functions=True)
OBJECT = Objective("object", shares_functions=False)
OBJECTIVES: Mapping[str, Objective] = {objective.name: objective for objective in (LINKED, OBJECT)}
