"""What an image by clang or lld does that the user's own image does not."""

from __future__ import annotations

import collections
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from compiler_opt.toolchain.image import objections
from compiler_opt.toolchain.image.layout import source_name
from compiler_opt.toolchain.image.objections import Objection
from compiler_opt.toolchain.image.reader import Image
from compiler_opt.toolchain.sizes import tables

# Compilers differ on which of these a variable goes to. Each may be followed by its name.
_USUAL = re.compile(r"\.(text|[st]?(ro)?data|[st]?bss|(pre)?(init|fini)_array|ARM\.ex\w+)(\..*)?")
_LINKERS_OWN = {"_GLOBAL_OFFSET_TABLE_"}  # GNU ld makes it for thread-local variables, and lld not
_LOAD = 1  # the type of a segment that is put into memory


@dataclass(frozen=True)
class _Section:
    address: int
    load_address: int
    size: int
    is_stored: bool
    variables: frozenset[str]


def faults(before: bytes, after: bytes, script: str, is_bare: bool) -> list[Objection]:
    """`script` is the linker's. Memory and stack are compared on bare metal only."""
    old, new = Image(before, script), Image(after, script)
    found = [*objections.misplaced(old, new), *_wrapped_anew(old, new)]
    if is_bare:
        found += _in_memory(before, after)
        found += [*objections.grown_chains(old, new), *objections.new_recursions(old, new)]
    return found


def _wrapped_anew(old: Image, new: Image) -> Iterator[Objection]:
    """Unlike lld, GNU ld does not wrap the calls within the object that defines a function."""

    def callees(image: Image, name: str) -> set[str]:
        called = (f for at in image.layout.named[name] for f in image.bodies[at].calls)
        return {alias for function in called for alias in image.functions[function].names}

    wrappers = {name for name in new.layout.named if name.startswith("__wrap_")}
    for name in sorted(old.layout.named.keys() & new.layout.named.keys()) if wrappers else ():
        was, now = callees(old, name), callees(new, name)
        for wrapper in sorted(wrappers & now - was):
            if wrapper.removeprefix("__wrap_") in was - now:
                yield Objection(f"--wrap would send a call in {name} to {wrapper}")


def _in_memory(before: bytes, after: bytes) -> Iterator[Objection]:
    old, new = _sections(before), _sections(after)
    homes = {variable: name for name, section in new.items() for variable in section.variables}
    # A section may move by what those in front of it gain or lose, but by no more.
    slack = 2 * max(sum(section.size for section in image.values()) for image in (old, new))
    for name, was in old.items():
        now = new.get(name)
        apart = () if _USUAL.fullmatch(name) else tuple(sorted(was.variables))
        if apart and now is None:
            yield Objection(f"the section {name}, with {apart[0]}, is lost", apart)
        for variable in (v for v in apart if v in homes and now and v not in now.variables):
            yield Objection(f"{variable} moves from {name} to {homes[variable]}", (variable,))
        if now is None:
            continue
        if now.is_stored and not was.is_stored and not _USUAL.fullmatch(name):
            yield Objection(f"the section {name} is no longer left out of the file", apart)
        moves = [(was.address, now.address)]
        moves += [(was.load_address, now.load_address)] * (was.is_stored and now.is_stored)
        for start, end in (move for move in moves if abs(move[0] - move[1]) > slack):
            yield Objection(f"the section {name} moves from {start:#x} to {end:#x}")
        if was.is_stored and now.is_stored and was.load_address != was.address:
            known = _labels_at(before, was.load_address)
            if known and known.isdisjoint(_labels_at(after, now.load_address)):
                yield Objection(f"the contents of {name} are no longer stored at {min(known)}")


def _labels_at(binary: bytes, address: int) -> set[str]:
    """The symbols of a linker script there, by which start-up code finds what it must copy."""
    symbols = tables.Tables(binary).symbols
    wanted = (symbols.kinds == tables.NOTYPE) & (symbols.bindings == tables.GLOBAL)
    return set(map(os.fsdecode, symbols.names(wanted & (symbols.rows["value"] == address))))


def _sections(binary: bytes) -> dict[str, _Section]:
    """By name, those that take memory."""
    file, found = tables.Tables(binary), {}
    symbols, variables = file.symbols, collections.defaultdict(set)
    wanted = symbols.kinds == tables.OBJECT
    for name, home in zip(symbols.names(wanted), symbols.sections[wanted].tolist(), strict=True):
        variables[home].add(source_name(os.fsdecode(name)))
    segments = list(_segments(binary, file))
    columns = file.sections[["flags", "type", "address", "offset", "size"]].tolist()
    for index, (flags, kind, address, offset, size) in enumerate(columns):
        if flags & tables.ALLOC and size:
            loads = (at + offset - start for start, end, at in segments if start <= offset < end)
            found[os.fsdecode(file.section_names[index])] = _Section(
                address,
                next(loads, address),
                size,
                kind != tables.NOBITS,
                frozenset(variables[index] - _LINKERS_OWN),
            )
    return found


def _segments(binary: bytes, file: tables.Tables) -> Iterator[tuple[int, int, int]]:
    """Where each loaded segment begins and ends in the file, and the address that it is put at."""
    header, entry = ("32xQ14xHH", "I4xQ8xQQ") if file.word == 8 else ("28xI10xHH", "II4xII")
    first, step, count = struct.unpack_from(file.order + header, binary)
    for at in range(count):
        kind, start, address, size = struct.unpack_from(
            file.order + entry, binary, first + at * step
        )
        if kind == _LOAD:
            yield start, start + size, address
