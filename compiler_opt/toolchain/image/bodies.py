"""Each function's stack frame and calls, from the events in its machine code."""

from __future__ import annotations

import collections
import re
from dataclasses import dataclass, field

import numpy as np

from compiler_opt.toolchain.image.instructions.events import (
    CALL,
    GROW,
    HELPER,
    JUMP,
    MOVE_STACK,
    PASS,
    RETURN,
    SWITCH,
    TAKE,
    UNKNOWN,
    Events,
    Ints,
)
from compiler_opt.toolchain.image.layout import Layout, source_name
from compiler_opt.toolchain.sizes import tables

_THUNK = re.compile(r"__(?:Thumb|ARM|AArch64)\w*?Thunk_(.*)|__(.+)_(?:veneer|from_arm|from_thumb)")
_SAVE_OR_RESTORE = re.compile(r"__riscv_(?:save_(\d+)|restore_\d+)")
# A fragment has a symbol, but is a part of each function that leads to it.
_FRAGMENT = re.compile(
    rf"OUTLINED_FUNCTION_.*|.*\.cold|__gnu_thumb1_case_.*|{_THUNK.pattern}|{_SAVE_OR_RESTORE.pattern}"
)


@dataclass
class Body:
    """What a function's code does, with that of its fragments. Callees go by their indexes."""

    frame: int = 0  # the most stack that it holds, in bytes
    # For each callee: the most that it holds while that runs, which for a tail call is nothing.
    calls: dict[int, int] = field(default_factory=dict)
    # For each callee and fragment: how many instructions lead there.
    sites: collections.Counter[int] = field(default_factory=collections.Counter)
    calls_pointer: bool = False  # or an address that is no function of this binary
    variable_frame: bool = False  # `frame` is only the least


def find_fragments(layout: Layout) -> frozenset[int]:
    """Outlined code, the linker's thunks, and the routines that save registers or run a switch."""
    names = filter(_FRAGMENT.fullmatch, layout.named)
    return frozenset(index for name in names for index in layout.named[name])


def read_bodies(layout: Layout, events: Events, fragments: frozenset[int]) -> list[Body]:
    """One for each function of `layout`. That of a fragment is empty."""
    walker = _Walker(layout, events, fragments)
    bodies = [Body() for _ in layout.functions]
    for index, body in enumerate(bodies):
        if index not in fragments:
            walker.walk(body, (index,), 0, 0)
    return bodies


def _with_switches(layout: Layout, events: Events) -> Events:
    """Outside Arm, a switch's jump looks like a tail call through a pointer.

    It is a switch if it is its function's only such jump, and a table or an instruction holds an
    address within that function.
    """
    starts = np.array([-1, *layout.starts], np.int64)
    ends = np.array([-1, *(function.end for function in layout.functions)], np.int64)

    def within(addresses: Ints) -> Ints:
        """One more than the index of the function that each lies in, past its start; else 0."""
        found = np.maximum(np.searchsorted(starts, addresses, "right") - 1, 0)
        return np.where((starts[found] < addresses) & (addresses < ends[found]), found, 0)

    words = (within(part) for size in {4, layout.file.word} for part in layout.data_words(size))
    in_tables = (owners[1:][owners[1:] == owners[:-1]] for owners in words)
    switching = np.concatenate([within(events.values[events.kinds == TAKE]), *in_tables])
    jumps = np.flatnonzero((events.kinds == JUMP) & (events.values == UNKNOWN))
    owners = within(events.at[jumps])
    is_switch = (owners > 0) & np.isin(owners, switching) & (np.bincount(owners)[owners] == 1)
    kinds = events.kinds.copy()
    kinds[jumps[is_switch]] = SWITCH
    return events._replace(kinds=kinds)


class _Walker:
    """Goes through events, and counts the bytes of stack that are held at each."""

    def __init__(self, layout: Layout, events: Events, fragments: frozenset[int]) -> None:
        self._layout, self._fragments = layout, fragments
        self._pushed = 8 if layout.file.machine == tables.X86_64 else 0  # by a call instruction
        events = events if layout.file.machine == tables.ARM else _with_switches(layout, events)
        at, kinds, values = (column[events.kinds != TAKE] for column in events)
        if layout.file.machine == tables.ARM:
            values = np.where(kinds >= CALL, values & ~1, values)
        # Each event's kind, its value and, if that is an address, the first event from there on.
        columns = (kinds, values, np.searchsorted(at, values))
        self._rows = list(zip(*(column.tolist() for column in columns), strict=True))
        bounds = np.array([(f.start, f.end) for f in layout.functions], np.int64)
        self._spans = [range(*span) for span in np.searchsorted(at, bounds).tolist()]

    def walk(
        self, body: Body, path: tuple[int, ...], held: int, at_exit: int, given: int = UNKNOWN
    ) -> int:
        """Adds the events of `path[-1]` to `body`. The rest of `path` led to this fragment.

        `held` is the bytes of stack held on entry, and `at_exit` those held in a tail call. Gives
        the bytes held on return. `given` is the address that a fragment's caller has left in the
        register which the fragment calls through.

        One pass in the order of addresses is enough, since compilers hold the same stack on every
        way to an instruction. A branch tells its target how much. Code that no earlier branch leads
        to, such as a case of a switch, is taken to hold what the function holds in its `midst`.
        """
        function = self._layout.functions[path[-1]]
        start, end = function.start, function.end
        told: dict[int, int] = {}
        midst = returned = held
        moved = False  # the stack pointer; if only a return follows, that was the epilogue
        for step in self._spans[path[-1]]:
            kind, value, target = self._rows[step]
            held = told.get(step, held)
            value = given if value == UNKNOWN else value
            passed = self._rows[step - 1][1] if self._rows[step - 1][0] == PASS else UNKNOWN
            if kind == PASS:
                continue
            elif kind == GROW:
                held += value
                body.frame = max(body.frame, held)
            elif kind == MOVE_STACK:
                moved = True
            elif kind == RETURN:
                returned, held, moved = held, midst, False
            elif kind == SWITCH or (kind == JUMP and value == UNKNOWN and held > at_exit):
                midst = held
            elif start < value < end or (value == start and kind != CALL):
                told.setdefault(target, held)
                body.variable_frame |= moved
                midst = max(midst, held)
                held = midst if kind == JUMP else held
            elif kind == CALL:
                body.variable_frame |= moved
                midst = midst or held
                self._leave(body, path, value, held + self._pushed, held + self._pushed, passed)
            elif kind == HELPER:
                held = self._leave(body, path, value, held, held, passed)
            else:
                self._leave(body, path, value, held, at_exit, passed)
                if kind == JUMP:
                    held, moved = midst, False
        return returned

    def _leave(
        self, body: Body, path: tuple[int, ...], address: int, held: int, at_exit: int, passed: int
    ) -> int:
        """Adds a call or a jump to `body`, and gives the bytes held when it returns."""
        callee = self._layout.function_at(address)
        if callee is None:
            body.calls_pointer = True
            return held
        function = self._layout.functions[callee]
        if callee not in self._fragments:
            is_start = address == function.start
            if is_start or callee not in path:  # a cold part jumps back into its function
                body.sites[callee] += 1
                body.calls[callee] = max(body.calls.get(callee, 0), at_exit if is_start else held)
        elif thunk := _THUNK.fullmatch(function.name):
            for target in self._behind(callee, thunk[1] or thunk[2] or ""):
                held = self._leave(body, path, target, held, at_exit, passed)
        elif callee not in path:
            body.sites[callee] += 1
            routine = _SAVE_OR_RESTORE.fullmatch(function.name)
            if not routine:
                return self.walk(body, (*path, callee), held, at_exit, passed)
            if routine[1]:  # it saves the return address and so many registers, in whole blocks
                saved = (int(routine[1]) + 1) * self._layout.file.word
                held += saved + -saved % (12 if b"rv32e" in self._layout.riscv else 16)
                body.frame = max(body.frame, held)
        return held

    def _behind(self, thunk: int, name: str) -> list[int]:
        """The address that a thunk jumps to; failing that, those of the name in its symbol."""
        layout = self._layout
        for kind, value, _ in map(self._rows.__getitem__, self._spans[thunk]):
            if kind == JUMP and layout.function_at(value) not in (None, thunk):
                return [value]
        return [layout.starts[f] for f in layout.named.get(source_name(name), ())] or [UNKNOWN]
