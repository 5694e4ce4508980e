"""Keeps each unit's IR with a stamp of what it was made from, so that only changes are redone.

Fresh IR goes into a work folder beside the corpus, which outlives an interruption. A finished
corpus carries the stamps, and serves the next extraction.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.emit import Emitted, FrontEnd
from compiler_opt.errors import CompilerOptError

STAMPS = ".stamps"
_VERSION = 1


@dataclass(frozen=True)
class Store:
    front_end: FrontEnd
    corpus: Path  # as an earlier extraction left it, if there was one
    work: Path

    def key(self, unit: Unit) -> str:
        recipe = (_VERSION, self.front_end.llvm.version, str(unit.directory), unit.arguments)
        return hashlib.sha256(ascii((*recipe, unit.source)).encode()).hexdigest()[:32]

    def bitcode(self, unit: Unit) -> Path:
        return self.work / f"{self.key(unit)}.ir"

    def obtain(self, unit: Unit) -> tuple[Emitted, bool]:
        """Puts the unit's IR at `bitcode(unit)`. Also says whether it had to be compiled."""
        bitcode = self.bitcode(unit)
        stamp = bitcode.with_suffix(".json")
        for folder, earlier in (
            (self.work, stamp),
            (self.corpus, self.corpus / STAMPS / stamp.name),
        ):
            # A stamp that cannot be read is only a reason to compile again.
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                record = json.loads(earlier.read_bytes())
                source = folder / record["file"]
                if record["state"] == _state(record["read"]) and record["hash"] == digest(source):
                    emitted = Emitted(
                        tuple(record["arguments"]), record["lto"], tuple(record["dropped"])
                    )
                    if source != bitcode:
                        link_or_copy(source, bitcode)
                        stamp.write_text(json.dumps({**record, "file": bitcode.name}))
                    return emitted, False
        started = time.time_ns()
        with files.new_file(bitcode) as partial:
            emitted, read = self.front_end.emit(unit, partial)
        state = None
        with contextlib.suppress(OSError):
            if not any(started <= os.stat(path).st_mtime_ns <= time.time_ns() for path in read):
                state = _state(read)  # else a file was edited meanwhile
        record = {"file": bitcode.name, "hash": digest(bitcode), "read": read, "state": state}
        stamp.write_text(json.dumps({**record, **vars(emitted)}))
        return emitted, True

    def publish(self, unit: Unit, folder: Path, name: str | None) -> None:
        """Puts the IR into a new corpus as the file `name`, or only among the stamps."""
        bitcode = self.bitcode(unit)
        stamp = bitcode.with_suffix(".json")
        name = name or f"{STAMPS}/{bitcode.name}"
        link_or_copy(bitcode, folder / name)
        record = {**json.loads(stamp.read_bytes()), "file": name}
        (folder / STAMPS / stamp.name).write_text(json.dumps(record))


@contextlib.contextmanager
def open_store(front_end: FrontEnd, corpus: Path) -> Iterator[Store]:
    """The work folder stays only if the block is interrupted, or the disk fails it."""
    work = corpus.with_name(f".{corpus.name}.unfinished")
    if corpus.is_dir() and (os.path.ismount(corpus) or not os.access(corpus.parent, os.W_OK)):
        work = corpus / work.name
    with files.exclusively(work / "lock", f"another extraction is writing {corpus}"):
        try:
            yield Store(front_end, corpus, work)
        except CompilerOptError:
            shutil.rmtree(work)
            raise
        shutil.rmtree(work)


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _state(paths: Sequence[str]) -> str:
    marks = [(status.st_mtime_ns, status.st_size) for status in map(os.stat, paths)]
    return hashlib.sha256(repr(marks).encode()).hexdigest()
