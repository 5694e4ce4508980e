"""A linked binary's functions, with their calls, their frames and the chains that they make."""

from __future__ import annotations

import functools

import numpy as np

from compiler_opt.toolchain.image.bodies import Body, find_fragments, read_bodies
from compiler_opt.toolchain.image.chains import Chains
from compiler_opt.toolchain.image.instructions import arm, riscv, x86
from compiler_opt.toolchain.image.instructions.events import TAKE, Events
from compiler_opt.toolchain.image.layout import Function, Layout
from compiler_opt.toolchain.sizes import tables

_DECODERS = {
    tables.ARM: arm.a32,
    tables.AARCH64: arm.a64,
    tables.RISCV: riscv.riscv,
    tables.X86_64: x86.x86_64,
}


class Image:
    """Functions are known by their indexes in `functions`. Code is decoded on first use.

    `script` is the text of the link's scripts, which tells what the places are (see layout.py).
    """

    def __init__(self, binary: bytes, script: str = "") -> None:
        self.layout = Layout(binary, script)

    @property
    def is_readable(self) -> bool:
        """Whether the instruction set is known. If not, no function seems to call another."""
        return self.layout.file.machine in _DECODERS and self.layout.file.order == "<"

    @property
    def functions(self) -> list[Function]:
        return self.layout.functions

    @functools.cached_property
    def fragments(self) -> frozenset[int]:
        return find_fragments(self.layout)

    @functools.cached_property
    def bodies(self) -> list[Body]:
        return read_bodies(self.layout, self._events, self.fragments)

    @functools.cached_property
    def chains(self) -> Chains:
        return Chains(self.bodies)

    @functools.cached_property
    def entries(self) -> list[int]:
        """Where a chain of calls may begin: at any function that is reached other than by a call.

        Those are the reset handler, what a vector table or other data points to, what code takes
        the address of (a task, for one), and what nothing calls.
        """
        if not self.is_readable:
            return []
        layout, events, symbols = self.layout, self._events, self.layout.file.symbols
        words = layout.data_words(layout.file.word)
        pointers = np.concatenate([events.values[events.kinds == TAKE], *words])
        values = symbols.rows["value"][symbols.kinds == tables.FUNC].astype(np.int64)
        taken = {*values[np.isin(values, pointers) & (values != 0)].tolist(), layout.entry_address}
        starts = set(map(layout.file.code_offset, taken))
        called = {to for at, body in enumerate(self.bodies) for to in body.calls if to != at}
        return [
            index
            for index, function in enumerate(self.functions)
            if index not in self.fragments and (function.start in starts or index not in called)
        ]

    def loaded_by(self, function: int) -> set[int]:
        """The functions whose addresses this one, or a fragment of it, puts in a register."""
        events, layout = self._events, self.layout
        parts = (function, *self.fragments.intersection(self.bodies[function].sites))
        spans = np.searchsorted(
            events.at, [(layout.starts[p], self.functions[p].end) for p in parts]
        )
        values = (events.values[a:b][events.kinds[a:b] == TAKE].tolist() for a, b in spans)
        addresses = {layout.file.code_offset(value) for part in values for value in part}
        found = {address: layout.function_at(address) for address in addresses}
        return {f for at, f in found.items() if f is not None and layout.starts[f] == at}

    @functools.cached_property
    def _events(self) -> Events:
        return Events.joined(
            (arm.thumb if is_thumb else _DECODERS[self.layout.file.machine])(section)
            for section, is_thumb in (self.layout.code() if self.is_readable else ())
        )
