"""The bytes that each export and import of a binary has in the dynamic linker's tables."""

from __future__ import annotations

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from compiler_opt.toolchain.sizes.tables import ALLOC, FUNC, NOBITS, REL, RELA, X86, X86_64, Tables

_HASH, _GNU_HASH, _VERSIONS = 5, 0x6FFFFFF6, 0x6FFFFFFF
_HASH_HEADER, _GNU_HASH_HEADER, _VERSION_ENTRY = 8, 16, 2
_X86_PLT_HEADER, _OTHER_PLT_HEADER = 16, 32


def dynamic_bytes(tables: Tables) -> dict[bytes, int]:
    """By name, for each function that the binary defines in .dynsym: its bytes in the tables.

    Hash tables grow in steps, so each symbol is given the average.
    """
    symbols = tables.dynamic_symbols
    defined = symbols.sections != 0
    wanted = defined & (symbols.kinds == FUNC)
    if not wanted.any():
        return {}
    hashes = sum((tables.size(i) - _HASH_HEADER) / len(defined) for i in tables.of_type(_HASH))
    for index in tables.of_type(_GNU_HASH):
        hashes += (tables.size(index) - _GNU_HASH_HEADER) / int(defined.sum())
    each = symbols.rows.itemsize + round(hashes) + _VERSION_ENTRY * len(tables.of_type(_VERSIONS))
    sizes: Counter[bytes] = Counter()  # a name stands once for each of its versions
    for name, bound in zip(symbols.names(wanted), _binding(tables)[wanted].tolist(), strict=True):
        sizes[name] += each + len(name) + 1 + bound
    return dict(sizes)


def import_bytes(tables: Tables) -> dict[bytes, int]:
    """By name, for each symbol that another binary defines: its bytes in the tables."""
    symbols = tables.dynamic_symbols
    wanted = symbols.sections == 0
    if not wanted.any():
        return {}
    bound = zip(symbols.names(wanted), _binding(tables)[wanted].tolist(), strict=True)
    return {name: symbols.rows.itemsize + len(name) + 1 + size for name, size in bound if name}


def _binding(tables: Tables) -> NDArray[np.int64]:
    """For each dynamic symbol: the relocations that name it, and its GOT and PLT slots."""
    sections = tables.sections
    rows = tables.relocations(
        [i for i in tables.of_type(REL, RELA) if sections["flags"][i] & ALLOC]
    )
    sizes = sections["entry"][rows["table"]].astype(np.int64)
    for index in tables.named(b".got"):
        start = int(sections["address"][index])
        sizes += tables.word * ((rows["at"] >= start) & (rows["at"] < start + tables.size(index)))
    calls = np.isin(rows["table"], tables.named(b".rela.plt", b".rel.plt"))
    if calls.any():
        sizes[calls] += _plt_slot(tables, int(calls.sum()))
    return np.bincount(rows["symbol"], sizes, len(tables.dynamic_symbols.rows)).astype(np.int64)


def _plt_slot(tables: Tables, slots: int) -> int:
    """The size of a PLT slot, which depends on the linker and its flags."""
    total = sum(
        tables.size(index)
        for index, name in enumerate(tables.section_names)
        if name in (b".plt", b".plt.sec") and tables.sections["type"][index] != NOBITS
    )
    header = _X86_PLT_HEADER if tables.machine in (X86, X86_64) else _OTHER_PLT_HEADER
    # Rounded up to whole instructions, since some linkers' headers are shorter.
    return max(-((header - total) // (4 * slots)) * 4, 0)
