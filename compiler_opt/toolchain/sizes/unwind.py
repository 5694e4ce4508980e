"""The bytes that each function of an object file has in unwind and exception tables."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator

import numpy as np

from compiler_opt.toolchain.sizes.tables import ARM, Place, Tables

ARM_ENTRY_BYTES = 8
_ARM_EXIDX = 0x70000001

# Where a function begins, the size of its unwind entry, and where its exception table begins.
_Entry = tuple[Place, int, Place | None]


def unwind_bytes(tables: Tables) -> Counter[Place]:
    """By where a function's code begins: its unwind entry and its exception table."""
    sizes: Counter[Place] = Counter()
    owners = {}
    exception_tables = set(tables.named(b".gcc_except_table", b".ARM.extab"))
    for (section, offset), size, table in (*_dwarf_entries(tables), *_arm_entries(tables)):
        function = (section, tables.code_offset(offset))
        sizes[function] += size
        if table is not None and table[0] in exception_tables:
            owners[table] = function
    # An exception table reaches to the next one, or to the end of its section.
    ends: dict[int, int] = {}
    for section, offset in sorted(owners, reverse=True):
        sizes[owners[section, offset]] += ends.get(section, tables.size(section)) - offset
        ends[section] = offset
    return sizes


def arm_indexed(tables: Tables) -> set[Place]:
    """Where the functions that have an entry in Arm's index begin; (0, address) in a binary."""
    if not tables.linked:
        return {(at[0], tables.code_offset(at[1])) for at, _, _ in _arm_entries(tables)}
    found = set()
    for index in _arm_indexes(tables):
        offsets = np.frombuffer(tables.contents(index), tables.order + "i4")[::2] << 1 >> 1
        entries = int(tables.sections["address"][index]) + ARM_ENTRY_BYTES * np.arange(len(offsets))
        found |= {(0, address) for address in ((entries + offsets) & ~1).tolist()}
    return found


def _dwarf_entries(tables: Tables) -> Iterator[_Entry]:
    sections = [i for i, name in enumerate(tables.section_names) if name == b".eh_frame"]
    targets = tables.references(sections)
    for index in sections:
        frames, start = tables.contents(index), 0
        while start + 8 <= len(frames):
            length, parent = struct.unpack_from(tables.order + "II", frames, start)
            function = targets.get((index, start + 8)) if parent else None
            if function is not None:
                # After the code's address and length (4 or 8 bytes each) and one more byte.
                places = ((index, start + at) for at in (17, 25) if at < length + 4)
                yield function, length + 4, next(filter(None, map(targets.get, places)), None)
            start += length + 4


def _arm_entries(tables: Tables) -> Iterator[_Entry]:
    targets = tables.references(_arm_indexes(tables))
    for (index, at), function in targets.items():
        if at % ARM_ENTRY_BYTES == 0:
            yield function, ARM_ENTRY_BYTES, targets.get((index, at + 4))


def _arm_indexes(tables: Tables) -> list[int]:
    return tables.of_type(_ARM_EXIDX) if tables.machine == ARM else []
