"""Which bytes of a linked binary are which function, and in what place each lies.

A *place* is an output section, or a part of one that begins at a *mark*: a symbol that the linker
script sets to the current address. A memory region holds whole output sections, so code in two
regions is in two places.
"""

from __future__ import annotations

import bisect
import collections
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from compiler_opt.toolchain.image.instructions.events import UNKNOWN, Ints, Section
from compiler_opt.toolchain.link.regions import without_comments
from compiler_opt.toolchain.sizes import tables

RUNTIME = frozenset({".init", ".fini", ".plt", ".iplt", ".plt.got", ".plt.sec"})  # no module's code
# What LTO, or GCC's cloning, appends to the name of a function.
_SUFFIXES = re.compile(r"(\.(llvm\.\d+|lto_priv|constprop|isra|part|specialized|\d{1,9}))+\Z")
_MARK = re.compile(r"([\w.$]+)\s*=\s*(?:\.|ABSOLUTE\s*\(\s*\.\s*\))\s*[;)]")
_ENTRY_OFFSET = 24  # of e_entry, in an ELF header of either word size


@dataclass(frozen=True)
class Function:
    names: tuple[str, ...]  # several for aliases, and for functions that the linker folded
    place: str  # as ".text", or with a mark as ".text (boot_start)"
    start: int
    end: int

    @property
    def name(self) -> str:
        return self.names[0]


def source_name(symbol: str) -> str:
    """The name that a function has in every build: `step` for `step.llvm.81` and `step.isra.0`."""
    return _SUFFIXES.sub("", symbol)


@functools.lru_cache(maxsize=16)
def _read_script(script: str) -> tuple[dict[bytes, int], frozenset[str]]:
    """The marks, as in `ram_start = .;`, with their order, and each `.text.X` that it names."""
    script = without_comments(script)
    marks = {os.fsencode(name): order for order, name in enumerate(_MARK.findall(script))}
    return marks, frozenset(re.findall(r"\.text\.[\w.$]+", script))


class Layout:
    """Functions are known by their indexes in `functions`. Everything is read on first use."""

    def __init__(self, binary: bytes, script: str = "") -> None:
        self.file = tables.Tables(binary)
        word = binary[_ENTRY_OFFSET : _ENTRY_OFFSET + self.file.word]
        self.entry_address = int.from_bytes(word, "little" if self.file.order == "<" else "big")
        self._marks, self._named_text = _read_script(script)
        self._addresses: list[int] = self.file.sections["address"].astype(np.int64).tolist()

    @functools.cached_property
    def has_places(self) -> bool:
        """False if all functions lie in one place. This is quick, as it lists none of them."""
        code = np.flatnonzero(self.file.sections["flags"] & tables.EXECUTE).tolist()
        return bool(self._marks) or len(set(map(self._section_name, code)) - RUNTIME) > 1

    @functools.cached_property
    def functions(self) -> list[Function]:
        """In the order of their addresses. The entry point is one even if it is a mere label."""
        file, symbols = self.file, self.file.symbols
        is_code = np.append(file.sections["flags"] & tables.EXECUTE != 0, False)
        homes = np.minimum(symbols.sections, len(file.sections))
        values = symbols.rows["value"].astype(np.int64)
        wanted = (symbols.kinds == tables.FUNC) & (homes > 0) & (homes < len(file.sections))
        wanted |= (symbols.kinds == tables.NOTYPE) & is_code[homes] & (values == self.entry_address)
        columns = (column[wanted].tolist() for column in (values, symbols.rows["size"], homes))
        found: dict[int, tuple[list[str], int, int]] = {}  # by address: names, size and section
        for name, value, size, home in zip(symbols.names(wanted), *columns, strict=True):
            if not name.startswith((b"$", b".L")):
                start = file.code_offset(value)
                names, longest, _ = found.get(start, ([], 0, 0))
                found[start] = [*names, source_name(os.fsdecode(name))], max(size, longest), home
        starts, functions = sorted(found), []
        for start, following in zip(starts, [*starts[1:], UNKNOWN], strict=False):
            names, size, home = found[start]
            end = min(start + size if size else following, self._addresses[home] + file.size(home))
            marks, places = self._places[home]
            place = places[bisect.bisect_right(marks, start)]
            functions.append(Function(tuple(dict.fromkeys(names)), place, start, end))
        return functions

    @functools.cached_property
    def starts(self) -> list[int]:
        return [function.start for function in self.functions]

    @functools.cached_property
    def named(self) -> dict[str, list[int]]:
        """By name: the functions that have it. Static ones may share theirs."""
        found = collections.defaultdict(list)
        for index, function in enumerate(self.functions):
            for name in function.names:
                found[name].append(index)
        return dict(found)

    @functools.cached_property
    def riscv(self) -> bytes:
        """RISC-V's attributes, which name the instruction set, as in `rv32e2p0_c2p0_zcmp1p0`."""
        return b"".join(map(self.file.contents, self.file.named(b".riscv.attributes")))

    def function_at(self, address: int) -> int | None:
        index = bisect.bisect_right(self.starts, address) - 1
        return index if index >= 0 and address < self.functions[index].end else None

    def code(self) -> Iterator[tuple[Section, bool]]:
        """The instructions of each section, and whether they are Thumb. A section may have both.

        The symbols $d, $t, $a and $x mark where data, or an instruction set, begins.
        """
        file, symbols, starts = self.file, self.file.symbols, np.array(self.starts, np.int64)
        strings = np.frombuffer(symbols.strings + b"\0", np.uint8)
        dollars, letters = (strings[symbols.rows["name"] + at] for at in (0, 1))
        is_switch = (dollars == ord("$")) & (file.machine != tables.X86_64)
        for index, inside in self._in_functions.items():
            if not inside.any():
                continue
            address, own = self._addresses[index], is_switch & (symbols.sections == index)
            offsets = np.clip(symbols.rows["value"][own].astype(np.int64) - address, 0, len(inside))
            order = np.lexsort((letters[own] != ord("d"), offsets))
            lengths = np.diff([0, *offsets[order].tolist(), len(inside)])
            modes = np.repeat(np.append(np.uint8(0), letters[own][order]), lengths)
            within = starts[(starts >= address) & (starts < address + len(inside))]
            for is_thumb in (True, False):
                is_code = inside & (modes != ord("d")) & ((modes == ord("t")) == is_thumb)
                if is_code.any():
                    data = file.contents(index)
                    yield Section(address, data, is_code, within, file.word, self.riscv), is_thumb

    def data_words(self, size: int) -> Iterator[Ints]:
        """The aligned words of `size` bytes outside all functions. Any of them may be a pointer."""
        for index, inside in self._in_functions.items():
            skip = min(-self._addresses[index] % size, len(inside))
            count = (len(inside) - skip) // size
            words = np.frombuffer(self.file.contents(index), f"<u{size}", count, skip)
            yield words[~inside[skip::size][:count]].astype(np.int64)

    def _section_name(self, section: int) -> str:
        """Under a script that takes only `*(.text)`, each function is an output section by itself.

        Those count as .text, and so do the likes of `.text.unlikely`.
        """
        name = os.fsdecode(self.file.section_names[section])
        return ".text" if name.startswith(".text.") and name not in self._named_text else name

    @functools.cached_property
    def _places(self) -> list[tuple[list[int], list[str]]]:
        """For each section: the addresses of its marks, and the names of the places around them."""
        symbols, sections = self.file.symbols, range(len(self._addresses))
        places = [(list[int](), [self._section_name(section)]) for section in sections]
        wanted = (symbols.kinds == tables.NOTYPE) & bool(self._marks)
        values, homes = symbols.rows["value"][wanted].astype(np.int64), symbols.sections[wanted]
        rows = zip(values.tolist(), symbols.names(wanted), homes.tolist(), strict=True)
        # Marks may share an address in one build and not in the next, so the script orders them.
        found = [(at, self._marks[n], n, home) for at, n, home in rows if n in self._marks]
        for address, _, name, home in sorted(found):
            for section in [home] if home < len(places) else self._sections_around(address):
                marks, names = places[section]
                marks.append(address)
                names.append(f"{names[0]} ({os.fsdecode(name)})")
        return places

    def _sections_around(self, address: int) -> Iterator[int]:
        """Where an absolute symbol lies, since it names no section."""
        for section, start in enumerate(self._addresses):
            if start < address < start + self.file.size(section):
                yield section

    @functools.cached_property
    def _in_functions(self) -> dict[int, NDArray[np.bool_]]:
        """For each section that is stored and loaded: which of its bytes belong to a function."""
        sections, masks = self.file.sections, {}
        stored = (sections["flags"] & tables.ALLOC != 0) & (sections["type"] != tables.NOBITS)
        for index in np.flatnonzero(stored).tolist():
            address, size = self._addresses[index], self.file.size(index)
            masks[index] = inside = np.zeros(size, np.bool_)
            first, last = (bisect.bisect_left(self.starts, at) for at in (address, address + size))
            for function in self.functions[first:last]:
                inside[function.start - address : function.end - address] = True
        return masks
