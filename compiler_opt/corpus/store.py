"""Keeps each unit's IR with a stamp of what it was made from, so that only changes are redone.

Fresh IR goes into a work folder beside the corpus, which outlives an interruption. A finished
corpus carries the stamps, and serves the next extraction.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.corpus.builds.plan import Failure, LeftToGcc
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.compilers.driver import Kind
from compiler_opt.corpus.emit import Emitted, FrontEnd, OtherMeaning, UnitError
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain.clang_for_gcc import launch
from compiler_opt.toolchain.threads import Threads

STAMPS = ".stamps"
_VERSION = 1


@dataclass(frozen=True)
class Store:
    front_end: FrontEnd
    corpus: Path  # as an earlier extraction left it, if there was one
    work: Path

    def key(self, unit: Unit) -> str:
        recipe = (_VERSION, self.front_end.llvm.version, str(unit.directory), unit.arguments)
        before_link = self.front_end.pre_link and any("-flto" in word for word in unit.arguments)
        kind = self.front_end.compilers.kind(unit)
        marks = ["pre-link"] * before_link + [kind.name] * (kind not in (Kind.OURS, Kind.UNKNOWN))
        marks += [str(launch.VERSION)] * (kind is Kind.GCC)
        return hashlib.sha256(ascii((*recipe, unit.source, *marks)).encode()).hexdigest()[:32]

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
                if record["state"] == _state(record["read"]) and record["hash"] == files.sha256(
                    source
                ):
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
        record = {"file": bitcode.name, "hash": files.sha256(bitcode), "read": read, "state": state}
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


def obtain_all(
    store: Store, units: Sequence[Unit], jobs: int, strict: bool
) -> tuple[dict[Unit, Emitted], int, list[Failure]]:
    """The units that now have IR, how many compiles that took, and the failures."""
    alike = collections.defaultdict(list)  # a unit of several projects is compiled once
    for unit in units:
        alike[store.key(unit)].append(unit)
    emitted: dict[Unit, Emitted] = {}
    shared: dict[Emitted, Emitted] = {}
    failed: list[Failure] = []
    compiled = 0

    def obtain(group: list[Unit]) -> tuple[Emitted, bool] | UnitError:
        try:
            return store.obtain(group[0])
        except UnitError as error:
            return error

    with progress.stage("extracting", len(alike)) as stage, Threads(jobs) as threads:
        for group, outcome in zip(alike.values(), threads.map(obtain, alike.values()), strict=True):
            stage.advance()
            if not isinstance(outcome, UnitError):
                emitted.update(dict.fromkeys(group, shared.setdefault(outcome[0], outcome[0])))
                compiled += outcome[1] * len(group)
            elif strict:
                raise CompilerOptError(
                    f"cannot compile {group[0].source_path}:\n{outcome.message}",
                    "check the flags, and that the target's headers are installed",
                )
            else:
                kind = LeftToGcc if isinstance(outcome, OtherMeaning) else Failure
                failed.append(kind(group[0].source_path, outcome.message))
    return emitted, compiled, failed


def link_or_copy(source: files.StrPath, target: files.StrPath) -> None:
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _state(paths: Sequence[str]) -> str:
    marks = [(status.st_mtime_ns, status.st_size) for status in map(os.stat, paths)]
    return hashlib.sha256(repr(marks).encode()).hexdigest()
