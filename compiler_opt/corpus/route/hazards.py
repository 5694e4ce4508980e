"""Finds the units that LTO would break: those with a use or a place that it cannot see.

A unit that                                      Stays out, because LTO would
    has a function or variable in a named section    inline code out of it, or drop a table's entry
    is named by the linker script, or has what is    merge it into an object of another name
    has assembly that defines or names a symbol      define it twice, or not see the use
    defines a function that the link wraps           wrap the calls within the unit too
    goes through `ld -r` or `objcopy`                not run that step
    has an option that bitcode does not carry        lose the option

Symbols that assembly files, other objects or the script refer to are kept by lld itself.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.corpus.links.inputs import Draft
from compiler_opt.toolchain import process
from compiler_opt.toolchain.link.recipe import Archive, Edited, Input, ModuleObject, parts_of, walk
from compiler_opt.toolchain.link.regions import without_comments
from compiler_opt.toolchain.llvm import Llvm

_NAME = r'@(?:"(?:\\01)?([^"]*)"|([\w.$-]+))'
_DEFINITION = re.compile(rf"^(?:define [^@\n]*{_NAME}|{_NAME} = (?!extern))", re.MULTILINE)
_SECTION = re.compile(
    r'^(?:define |@).* section "([^"]*)"|^attributes .*-section(?:-name)?"="([^"]*)"', re.MULTILINE
)
_COMPILER_SECTIONS = re.compile(r"llvm\.metadata|\.text\.(startup|exit)|__llvm_.*")
_ASSEMBLY = re.compile(r'(?:^module | )asm (?:\w+ )*"([^"]*)"', re.MULTILINE)
_STATEMENT_END = re.compile(r"\\0A|;")
# A label with a name, or a directive whose effect outlasts its statement.
_DEFINES = re.compile(r"\s*([A-Za-z_.][\w.]*\s*:|\.(macro|set|equ|equiv|section|symver)\b)")
# These reach a compile's code generator, and bitcode does not carry them to the linker's.
_NOT_IN_BITCODE = {
    *("-mllvm", "-fno-zero-initialized-in-bss", "-femulated-tls", "-fno-use-init-array"),
    *("ropi", "rwpi", "ropi-rwpi"),
}
_SCRIPT_WORD = re.compile(r'[^\s"(){},;=]+')
_OWN_SECTION = re.compile(r"\.(?:text|s?rodata|s?data|s?bss)\.(.*[^*].*)")


@dataclass(frozen=True)
class Contents:
    """What a unit's IR shows."""

    names: frozenset[str]  # of the functions and variables that it defines
    sections: tuple[str, ...]  # those that its source asks for
    assembly: tuple[str, ...]  # its inline statements


def contents_of(llvm: Llvm, bitcode: Path) -> Contents:
    text = process.output_of([llvm.tool("llvm-dis"), bitcode, "-o", "-"], f"read {bitcode}")
    sections = ("".join(found) for found in _SECTION.findall(text))
    statements = (s for found in set(_ASSEMBLY.findall(text)) for s in _STATEMENT_END.split(found))
    return Contents(
        frozenset("".join(found) for found in _DEFINITION.findall(text)),
        tuple(sorted({name for name in sections if not _COMPILER_SECTIONS.fullmatch(name)})),
        tuple(sorted({statement.replace("\\09", " ") for statement in statements})),
    )


def hazards(
    contents: Mapping[str, Contents],
    arguments: Mapping[str, Sequence[str]],
    drafts: Collection[Draft],
) -> dict[str, str]:
    """Why each of some objects must stay out of LTO. `arguments` are those of each one's -cc1."""
    defined = frozenset().union(*(unit.names for unit in contents.values()))
    found = [pair for draft in drafts for pair in _in_link(draft, contents)]
    for path, unit in contents.items():
        found += ((path, why) for why in _in_unit(unit, defined))
        lost = sorted(_NOT_IN_BITCODE.intersection(arguments[path]))
        found += ((path, f"LTO would lose its option {flag}") for flag in lost)
    return {path: why for path, why in reversed(found) if path in contents}


def _in_unit(unit: Contents, defined: Collection[str]) -> Iterator[str]:
    for section in unit.sections:
        yield f"it has something in the section {section}"
    for statement in unit.assembly:
        if _DEFINES.match(statement):
            yield f"its assembly has `{statement.strip()}`"
        operands = re.findall(r"[A-Za-z_][\w.]*", re.sub(r"^\s*(\d+:)?\s*\S+", "", statement))
        yield from (f"its assembly names {name}" for name in operands if name in defined)


def _in_link(draft: Draft, contents: Mapping[str, Contents]) -> Iterator[tuple[str, str]]:
    def objects(given: Input) -> list[str]:
        return [part.name for part in parts_of([("", given)]) if isinstance(part, ModuleObject)]

    if draft.is_relocatable:
        yield from ((path, "it is part of a partial link") for path in draft.named(ModuleObject))
    wrapped = {option.value for option in draft.options if option.name == "wrap"}
    for path in contents.keys() & draft.named(ModuleObject):
        yield from ((path, f"the link wraps its {name}") for name in wrapped & contents[path].names)
    spellings: dict[str, list[str]] = {}  # by object: the names by which a script may know it
    for place, given in walk(draft.inputs.items()):
        for path in objects(given):
            spellings.setdefault(path, []).append(place)
            if isinstance(given, Edited):
                yield path, f"{os.path.basename(given.program)} changes its object"
        for name, member in given.members if isinstance(given, Archive) else ():
            for path in objects(member):
                spellings[path] += [f"{place}:{name}", f"{place}:"]
    scripts = " ".join(map(without_comments, draft.scripts.values()))
    for word in sorted(set(_SCRIPT_WORD.findall(scripts))):
        own_section = _OWN_SECTION.fullmatch(word)
        if word.strip("*:") in ("", ".o", "."):  # it takes LTO's object too
            continue
        for path in spellings.keys() & contents.keys():
            if fnmatch.filter(spellings[path], word) or (
                own_section and fnmatch.filter(contents[path].names, own_section[1])
            ):
                yield path, f"the linker script places {word}"
