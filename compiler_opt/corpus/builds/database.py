"""Reads compile_commands.json, an entry at a time.

An entry may have `command` or `arguments`. The file may be UTF-8 or UTF-16, with a byte-order mark
or CRLF. Past 2 GiB, 1,000,000 entries or 32 levels of JSON it is refused before any compile.
"""

from __future__ import annotations

import io
import itertools
import os
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ijson
import msgspec

from compiler_opt import files
from compiler_opt.corpus.builds import shell
from compiler_opt.errors import CompilerOptError

NAME = "compile_commands.json"
MAX_BYTES = 2 << 30
MAX_ENTRIES = 1_000_000
MAX_DEPTH = 32

_HOW_TO_MAKE = (
    f"have the build write {NAME}: cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON, meson setup, "
    "ninja -t compdb, or bear -- make"
)


@dataclass(frozen=True, slots=True)
class Entry:
    directory: str  # absolute
    file: str  # as the database spells it
    words: list[str]  # the whole command line


class _Item(msgspec.Struct):
    directory: files.Word
    file: files.Word
    command: files.Word | None = None
    arguments: list[files.Word] | None = None


def read_entries(path: Path) -> Iterator[Entry]:
    count = 0
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CompilerOptError(
                f"{path} is over the limit of {MAX_BYTES >> 20} MiB", "split the database"
            )
        with files.open_text(path, "surrogateescape", "") as file:
            for count, item in enumerate(_items(path, _as_utf8(path, file)), 1):
                if count > MAX_ENTRIES:
                    raise CompilerOptError(
                        f"{path} is over the limit of {MAX_ENTRIES:,} entries", "split the database"
                    )
                yield _entry(path, count, item)
    except OSError as error:
        raise CompilerOptError(f"cannot read {path}: {error.strerror}", _HOW_TO_MAKE) from None
    except (ijson.JSONError, UnicodeError) as error:
        text = error.args[0] if isinstance(error, ijson.JSONError) else str(error)
        cause = (text.decode(errors="replace") if isinstance(text, bytes) else text).splitlines()[0]
        raise CompilerOptError(
            f"{path} is not valid JSON, at entry {count + 1}: {cause}", _HOW_TO_MAKE
        ) from None
    if not count:
        raise CompilerOptError(
            f"{path} lists no commands", f"{_HOW_TO_MAKE} (Bear sees only what is really rebuilt)"
        )


def _as_utf8(path: Path, text: io.TextIOWrapper) -> Any:
    """Something with a `read` that gives UTF-8, as ijson wants it."""
    head = text.read(4096)
    if not head.strip() and len(head) < 4096:
        raise CompilerOptError(f"{path} is empty", _HOW_TO_MAKE)
    if head.startswith(("\x7fELF", "\0asm", "BC\udcc0", "!<arch>")):
        kind = "bitcode" if head.startswith("BC") else "a linked binary or an object file"
        fix = "give the folder that holds it" if head.startswith("BC") else _HOW_TO_MAKE
        raise CompilerOptError(f"{path} is {kind}, not a compilation database", fix)
    chunks = itertools.chain([head], iter(lambda: text.read(1 << 14), ""))
    utf8 = (chunk.encode(errors="surrogateescape") for chunk in chunks)
    return types.SimpleNamespace(read=lambda size: next(utf8, b"") if size else b"")


def _items(path: Path, file: IO[bytes]) -> Iterator[Any]:
    """The elements of the outer list."""
    events = ijson.basic_parse(file, use_float=True)
    if next(events)[0] != "start_array":
        raise CompilerOptError(f"{path} is not a list of compile commands", _HOW_TO_MAKE)
    depth, builder = 0, ijson.ObjectBuilder()
    for event, value in events:
        if event in ("start_array", "start_map"):
            depth += 1
            if depth >= MAX_DEPTH:
                raise CompilerOptError(
                    f"{path} is nested deeper than the limit of {MAX_DEPTH} levels", _HOW_TO_MAKE
                )
        elif event in ("end_array", "end_map"):
            depth -= 1
        if depth >= 0:
            builder.event(event, value)
        if depth == 0:
            yield builder.value
            builder = ijson.ObjectBuilder()


def _entry(path: Path, number: int, data: Any) -> Entry:
    origin = f"{path}, entry {number}"
    fix = 'an entry needs "directory", "file", and "command" or "arguments"'
    item = files.decode(data, _Item, origin, fix)
    words = item.arguments
    if words is None:
        if item.command is None:
            raise CompilerOptError(f"{origin}: it has no command", fix)
        try:
            words = shell.split(item.command)
        except ValueError as error:
            raise CompilerOptError(f"{origin}: the command cannot be read: {error}", fix) from None
    return Entry(os.path.join(os.path.dirname(path), item.directory), item.file, words)
