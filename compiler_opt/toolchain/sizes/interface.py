"""What the reader of each file format tells about an object file or a linked binary."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

FUNCTION_SIZE = np.dtype(
    [
        ("key", "<u8"),  # of the name
        ("local", "?"),
        ("body", "<u4"),  # equal for aliases of one function
        ("bytes", "<u4"),  # its code, and its entries in tables such as those for unwinding
    ]
)


@dataclass(frozen=True)
class Symbol:
    name: bytes
    local: bool
    file: int  # how many of ELF's FILE symbols stand before it
    section: int
    value: int  # in a binary, equal for functions that share their code
    size: int
    source: bytes  # tells apart local symbols of one name, in an object and its binary alike


class Sizes(Protocol):
    def text_bytes(self) -> int:
        """The `text` column of llvm-size."""

    def shipped_bytes(self) -> int:
        """What is left of the file once all that the program can run without is stripped."""

    def functions(self) -> list[Symbol]:
        """The functions that the file defines."""

    def function_sizes(self) -> NDArray[Any]:
        """A FUNCTION_SIZE for each of `functions()`."""

    def undefined(self) -> frozenset[bytes]:
        """The symbols that something else must define. Not weak ones."""

    def frames(self) -> dict[bytes, int]:
        """By name: the bytes of each stack frame that the file records."""

    def dynamic_bytes(self) -> dict[bytes, int]:
        """By name: what each function that a binary exports costs beyond its body."""

    def data_bytes(self) -> dict[bytes, int]:
        """By name: what each variable, and each import, costs in a binary."""

    def users(self, names: Collection[bytes]) -> dict[bytes, set[int]]:
        """For each of these symbols: which of an object's `functions()` refer to it."""

    @property
    def index_entry_bytes(self) -> int:
        """What a binary's index of unwind entries, which the linker makes, spends on a function."""

    @property
    def linker_trims_functions(self) -> bool:
        """Whether a function may be shorter in the binary than in its object."""

    def trimmable_bytes(self) -> list[int]:
        """For each of `functions()`: the part of its size that the linker may shorten."""
