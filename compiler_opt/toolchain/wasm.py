"""Sizes from WebAssembly files: of the whole, and of each function.

A linked module has no symbol table, only one name for each function in its section "name". That
loses aliases, and which file a static function came from. But wasm-ld copies the names from an
object that has such a section, so `labelled` writes all those facts there before a link.
"""

from __future__ import annotations

import collections
import functools
import hashlib
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.sizes import wasm_tables
from compiler_opt.toolchain.sizes.interface import FUNCTION_SIZE, Symbol
from compiler_opt.toolchain.sizes.wasm_tables import CODE, CUSTOM, FUNCTION_NAMES, number, string

# In a label, each symbol is written as its source and its name, with this after each.
_SEPARATOR = b"\x1f"
# The back end moves the code of `main(void)` here, and makes `main` a stub that calls it.
_MOVED_MAIN = b"__original_main"
# By the name that wasm-ld writes, the name that the inliner knew.
_RENAMED = {b"main": b"__main_argc_argv", _MOVED_MAIN: b"main"}
# Training reads a project's unchanged objects again for each link, and decoding is in Python.
_REMEMBERED_FILES = 512


class Wasm:
    """The sizes in an object file or a linked module."""

    # With --compress-relocations, it drops the padding of each index and address in the code.
    linker_trims_functions = True
    index_entry_bytes = 0

    def __init__(self, data: bytes) -> None:
        self._size = len(data)
        self._tables, self._functions = _decoded(data)

    @property
    def architecture(self) -> str:
        """Of an object file, as wasm-ld's -m names it."""
        return "wasm64" if self._tables.is_64 else "wasm32"

    def text_bytes(self) -> int:
        """The code section. The format sets no data apart as read-only."""
        return sum(len(s.payload) for s in self._tables.sections if s.kind == CODE)

    def shipped_bytes(self) -> int:
        """The file less its custom sections, which hold names and debugging information."""
        return self._size - sum(s.size for s in self._tables.sections if s.kind == CUSTOM)

    def functions(self) -> list[Symbol]:
        """A symbol's value is its function's index. A stripped module has none."""
        return list(self._functions)

    def function_sizes(self) -> NDArray[Any]:
        rows = [(name_key(s.name), s.local, s.value, s.size) for s in self._functions]
        return np.array(rows, FUNCTION_SIZE)

    def undefined(self) -> frozenset[bytes]:
        """Of a linked module, the functions that it imports."""
        tables = self._tables
        return frozenset(tables.undefined if tables.named(b"linking") else tables.imports)

    def frames(self) -> dict[bytes, int]:
        """LLVM has no -fstack-size-section for this format."""
        return {}

    def dynamic_bytes(self) -> dict[bytes, int]:
        """By name: a function's entries in the export section."""
        exported: collections.Counter[int] = collections.Counter()
        for index, size in self._tables.exports:
            exported[index] += size
        return {s.name: exported[s.value] for s in self._functions if s.value in exported}

    def data_bytes(self) -> dict[bytes, int]:
        """None are known, since a linked module does not name its data."""
        return {}

    def users(self, names: Collection[bytes]) -> dict[bytes, set[int]]:
        return {}

    def trimmable_bytes(self) -> list[int]:
        return [symbol.size for symbol in self._functions]


@functools.lru_cache(_REMEMBERED_FILES)
def labelled(object_file: bytes) -> bytes:
    """The object with a section "name" that lists each function's symbols. No code changes.

    Bitcode, and an object that has names already, stay as they are.
    """
    if not object_file.startswith(wasm_tables.MAGIC):
        return object_file
    tables, functions = _decoded(object_file)
    if tables.named(b"name"):
        return object_file
    labels: dict[int, bytes] = collections.defaultdict(bytes)
    for symbol in functions:
        labels[symbol.value] += symbol.source + _SEPARATOR + symbol.name + _SEPARATOR
    entries = b"".join(number(index) + string(labels[index]) for index in sorted(labels))
    names = number(FUNCTION_NAMES) + string(number(len(labels)) + entries)
    # LLVM demands that the names stand before these two sections, which end an object.
    later = (s.start for s in tables.sections if s.name in (b"producers", b"target_features"))
    at = min(later, default=len(object_file))
    return object_file[:at] + number(CUSTOM) + string(string(b"name") + names) + object_file[at:]


def _decoded(data: bytes) -> tuple[wasm_tables.Tables, list[Symbol]]:
    """Only objects are remembered, since each linked module is new."""
    return _decode_object(data) if string(b"linking") in data else _decode(data)


def _decode(data: bytes) -> tuple[wasm_tables.Tables, list[Symbol]]:
    tables = wasm_tables.decode(data)
    found = _of_object(tables, data) if tables.named(b"linking") else _of_module(tables)
    return tables, [
        Symbol(name, local, 0, CODE, index, tables.code[index] + tables.declared[index], source)
        for index, name, local, source in found
    ]


_decode_object = functools.lru_cache(_REMEMBERED_FILES)(_decode)
_Found = list[tuple[int, bytes, bool, bytes]]  # function, name, local, source


def _of_object(tables: wasm_tables.Tables, data: bytes) -> _Found:
    source = hashlib.sha256(data).hexdigest()[:16].encode()
    moved = next((index for index, name, _ in tables.symbols if name == _MOVED_MAIN), None)
    return [
        (moved if name == b"main" and moved is not None else index, name, local, source * local)
        for index, name, local in tables.symbols
    ]


def _of_module(tables: wasm_tables.Tables) -> _Found:
    """A function without a label, from a library or from LTO, is taken to be local."""
    found: _Found = []
    for index in filter(tables.names.__contains__, tables.code):
        *fields, name = tables.names[index].split(_SEPARATOR)
        pairs = zip(fields[::2], fields[1::2], strict=False)
        found += [(index, own, bool(source), source) for source, own in pairs]
        if name:
            found.append((index, _RENAMED.get(name, name), True, b""))
    return found
