"""Chooses the size reader for a file's format: ELF or WebAssembly."""

from __future__ import annotations

from collections.abc import Callable

from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.sizes import wasm_tables
from compiler_opt.toolchain.sizes.interface import Sizes
from compiler_opt.toolchain.wasm import Wasm

_READERS: dict[bytes, Callable[[bytes], Sizes]] = {b"\x7fELF": Elf, wasm_tables.MAGIC: Wasm}
MAGIC_NUMBERS = tuple(_READERS)


def is_machine_code(data: bytes) -> bool:
    """Whether a file that starts so has sizes to read, as bitcode has not."""
    return data.startswith(MAGIC_NUMBERS)


def read_sizes(data: bytes) -> Sizes:
    """Of an object file or a linked binary. Raises ValueError for any other file."""
    if not is_machine_code(data):
        raise ValueError("neither an ELF file nor a WebAssembly module")
    return _READERS[data[:4]](data)
