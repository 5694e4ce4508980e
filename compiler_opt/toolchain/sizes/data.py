"""The data and the imports that a binary holds, and the functions that keep them there.

Inlining changes both. Once a base class's constructor is inlined, nothing may refer to its vtable
any more, and the linker discards that with all its relocations.
"""

from __future__ import annotations

import bisect
import collections
from collections.abc import Collection, Sequence

import numpy as np

from compiler_opt.toolchain.sizes import dynamic
from compiler_opt.toolchain.sizes.interface import Symbol
from compiler_opt.toolchain.sizes.tables import ALLOC, NOBITS, OBJECT, REL, RELA, Tables


def data_bytes(tables: Tables) -> dict[bytes, int]:
    """By name: a binary's variables with their dynamic relocations, and what it imports."""
    symbols, sections = tables.symbols, tables.sections
    stored = np.flatnonzero(sections["type"] != NOBITS)[1:]
    wanted = (symbols.kinds == OBJECT) & np.isin(symbols.sections, stored)
    start, size = symbols.rows["value"][wanted], symbols.rows["size"][wanted]
    loaded = [index for index in tables.of_type(REL, RELA) if sections["flags"][index] & ALLOC]
    places = np.sort(tables.relocations(loaded)["at"])
    inside = np.searchsorted(places, start + size) - np.searchsorted(places, start)
    total = size.astype(np.int64) + inside * int(sections["entry"][loaded].max(initial=0))
    variables = dict(zip(symbols.names(wanted), total.tolist(), strict=True))
    return variables | dynamic.import_bytes(tables)


def users(
    tables: Tables, functions: Sequence[Symbol], names: Collection[bytes]
) -> dict[bytes, set[int]]:
    """For those of `names` that an object's `functions` refer to: the indexes of the functions."""
    every = tables.symbols.names(np.ones(len(tables.symbols.rows), np.bool_))
    wanted = [index for index, name in enumerate(every) if name in names]
    if not wanted:
        return {}
    rows = tables.relocations(tables.of_type(REL, RELA))
    rows = rows[np.isin(rows["symbol"], wanted)]
    starts = sorted((f.section, tables.code_offset(f.value), i) for i, f in enumerate(functions))
    found = collections.defaultdict(set)
    targets = tables.sections["info"][rows["table"]].tolist()
    for section, at, symbol in zip(targets, rows["at"].tolist(), rows["symbol"], strict=True):
        before = bisect.bisect_right(starts, (section, at, len(functions)))
        for home, start, index in starts[max(before - 2, 0) : before]:  # a body may have two names
            if home == section and at < start + functions[index].size:
                found[every[symbol]].add(index)
    return dict(found)
