"""Decodes an ELF file's sections, symbols and relocations into NumPy arrays."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SYMTAB, RELA, NOBITS, REL, DYNSYM, _SYMTAB_SHNDX, _CREL = 2, 4, 8, 9, 11, 18, 0x40000014
WRITE, ALLOC, EXECUTE = 1, 2, 4
LOCAL, GLOBAL = 0, 1
NOTYPE, OBJECT, FUNC, FILE = 0, 1, 2, 4
X86, MIPS, PPC64, ARM, X86_64, AARCH64, RISCV, LOONGARCH = 3, 8, 21, 40, 62, 183, 243, 258
_RELOCATABLE = 1
_EXTENDED_INDEX = 0xFFFF

Place = tuple[int, int]  # a section's index, and an offset in it
_RELOCATION = np.dtype([("table", "i8"), ("at", "u8"), ("symbol", "i8"), ("addend", "i8")])


@dataclass(frozen=True)
class SymbolTable:
    rows: NDArray[Any]
    sections: NDArray[np.int64]  # 0 for an undefined symbol
    strings: bytes

    @property
    def kinds(self) -> NDArray[np.uint8]:
        return self.rows["info"] & 15

    @property
    def bindings(self) -> NDArray[np.uint8]:
        return self.rows["info"] >> 4

    def names(self, wanted: NDArray[np.bool_]) -> list[bytes]:
        return _strings_at(self.strings, self.rows["name"][wanted])


class Tables:
    """An object file or a linked binary, of any word size and byte order."""

    def __init__(self, data: bytes) -> None:
        if data[:4] != b"\x7fELF":
            raise ValueError("not an ELF file")
        self._data = data
        self.word = 8 if data[4] == 2 else 4
        self.order = "<" if data[5] == 1 else ">"
        header = "16xHH20xQ12xHH" if self.word == 8 else "16xHH12xI12xHH"
        kind, self.machine, offset, count, names = struct.unpack_from(self.order + header, data)
        self.linked = kind != _RELOCATABLE
        layout = self._layout(
            "name:u4 type:u4 flags:uW address:uW offset:uW size:uW link:u4 info:u4 "
            "align:uW entry:uW"
        )
        first = np.frombuffer(data, layout, 1, offset)[0]
        self.sections = np.frombuffer(data, layout, count or int(first["size"]), offset)
        self._names_section = first["link"] if names == _EXTENDED_INDEX else names

    @functools.cached_property
    def section_names(self) -> list[bytes]:
        return _strings_at(self.contents(self._names_section), self.sections["name"])

    def named(self, *prefixes: bytes) -> list[int]:
        """The sections whose names begin with one of `prefixes`."""
        return [index for index, name in enumerate(self.section_names) if name.startswith(prefixes)]

    def of_type(self, *types: int) -> list[int]:
        return np.flatnonzero(np.isin(self.sections["type"], types)).tolist()

    def size(self, section: int) -> int:
        return self._extents[section][1]

    def contents(self, section: int) -> bytes:
        start, size = self._extents[section]
        return self._data[start : start + size]

    @functools.cached_property
    def symbols(self) -> SymbolTable:
        return self._symbol_table(SYMTAB)

    @functools.cached_property
    def dynamic_symbols(self) -> SymbolTable:
        return self._symbol_table(DYNSYM)

    def code_offset(self, value: int) -> int:
        """Where the code of a function with this symbol value begins: bit 0 marks Thumb."""
        return value & ~1 if self.machine in (ARM, MIPS) else value

    def references(self, sections: list[int]) -> dict[Place, Place]:
        """For each place in `sections` of an object that points into the object, where to."""
        wanted = np.isin(self.sections["type"], (RELA, REL, _CREL))
        tables = np.flatnonzero(wanted & np.isin(self.sections["info"], sections))
        rows = self.relocations(tables.tolist())
        targets = self.symbols.sections[rows["symbol"]]
        # Backwards, so that the first of several relocations at one place wins.
        kept = np.flatnonzero((targets > 0) & (targets < len(self.sections)))[::-1]
        rows, targets = rows[kept], targets[kept]
        offsets = self.symbols.rows["value"][rows["symbol"]].astype(np.int64) + rows["addend"]
        sources = zip(
            self.sections["info"][rows["table"]].tolist(), rows["at"].tolist(), strict=True
        )
        return dict(zip(sources, zip(targets.tolist(), offsets.tolist(), strict=True), strict=True))

    def relocations(self, tables: list[int]) -> NDArray[Any]:
        """The entries of these REL, RELA or CREL sections: table, at, symbol and addend."""
        indexes = np.array(tables, np.int64)
        kinds = self.sections["type"][indexes]
        compact = [
            (table, *entry)
            for table in indexes[kinds == _CREL].tolist()
            for entry in compact_relocations(self.contents(table), self.word)
        ]
        fixed = (self._fixed_relocations(indexes[kinds == k], k == RELA) for k in (RELA, REL))
        return np.concatenate([*fixed, np.array(compact, _RELOCATION)])

    def _fixed_relocations(self, tables: NDArray[np.int64], addends: bool) -> NDArray[Any]:
        layout = self._layout("at:uW info:uW" + " addend:iW" * addends)
        entries = np.frombuffer(b"".join(map(self.contents, tables.tolist())), layout)
        rows = np.zeros(len(entries), _RELOCATION)
        counts = self.sections["size"][tables].astype(np.int64) // layout.itemsize
        rows["table"], rows["at"] = np.repeat(tables, counts), entries["at"]
        if (self.machine, self.word, self.order) == (MIPS, 8, "<"):
            rows["symbol"] = entries["info"] & 0xFFFFFFFF  # a 32-bit symbol, then four type bytes
        else:
            rows["symbol"] = entries["info"] >> (32 if self.word == 8 else 8)
        if addends:
            rows["addend"] = entries["addend"]
        elif not self.linked:  # the addend is the 32-bit word that is relocated
            starts = self.sections["offset"][self.sections["info"][rows["table"]]] + rows["at"]
            words = np.frombuffer(self._data, np.uint8)[starts.astype(int)[:, None] + np.arange(4)]
            rows["addend"] = words.view(self.order + "i4").ravel()
        return rows

    @functools.cached_property
    def _extents(self) -> list[tuple[int, int]]:
        return self.sections[["offset", "size"]].tolist()

    def _symbol_table(self, kind: int) -> SymbolTable:
        layout = self._layout(
            "name:u4 info:u1 other:u1 section:u2 value:u8 size:u8"
            if self.word == 8
            else "name:u4 value:u4 size:u4 info:u1 other:u1 section:u2"
        )
        found = self.of_type(kind)
        if not found:
            return SymbolTable(np.zeros(0, layout), np.zeros(0, np.int64), b"")
        rows = np.frombuffer(self.contents(found[0]), layout)
        sections = rows["section"].astype(np.int64)
        for index in self.of_type(_SYMTAB_SHNDX):
            if self.sections["link"][index] == found[0]:
                extended = np.frombuffer(self.contents(index), self.order + "u4")
                sections = np.where(sections == _EXTENDED_INDEX, extended, sections)
        return SymbolTable(rows, sections, self.contents(self.sections["link"][found[0]]))

    def _layout(self, fields: str) -> np.dtype[Any]:
        """A record from "name:type ...", where W stands for the file's word size."""
        pairs = (field.split(":") for field in fields.replace("W", str(self.word)).split())
        return np.dtype([(name, self.order + kind) for name, kind in pairs])


def leb128(data: bytes, at: int, signed: bool = False) -> tuple[int, int]:
    """The variable-length integer at `at`, and the position after it."""
    value = shift = 0
    while True:
        byte = data[at]
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return (value - (1 << shift) if signed and byte & 0x40 else value), at


def compact_relocations(data: bytes, word: int) -> Iterator[tuple[int, int, int]]:
    """(offset, symbol, addend) of each entry in a CREL section, which stores differences."""
    header, at = leb128(data, 0)
    flag_bits = 3 if header & 4 else 2
    offset, fields = 0, [0, 0, 0]  # symbol, type, addend
    for _ in range(header >> 3):
        step, at = leb128(data, at)
        offset += step >> flag_bits
        for field in range(flag_bits):
            if step >> field & 1:
                change, at = leb128(data, at, signed=True)
                fields[field] += change
        yield (offset << (header & 3)) % (1 << 8 * word), fields[0], fields[2]


def _strings_at(table: bytes, starts: NDArray[Any]) -> list[bytes]:
    return [table[start : table.index(0, start)] for start in starts.tolist()]
