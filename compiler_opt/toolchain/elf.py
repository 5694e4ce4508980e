"""Sizes from ELF files: of the whole, and of each function with its tables.

Training reads thousands of symbols per compile, which NumPy does a hundred times faster than a
general ELF library, and no LLVM tool gives the size of a function's unwind entry.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.sizes import data, dynamic, tables, unwind
from compiler_opt.toolchain.sizes.interface import FUNCTION_SIZE, Symbol
from compiler_opt.toolchain.sizes.tables import Place

# The section of a function's jump or lookup tables. LLVM puts how hot it is before the name.
_JUMP_TABLES = re.compile(
    rb"\.l?rodata\.(?:(?:hot|unlikely|startup|exit|split|unknown)\.)?"
    rb"(?:\.Lswitch\.table\.(.*?)(?:\.\d+|\.rel)*|(.*))\Z"
)


class Elf:
    """The sizes in an object file or a linked binary."""

    def __init__(self, contents: bytes) -> None:
        self._tables = tables.Tables(contents)

    def text_bytes(self) -> int:
        """Code, read-only data and unwind tables: the `text` column of llvm-size."""
        return self._allocated_bytes(self._is_text())

    def shipped_bytes(self) -> int:
        """The `text` and `data` columns of llvm-size together: what a flash image holds."""
        stored = self._tables.sections["type"] != tables.NOBITS
        return self._allocated_bytes(self._is_text() | stored)

    def functions(self) -> list[Symbol]:
        """The functions that the file defines."""
        symbols = self._tables.symbols
        wanted = (symbols.kinds == tables.FUNC) & (symbols.sections != 0)
        is_file, local = symbols.kinds == tables.FILE, symbols.bindings == tables.LOCAL
        files = np.cumsum(is_file)
        sources = np.array([b"", *symbols.names(is_file)], object)[files * local]
        rows = symbols.rows
        columns = (local, files, symbols.sections, rows["value"], rows["size"], sources)
        return list(map(Symbol, symbols.names(wanted), *(c[wanted].tolist() for c in columns)))

    def undefined(self) -> frozenset[bytes]:
        """The symbols that something else must define, without their versions. Not weak ones."""
        return frozenset(
            name.partition(b"@")[0]
            for table in (self._tables.symbols, self._tables.dynamic_symbols)
            for name in table.names((table.sections == 0) & (table.bindings == tables.GLOBAL))
        )

    def function_sizes(self) -> NDArray[Any]:
        """A FUNCTION_SIZE for each of `functions()` in an object file."""
        functions = self.functions()
        places = self._places(functions)
        extra = unwind.unwind_bytes(self._tables)
        place_of = {symbol.name: place for symbol, place in zip(functions, places, strict=True)}
        for index, name in enumerate(self._tables.section_names):
            if (found := _JUMP_TABLES.match(name)) and (owner := found[1] or found[2]) in place_of:
                extra[place_of[owner]] += self._tables.size(index)
        bodies = {place: body for body, place in enumerate(dict.fromkeys(places))}
        rows = [
            (name_key(symbol.name), symbol.local, bodies[place], symbol.size + extra.get(place, 0))
            for symbol, place in zip(functions, places, strict=True)
        ]
        return np.array(rows, FUNCTION_SIZE)

    def frames(self) -> dict[bytes, int]:
        """By name: the bytes of each function's stack frame, from -fstack-size-section.

        LLVM records none for a function with a variable-length array or `alloca`. Of functions
        that share a name, the largest frame is given.
        """
        file = self._tables
        sections = file.named(b".stack_sizes")
        targets = {} if file.linked else file.references(sections)
        sizes = {}
        for index in sections:  # each entry is a function's address and a variable-length size
            entries, at = file.contents(index), 0
            while at < len(entries):
                address = entries[at : at + file.word]
                section, offset = targets.get((index, at)) or (
                    0,
                    int.from_bytes(address, "little" if file.order == "<" else "big"),
                )
                sizes[section, file.code_offset(offset)], at = tables.leb128(
                    entries, at + file.word
                )
        functions = self.functions() if sizes else []
        frames: Counter[bytes] = Counter()
        for symbol, place in zip(functions, self._places(functions), strict=True):
            if place in sizes:
                frames[symbol.name] = max(frames[symbol.name], sizes[place])
        return dict(frames)

    def dynamic_bytes(self) -> dict[bytes, int]:
        """By name: what each function that a binary exports costs beyond its body.

        That is its dynamic symbol with its name, hash and version entries, its PLT and GOT slots,
        and the dynamic relocations that name it. A static binary has none.
        """
        return dynamic.dynamic_bytes(self._tables)

    def data_bytes(self) -> dict[bytes, int]:
        """By name: what each variable, and each import, costs in a binary."""
        return data.data_bytes(self._tables)

    def users(self, names: Collection[bytes]) -> dict[bytes, set[int]]:
        """For each of these symbols: which of an object's `functions()` refer to it."""
        return data.users(self._tables, self.functions(), names)

    @property
    def index_entry_bytes(self) -> int:
        """.eh_frame_hdr has two addresses for each function, unless few have unwind entries."""
        size = sum(map(self._tables.size, self._tables.named(b".eh_frame_hdr")))
        bodies = len({symbol.value for symbol in self.functions()}) if size else 0
        return 8 if size > 4 * bodies else 0

    @property
    def linker_trims_functions(self) -> bool:
        """Whether the linker shortens this processor's instructions, or merges unwind entries."""
        return self._tables.machine in (tables.ARM, tables.RISCV, tables.LOONGARCH)

    def trimmable_bytes(self) -> list[int]:
        """For each of `functions()`, in an object or a binary: its code and Arm index entry."""
        functions, indexed = self.functions(), unwind.arm_indexed(self._tables)
        return [
            symbol.size + unwind.ARM_ENTRY_BYTES * (place in indexed)
            for symbol, place in zip(functions, self._places(functions), strict=True)
        ]

    def _places(self, functions: list[Symbol]) -> list[Place]:
        """Where each function's code begins: (section, offset), or (0, address) in a binary."""
        file = self._tables
        places = [(0 if file.linked else s.section, file.code_offset(s.value)) for s in functions]
        if file.machine != tables.PPC64 or file.linked:
            return places
        # In the first 64-bit PowerPC ABI a symbol names a descriptor, which points to the code.
        code = file.references(file.named(b".opd"))
        return [code.get(place, place) for place in places]

    def _is_text(self) -> NDArray[np.bool_]:
        flags = self._tables.sections["flags"]
        return (flags & tables.EXECUTE != 0) | (flags & tables.WRITE == 0)

    def _allocated_bytes(self, wanted: NDArray[np.bool_]) -> int:
        sections = self._tables.sections
        return int(sections["size"][wanted & (sections["flags"] & tables.ALLOC != 0)].sum())
