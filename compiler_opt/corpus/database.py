"""Reads compile_commands.json, an entry at a time."""

from __future__ import annotations

import codecs
import io
import os
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ijson

from compiler_opt.corpus import shell
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath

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


def find_database(path: StrPath) -> Path:
    """The database itself, given it or its build folder."""
    given = Path(os.path.abspath(path))
    if not given.is_dir():
        return given
    for folder in (given, given / "build"):
        if (folder / NAME).exists():
            return folder / NAME
    raise CompilerOptError(f"{given} holds no {NAME}", _HOW_TO_MAKE)


def read_entries(path: Path) -> Iterator[Entry]:
    count = 0
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CompilerOptError(
                f"{path} is over the limit of {MAX_BYTES >> 20} MiB", "split the database"
            )
        with path.open("rb") as file:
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


def _as_utf8(path: Path, file: io.BufferedReader) -> Any:
    """Something with a `read` that gives UTF-8."""
    head = file.peek(4096)
    if not head.removeprefix(codecs.BOM_UTF8).strip() and len(head) < 4096:
        raise CompilerOptError(f"{path} is empty", _HOW_TO_MAKE)
    if head.startswith((b"\x7fELF", b"BC\xc0\xde", b"!<arch>")):
        kind = "bitcode" if head.startswith(b"BC") else "a linked binary or an object file"
        fix = "give the folder that holds it" if head.startswith(b"BC") else _HOW_TO_MAKE
        raise CompilerOptError(f"{path} is {kind}, not a compilation database", fix)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = io.TextIOWrapper(file, "utf-16")  # as PowerShell redirects
        return types.SimpleNamespace(read=lambda size: text.read(size // 4).encode())
    if head.startswith(codecs.BOM_UTF8):
        file.read(len(codecs.BOM_UTF8))
    return file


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


def _entry(path: Path, number: int, item: Any) -> Entry:
    def fault(cause: str) -> CompilerOptError:
        return CompilerOptError(
            f"{path}, entry {number}: {cause}",
            'an entry needs "directory", "file", and "command" or "arguments"',
        )

    if not isinstance(item, dict):
        raise fault("it is not an object")
    for key in ("directory", "file"):
        if not isinstance(item.get(key), str):
            raise fault(f'"{key}" is missing, or is not text')
    words = item.get("arguments")
    if words is None:
        if not isinstance(item.get("command"), str):
            raise fault("it has no command")
        try:
            words = shell.split(item["command"])
        except ValueError as error:
            raise fault(f"the command cannot be read: {error}") from None
    elif not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise fault('"arguments" is not a list of strings')
    if "\0" in "".join([item["directory"], item["file"], *words]):
        raise fault("it holds a NUL character")
    directory = os.path.join(os.path.dirname(path), item["directory"])
    return Entry(directory, item["file"], words)
