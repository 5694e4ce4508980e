"""Sizes from ELF files: of the whole, and of each function with its tables.

Training reads thousands of symbols per compile, which NumPy does a hundred times faster than a
general ELF library, and no LLVM tool gives the size of a function's unwind entry.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.toolchain.decisions import name_key

_SYMTAB, _RELA, _REL, _SYMTAB_SHNDX = 2, 4, 9, 18
_WRITE, _ALLOC, _EXECUTE = 1, 2, 4
_FUNC, _FILE = 2, 4
_EXTENDED_INDEX = 0xFFFF
_ARM, _RISCV, _LOONGARCH = 40, 243, 258
_ARM_INDEX = b".ARM.exidx.text."
_PER_FUNCTION_PREFIXES = (_ARM_INDEX, b".ARM.extab.text.", b".rodata.")

FUNCTION_SIZE = np.dtype(
    [
        ("key", "<u8"),  # of the name
        ("local", "?"),
        ("body", "<u4"),  # equal for aliases of one function
        ("bytes", "<u4"),  # code, unwind entry, exception table and jump tables
    ]
)


@dataclass(frozen=True)
class Symbol:
    name: bytes
    local: bool
    file: int  # how many FILE symbols stand before it
    section: int
    value: int
    size: int


class Elf:
    """The tables of an object file or a linked binary."""

    def __init__(self, data: bytes) -> None:
        if data[:4] != b"\x7fELF":
            raise ValueError("not an ELF file")
        self._data = data
        self._wide = data[4] == 2
        self._order = "<" if data[5] == 1 else ">"
        word = "u8" if self._wide else "u4"
        header = "40xQ12xHH" if self._wide else "32xI12xHH"
        offset, count, names = struct.unpack_from(self._order + header, data)
        layout = self._layout(
            f"name:u4 type:u4 flags:{word} address:{word} offset:{word} size:{word} "
            f"link:u4 info:u4 align:{word} entry:{word}"
        )
        first = np.frombuffer(data, layout, 1, offset)[0]
        self._sections = np.frombuffer(data, layout, count or int(first["size"]), offset)
        self._section_names = self._contents(first["link"] if names == _EXTENDED_INDEX else names)

    def text_bytes(self) -> int:
        """Code, read-only data and unwind tables: the `text` column of llvm-size."""
        flags = self._sections["flags"]
        text = (flags & _ALLOC != 0) & ((flags & _EXECUTE != 0) | (flags & _WRITE == 0))
        return int(self._sections["size"][text].sum())

    def file_symbols(self) -> int:
        return int((self._symbols()[0]["info"] & 15 == _FILE).sum())

    def functions(self) -> list[Symbol]:
        """The functions that the file defines."""
        table, sections, names = self._symbols()
        kinds = table["info"] & 15
        wanted = (kinds == _FUNC) & (sections != 0)
        columns = (
            table["name"],
            table["info"] >> 4 == 0,
            np.cumsum(kinds == _FILE),
            sections,
            table["value"],
            table["size"],
        )
        return [
            Symbol(_text_at(names, name), *rest)
            for name, *rest in zip(*(column[wanted].tolist() for column in columns), strict=True)
        ]

    def function_sizes(self) -> NDArray[Any]:
        """A FUNCTION_SIZE for each of `functions()` in an object file."""
        names = [_text_at(self._section_names, at) for at in self._sections["name"].tolist()]
        tables: dict[bytes, int] = defaultdict(int)
        for name, size in zip(names, self._sections["size"].tolist(), strict=True):
            for prefix in _PER_FUNCTION_PREFIXES:
                if name.startswith(prefix):
                    tables[name[len(prefix) :]] += size
        unwind = self._unwind_bytes(names)
        bodies: dict[tuple[int, int], int] = {}
        rows = []
        for symbol in self.functions():
            place = (symbol.section, symbol.value)
            size = symbol.size + unwind.get(place, 0) + tables.get(symbol.name, 0)
            body = bodies.setdefault(place, len(bodies))
            rows.append((name_key(symbol.name), symbol.local, body, size))
        return np.array(rows, FUNCTION_SIZE)

    @property
    def linker_trims_functions(self) -> bool:
        """Whether the linker shortens this processor's instructions, or merges unwind entries."""
        return struct.unpack_from(self._order + "H", self._data, 18)[0] in (
            _ARM,
            _RISCV,
            _LOONGARCH,
        )

    def trimmable_bytes(self) -> list[int]:
        """For each of `functions()`, in an object or a binary: its code and Arm index entry."""
        names = [_text_at(self._section_names, at) for at in self._sections["name"].tolist()]
        sections, indexed = set(names), set()
        if b".ARM.exidx" in sections and self._sections["address"].any():
            index = names.index(b".ARM.exidx")
            offsets = np.frombuffer(self._contents(index), self._order + "i4")[::2] << 1 >> 1
            places = int(self._sections["address"][index]) + 8 * np.arange(len(offsets))
            indexed = set(((places + offsets) & ~1).tolist())
        return [
            s.size + 8 * (s.value & ~1 in indexed or _ARM_INDEX + s.name in sections)
            for s in self.functions()
        ]

    def _unwind_bytes(self, names: list[bytes]) -> dict[tuple[int, int], int]:
        """By (section, offset) of a function: its .eh_frame entry and exception table."""
        if b".eh_frame" not in names:
            return {}
        index = names.index(b".eh_frame")
        frames, targets = self._contents(index), dict(self._relocations(index))
        sizes, table_of = {}, {}
        start = 0
        while start + 8 <= len(frames):
            length, parent = struct.unpack_from(self._order + "II", frames, start)
            function = targets.get(start + 8) if parent else None
            if function is not None:
                sizes[function] = length + 4
                # After the code's address and length, and the augmentation's length.
                table = targets.get(start + 17) or targets.get(start + 25)
                if table is not None and names[table[0]].startswith(b".gcc_except_table"):
                    table_of[table] = function
            start += length + 4
        ends: dict[int, int] = {}
        for section, offset in sorted(table_of, reverse=True):
            end = ends.get(section, int(self._sections["size"][section]))
            sizes[table_of[section, offset]] += end - offset
            ends[section] = offset
        return sizes

    def _relocations(self, target: int) -> Iterator[tuple[int, tuple[int, int]]]:
        """(offset in `target`, (section, offset) that it refers to)."""
        symbols, sections, _ = self._symbols()
        kinds, size = self._sections["type"], 8 if self._wide else 4
        applies = ((kinds == _RELA) | (kinds == _REL)) & (self._sections["info"] == target)
        for index in np.flatnonzero(applies).tolist():
            explicit = kinds[index] == _RELA
            fields = f"at:u{size} info:u{size}" + (f" addend:i{size}" if explicit else "")
            rows = np.frombuffer(self._contents(index), self._layout(fields))
            referred = rows["info"] >> (32 if self._wide else 8)
            base = int(self._sections["offset"][target])
            addends = (
                rows["addend"].tolist()
                if explicit
                else [
                    struct.unpack_from(self._order + "i", self._data, base + at)[0]
                    for at in rows["at"].tolist()
                ]
            )
            columns = (rows["at"], sections[referred], symbols["value"][referred])
            found = zip(*(column.tolist() for column in columns), addends, strict=True)
            # Backwards, so that the first of a pair at one offset wins in a dictionary.
            for at, section, value, addend in reversed(list(found)):
                if section < len(self._sections):
                    yield at, (section, value + addend)

    def _symbols(self) -> tuple[NDArray[Any], NDArray[np.int64], bytes]:
        """The symbol table, each symbol's section, and the names."""
        layout = self._layout(
            "name:u4 info:u1 other:u1 section:u2 value:u8 size:u8"
            if self._wide
            else "name:u4 value:u4 size:u4 info:u1 other:u1 section:u2"
        )
        found = np.flatnonzero(self._sections["type"] == _SYMTAB)
        if not len(found):
            return np.zeros(0, layout), np.zeros(0, np.int64), b""
        table = np.frombuffer(self._contents(found[0]), layout)
        sections = table["section"].astype(np.int64)
        for index in np.flatnonzero(self._sections["type"] == _SYMTAB_SHNDX):
            extended = np.frombuffer(self._contents(index), self._order + "u4")
            sections = np.where(sections == _EXTENDED_INDEX, extended, sections)
        return table, sections, self._contents(self._sections["link"][found[0]])

    def _contents(self, index: int) -> bytes:
        start, size = int(self._sections["offset"][index]), int(self._sections["size"][index])
        return self._data[start : start + size]

    def _layout(self, fields: str) -> np.dtype[Any]:
        pairs = (field.split(":") for field in fields.split())
        return np.dtype([(name, self._order + kind) for name, kind in pairs])


def _text_at(table: bytes, start: int) -> bytes:
    return table[start : table.index(b"\0", start)]
