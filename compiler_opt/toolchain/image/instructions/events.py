"""The instructions that move the stack pointer or control, and how to find them by bit pattern."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

# The kinds of event. The value of the first is bytes, and that of the last six an address.
GROW = 0  # the stack grows by a constant, or shrinks by a negative one
MOVE_STACK = 1  # the stack pointer gets a value that the code does not show
RETURN = 2
SWITCH = 3  # a jump through a table, within the function
CALL = 4
JUMP = 5
BRANCH = 6  # a jump that may not be taken
HELPER = 7  # a call whose change to the stack pointer lasts: RISC-V's, through t0
TAKE = 8  # a constant is put in a register, and is not called there and then
PASS = 9  # the call or jump that follows leads to code which calls this address by a register

UNKNOWN = (1 << 62) + (1 << 39)  # in place of an address, or of a register's value
_NOWHERE = -1  # in place of an instruction
_LARGEST_FRAME = 1 << 24
_NEARBY = 32  # instructions within which the size of a large frame is loaded


class Events(NamedTuple):
    """Three columns, in the order of the addresses."""

    at: Ints
    kinds: Ints
    values: Ints

    @staticmethod
    def joined(parts: Iterable[Events]) -> Events:
        empty = np.zeros((3, 0), np.int64)
        at, kinds, values = np.concatenate([empty, *map(np.array, parts)], axis=1)
        order = np.argsort(at, kind="stable")
        return Events(at[order], kinds[order], np.where(is_known(values), values, UNKNOWN)[order])


@dataclass(frozen=True)
class Section:
    """A section's bytes, and where in them the instructions of one instruction set are."""

    address: int
    data: bytes
    is_code: NDArray[np.bool_]  # for each byte
    starts: Ints  # the addresses of its functions, in order
    word: int  # bytes in an address
    attributes: bytes  # the file's .riscv.attributes

    def words_at(self, addresses: Ints, size: int) -> Ints:
        """The little-endian constants that lie at these addresses."""
        offsets = np.clip(addresses - self.address, 0, len(self.data) - size)
        found = np.frombuffer(self.data, np.uint8)[offsets[:, None] + np.arange(size)]
        return found.view(f"<u{size}").ravel().astype(np.int64)


class Match:
    """The instructions that fit a pattern. `match["ab"]` is field a's bits, then field b's.

    For example, `code.find("1011 0000 1iii iiii")["i"]` is the operand of each Thumb `sub sp`.
    """

    def __init__(self, code: Code, pattern: str, index: Ints) -> None:
        self._code, self._pattern = code, pattern
        self.index, self.at, self._words = index, code.at[index], code.words[index]

    def __getitem__(self, fields: str) -> Ints:
        value = np.zeros(len(self.index), np.int64)
        for shift, width in _runs(self._pattern, fields) if len(value) else ():
            value = value << width | self._words >> shift & (1 << width) - 1
        return value

    def signed(self, fields: str) -> Ints:
        return signed(self[fields], sum(width for _, width in _runs(self._pattern, fields)))

    def where(self, wanted: NDArray[np.bool_]) -> Match:
        return Match(self._code, self._pattern, self.index[wanted])


class Code:
    """Instructions of at most 32 bits, each aligned to the left of a word, and the events in them.

    It follows constants through registers, in the order of addresses and within one function. That
    resolves long calls and the sizes of large frames.
    """

    def __init__(self, section: Section, at: Ints, words: Ints) -> None:
        self.at, self.words = at, words
        self._mask = (1 << 32) - 1 if section.word == 4 else -1
        self._function = np.searchsorted(section.starts, at, "right")
        self._events: list[tuple[Ints, Ints, Ints]] = []
        self._writes = [(np.array([-1]), np.array([UNKNOWN]))]  # (register and index, value)
        self._taken = np.full(len(at), UNKNOWN)
        self._starts = section.starts
        # By function: the registers that it calls through unresolved; -1 for one that it writes.
        self._called_through: dict[int, set[int]] = {}

    @staticmethod
    def of_words(section: Section) -> Code:
        """For an instruction set in which all have 32 bits."""
        skip = -section.address % 4
        words = np.frombuffer(section.data, "<u4", (len(section.data) - skip) // 4, skip)
        index = np.flatnonzero(section.is_code[skip::4][: len(words)])
        return Code(section, section.address + skip + 4 * index, words[index].astype(np.int64))

    def find(self, pattern: str) -> Match:
        """A pattern is bits from the highest down: 0, 1, a field's letter, or `.` for any."""
        pattern = pattern.replace(" ", "")
        mask, bits = _fixed_bits(pattern)
        return Match(self, pattern, np.flatnonzero(self.words & mask == bits))

    def add(self, match: Match, kind: Any, value: Any = 0) -> None:
        """An event at each instruction. Here and below, a number may stand for an array of it."""
        zeros = np.zeros_like(match.index)
        self._events.append((match.index, zeros + kind, zeros + value))

    def write(self, match: Match, register: Any, value: Any = UNKNOWN, whole: bool = True) -> None:
        """Notes what a register gets. Unless `whole`, the value is an address's upper part."""
        value = np.zeros_like(match.index) + value
        value = np.where(is_known(value), value & self._mask, UNKNOWN)
        self._writes.append((register << 32 | match.index, value))
        if whole:
            self._taken[match.index] = value

    def forget(self, *patterns: str) -> None:
        """These write an unknown value to register `d`. A later `write` may know better."""
        for pattern in patterns:
            self.write(match := self.find(pattern), match["d"])

    def read(self, match: Match, register: Any) -> Ints:
        """What the register holds before each instruction, by the writes noted so far."""
        return self._last_write(match, register)[1]

    def add_through(self, match: Match, kind: Any, register: Any, offset: Any = 0) -> None:
        """A call or jump to the address in a register. Add the direct branches first."""
        written, value = self._last_write(match, register)
        known = is_known(value) & ~self._is_bypassed(written, match.index)
        self._taken[written[known]] = UNKNOWN
        self.add(match, kind, np.where(known, value + offset & self._mask, UNKNOWN))
        is_inherited = (written == _NOWHERE) & (offset == 0)
        registers = np.where(is_inherited, register, -1)[~known].tolist()
        for function, used in zip(self._function[match.index[~known]], registers, strict=True):
            self._called_through.setdefault(function, set()).add(used)

    def add_growth(self, match: Match, register: Any, sign: Any) -> None:
        """The stack grows by `sign` times a register."""
        written, value = self._last_write(match, register)
        size = sign * signed(value & 0xFFFFFFFF, 32)
        known = (match.index - written < _NEARBY) & (size > 0) & (size < _LARGEST_FRAME)
        self.add(match, np.where(known, GROW, MOVE_STACK), size)

    def add_move(self, match: Match, register: Any) -> None:
        """A register is copied to the stack pointer. A constant begins a stack, and is no event."""
        self.add(match.where(~is_known(self.read(match, register))), MOVE_STACK)

    def events(self) -> Events:
        taken = np.flatnonzero(is_known(self._taken))
        parts = [
            *self._passes(),
            *self._events,
            (taken, np.full_like(taken, TAKE), self._taken[taken]),
        ]
        index, kinds, values = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(index, kind="stable")
        return Events(self.at[index[order]], kinds[order], values[order])

    def _passes(self) -> Iterator[tuple[Ints, Ints, Ints]]:
        """Outlined code may call through a register that each of its callers has loaded."""
        only = {f: min(used) for f, used in self._called_through.items() if len(used) == 1}
        by_start = {self._starts[f - 1]: used for f, used in only.items() if f and used >= 0}
        if not by_start:
            return
        index, kinds, values = map(np.concatenate, zip(*self._events, strict=True))
        leads_there = ((kinds == CALL) | (kinds == JUMP)) & np.isin(values, list(by_start))
        registers = np.array([by_start[value] for value in values[leads_there]], np.int64)
        written, value = self._last_write(m := Match(self, "", index[leads_there]), registers)
        known = is_known(value) & ~self._is_bypassed(written, m.index)
        yield m.index[known], np.full(known.sum(), PASS), value[known]

    def _is_bypassed(self, written: Ints, used: Ints) -> NDArray[np.bool_]:
        """Whether a branch leads past each write to its use, as in `(x ? f : g)()`."""
        if not len(used):
            return used < 0
        sources, kinds, values = map(np.concatenate, zip(*self._events, strict=True))
        branches = (kinds == BRANCH) | (kinds == JUMP)
        earliest = np.full(len(self.at) + 1, len(self.at))  # branch to each instruction
        np.minimum.at(earliest, np.searchsorted(self.at, values[branches]), sources[branches])
        spans = np.column_stack([written, used]).ravel() + 1
        return np.minimum.reduceat(earliest, spans)[::2] < written

    def _last_write(self, match: Match, register: Any) -> tuple[Ints, Ints]:
        """The instruction of the same function that last wrote the register, and its value."""
        if not len(match.index):
            return match.index, match.index
        keys, values = map(np.concatenate, zip(*self._writes, strict=True))
        order = np.argsort(keys, kind="stable")
        self._writes = [(keys := keys[order], values := values[order])]
        last = np.searchsorted(keys, register << 32 | match.index) - 1
        written = np.minimum(keys[last] & 0xFFFFFFFF, match.index)
        found = keys[last] >> 32 == register
        found &= self._function[written] == self._function[match.index]
        return np.where(found, written, _NOWHERE), np.where(found, values[last], UNKNOWN)


def halfwords(section: Section, is_wide: Any) -> tuple[Ints, Ints, Ints]:
    """For each instruction of 16 or 32 bits: its address, its first half, and the half after it.

    `is_wide` tells from a first half that a second belongs to it. A second half may look the same,
    so in a run of such halves every other one begins an instruction.
    """
    skip = section.address % 2
    halves = np.frombuffer(section.data[skip:] + b"\0\0\0", "<u2", (len(section.data) + 2) // 2)
    is_code = section.is_code[skip::2]
    halves, index = halves.astype(np.int64), np.arange(len(is_code))
    wide = is_wide(halves[: len(index)]) & is_code
    opens_wide = (index - np.maximum.accumulate(np.where(wide, -1, index))) & 1 == 1
    first = np.flatnonzero(is_code & ~np.append(False, opens_wide[:-1]))
    return section.address + skip + 2 * first, halves[first], halves[first + 1]


def is_known(values: Ints) -> NDArray[np.bool_]:
    """Whether each is other than UNKNOWN, or than UNKNOWN with an offset added."""
    return values >> 40 != UNKNOWN >> 40


def signed(value: Ints, bits: int) -> Ints:
    return value - (value >> bits - 1 << bits)


def rotated(value: Ints, by: Ints) -> Ints:
    """32 bits, to the right."""
    return (value >> by | value << 32 - by) & 0xFFFFFFFF


def count(bits: Ints) -> Ints:
    return np.bitwise_count(bits).astype(np.int64)


@functools.cache
def _fixed_bits(pattern: str) -> tuple[int, int]:
    assert len(pattern) in (16, 32), pattern
    padded = pattern.ljust(32, ".")
    mask = re.sub("[^1]", "0", padded.replace("0", "1"))
    return int(mask, 2), int(re.sub("[^1]", "0", padded), 2)


@functools.cache
def _runs(pattern: str, fields: str) -> list[tuple[int, int]]:
    """(shift, width) of each stretch of these fields' bits."""
    found = (run for field in fields for run in re.finditer(f"{field}+", pattern))
    return [(32 - run.end(), len(run[0])) for run in found]
