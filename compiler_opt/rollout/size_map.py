"""What each function costs in the binaries that a build ships."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.sizes.interface import Sizes, Symbol

WHOLE_PROGRAM = -1  # in place of a module's index, where LTO has mixed the modules' functions
OUTLINED = b"OUTLINED_FUNCTION_"  # begins the name of code that LLVM took out of several functions


def function_ids(functions: NDArray[Any], module: int) -> NDArray[np.uint64]:
    """Identities within a project: a shared function has one, a static one has one per module.

    For WHOLE_PROGRAM, static functions go by their names alone.
    """
    salt = np.uint64((module + 1) * 0x9E3779B97F4A7C15 % (1 << 64))
    return np.where(functions["local"], functions["key"] ^ salt, functions["key"])


@dataclass(frozen=True)
class LinkInput:
    """An object file of machine code that a link may have taken."""

    code: Sizes
    function_sizes: NDArray[Any]  # of FUNCTION_SIZE, in the order of `code.functions()`
    module: int  # for `function_ids`


@dataclass(frozen=True)
class _Definition:
    function: int
    bytes: int
    body: tuple[int, int]  # equal for aliases
    trimmable: int  # the part of `bytes` that the linker may shorten


@dataclass
class SizeMap:
    """By function id. A function that every link discarded is in none of the tables."""

    costs: dict[int, float] = field(default_factory=dict)  # summed over the binaries
    # In the first binary that holds the function:
    addresses: dict[int, tuple[int, int]] = field(default_factory=dict)  # (binary, address)
    fold_counts: dict[int, int] = field(default_factory=dict)  # distinct functions at that address
    binaries: int = 0

    def add(self, binary: Sizes, inputs: Sequence[LinkInput]) -> None:
        """Credits the functions that `binary` kept. Those that it folded share one body's bytes."""
        symbols = binary.functions()
        kept = dict(_match(symbols, inputs, binary.linker_trims_functions))
        bodies = collections.defaultdict(set)
        for index, definition in kept.items():
            bodies[symbols[index].value].add(definition.body)
        trimmed = binary.trimmable_bytes() if binary.linker_trims_functions else None
        dynamic, indexed = binary.dynamic_bytes(), binary.index_entry_bytes
        for index, definition in kept.items():
            symbol, function = symbols[index], definition.function
            size = definition.bytes - (
                max(definition.trimmable - trimmed[index], 0) if trimmed else 0
            )
            sharers = len(bodies[symbol.value])
            cost = (size + indexed) / sharers + (0 if symbol.local else dynamic.get(symbol.name, 0))
            self.costs[function] = self.costs.get(function, 0) + cost
            self.addresses.setdefault(function, (self.binaries, symbol.value))
            self.fold_counts.setdefault(function, sharers)
        self.binaries += 1


def with_outlined_code(costs: Mapping[int, float], inputs: Iterable[LinkInput]) -> dict[int, float]:
    """`costs`, with the bytes of each outlined function split among its callers.

    Otherwise a second copy of some code would look free, since the outliner takes it out again.
    """
    shared = dict(costs)
    for given in inputs:
        symbols = given.code.functions()
        outlined = {s.name: s.size for s in symbols if s.name.startswith(OUTLINED)}
        ids = function_ids(given.function_sizes, given.module).tolist()
        for function in (f for f, s in zip(ids, symbols, strict=True) if s.name in outlined):
            shared.pop(function, None)
        for name, users in given.code.users(outlined).items() if outlined else ():
            payers = [ids[i] for i in sorted(users) if ids[i] in shared]
            for payer in payers:
                shared[payer] += outlined[name] / len(payers)
    return shared


def _match(
    symbols: Sequence[Symbol], inputs: Sequence[LinkInput], trims: bool
) -> Iterable[tuple[int, _Definition]]:
    """For each of a binary's symbols that came from `inputs`: its index, and its definition."""
    shared: dict[int, _Definition] = {}  # by name; the linker keeps the first
    static = collections.defaultdict(list)  # by name, with the source file of each
    for position, given in enumerate(inputs):
        sizes, own = given.function_sizes, given.code.functions()
        columns = (function_ids(sizes, given.module), sizes["key"], sizes["bytes"], sizes["body"])
        trimmable = given.code.trimmable_bytes() if trims else [0] * len(own)
        rows = zip(own, trimmable, *(column.tolist() for column in columns), strict=True)
        for symbol, code, function, key, size, body in rows:
            if symbol.local:
                definition = _Definition(function, size, (position, body), code)
                static[symbol.name].append((symbol.source, definition))
            elif key not in shared:
                shared[key] = _Definition(function, size, (position, body), code)
    for index, symbol in enumerate(symbols):
        namesakes = static.get(symbol.name, []) if symbol.local else []
        match = next((entry for entry in namesakes if entry[0] == symbol.source), None)
        if match:
            namesakes.remove(match)
            yield index, match[1]
        elif found := shared.pop(name_key(symbol.name), None):  # hidden symbols become local
            yield index, found
