"""Decodes a WebAssembly file's sections, function bodies, names and symbols.

The formats are those of the WebAssembly specification, and of its tool conventions for linking.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from compiler_opt.toolchain.sizes.tables import leb128

MAGIC = b"\0asm"
CUSTOM, IMPORT, FUNCTION, EXPORT, CODE = 0, 2, 3, 7, 10  # kinds of section
FUNCTION_NAMES = 1  # a part of the section "name"

_HEADER = MAGIC + b"\1\0\0\0"
_SYMBOL_TABLE = 8  # a part of the section "linking"
_FUNCTION, _TABLE, _MEMORY, _GLOBAL = range(4)  # kinds of import and export
_DATA_SYMBOL, _SECTION_SYMBOL = 1, 3
_WEAK, _LOCAL, _UNDEFINED, _EXPLICIT_NAME = 0x1, 0x2, 0x10, 0x40  # flags of a symbol
_HAS_MAXIMUM, _IS_64, _HAS_PAGE_SIZE = 0x1, 0x4, 0x8  # flags of a memory's or a table's limits
_TYPED_REFERENCES = (0x63, 0x64)  # value types that a second number completes


@dataclass(frozen=True)
class Section:
    kind: int
    name: bytes  # of a custom section
    start: int
    size: int  # with its header
    payload: bytes  # after the name


@dataclass
class Tables:
    """Functions are known by their index, in which the imported ones come first."""

    sections: list[Section]
    is_64: bool = False
    imports: list[bytes] = field(default_factory=list)  # of functions
    code: dict[int, int] = field(default_factory=dict)  # bytes of each body, with its length
    declared: dict[int, int] = field(default_factory=dict)  # bytes of each one's type index
    exports: list[tuple[int, int]] = field(default_factory=list)  # function, bytes of the entry
    names: dict[int, bytes] = field(default_factory=dict)
    # Only an object file has symbols.
    symbols: list[tuple[int, bytes, bool]] = field(default_factory=list)  # function, name, local
    undefined: set[bytes] = field(default_factory=set)

    def named(self, name: bytes) -> Section | None:
        return next((s for s in self.sections if s.kind == CUSTOM and s.name == name), None)


class _Cursor:
    """A position in some bytes. Reading past their end raises IndexError."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def number(self) -> int:
        value, self.at = leb128(self.data, self.at)
        return value

    def string(self) -> bytes:
        size = self.number()
        self.at += size
        if self.at > len(self.data):
            raise IndexError
        return self.data[self.at - size : self.at]

    def entries(self) -> Iterator[int]:
        """Reads a count. Gives the position of each entry, which the caller then reads."""
        return (self.at for _ in range(self.number()))

    def parts(self, wanted: int) -> Iterator[_Cursor]:
        while self.at < len(self.data):
            kind, payload = self.number(), self.string()
            if kind == wanted:
                yield _Cursor(payload)


def decode(data: bytes) -> Tables:
    """Raises ValueError unless `data` is a whole WebAssembly module."""
    if not data.startswith(_HEADER):
        raise ValueError("not a WebAssembly module")
    try:
        tables = Tables(list(_sections(data)))
        for section in tables.sections:
            _read_section(tables, section)
    except IndexError:
        raise ValueError("a truncated or damaged WebAssembly module") from None
    symbols = {index for index, _, _ in tables.symbols}
    if tables.code.keys() != tables.declared.keys() or not symbols <= tables.code.keys():
        raise ValueError("a WebAssembly module that lacks the code of a function")
    return tables


def number(value: int) -> bytes:
    """The shortest variable-length encoding."""
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def string(data: bytes) -> bytes:
    return number(len(data)) + data


def _sections(data: bytes) -> Iterator[Section]:
    file = _Cursor(data, len(_HEADER))
    while (start := file.at) < len(data):
        kind, inside = file.number(), _Cursor(file.string())
        name = inside.string() if kind == CUSTOM else b""
        yield Section(kind, name, start, file.at - start, inside.data[inside.at :])


def _read_section(tables: Tables, section: Section) -> None:
    cursor, first = _Cursor(section.payload), len(tables.imports)
    if section.kind == IMPORT:
        for _ in cursor.entries():
            _read_import(tables, cursor)
    elif section.kind == FUNCTION:
        for index, start in enumerate(cursor.entries(), first):
            cursor.number()
            tables.declared[index] = cursor.at - start
    elif section.kind == CODE:
        for index, start in enumerate(cursor.entries(), first):
            cursor.string()
            tables.code[index] = cursor.at - start
    elif section.kind == EXPORT:
        for start in cursor.entries():
            cursor.string()
            kind, index = cursor.number(), cursor.number()
            if kind == _FUNCTION:
                tables.exports.append((index, cursor.at - start))
    elif section.name == b"name":
        for part in cursor.parts(FUNCTION_NAMES):
            tables.names.update((part.number(), part.string()) for _ in part.entries())
    elif section.name == b"linking":
        cursor.number()  # the version
        for part in cursor.parts(_SYMBOL_TABLE):
            for _ in part.entries():
                _read_symbol(tables, part)


def _read_import(tables: Tables, cursor: _Cursor) -> None:
    _module, name, kind = cursor.string(), cursor.string(), cursor.number()
    if kind in (_TABLE, _GLOBAL) and cursor.number() in _TYPED_REFERENCES:
        cursor.number()
    first = cursor.number()  # a function's type, the flags of limits, or one byte of attributes
    if kind == _FUNCTION:
        tables.imports.append(name)
    elif kind in (_TABLE, _MEMORY):
        tables.is_64 |= bool(first & _IS_64)
        for _ in range(1 + bool(first & _HAS_MAXIMUM) + bool(first & _HAS_PAGE_SIZE)):
            cursor.number()
    elif kind != _GLOBAL:
        cursor.number()  # a tag's type


def _read_symbol(tables: Tables, cursor: _Cursor) -> None:
    kind, flags = cursor.number(), cursor.number()
    defined, name = not flags & _UNDEFINED, b""
    if kind == _DATA_SYMBOL:
        name = cursor.string()
        for _ in range(3 * defined):  # its segment, offset and size
            cursor.number()
    else:
        index = cursor.number()
        if kind != _SECTION_SYMBOL and (defined or flags & _EXPLICIT_NAME):
            name = cursor.string()
        elif kind == _FUNCTION:
            name = tables.imports[index]
        if kind == _FUNCTION and defined:
            tables.symbols.append((index, name, bool(flags & _LOCAL)))
    if name and not defined and not flags & _WEAK:
        tables.undefined.add(name)
