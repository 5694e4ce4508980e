"""Files that travel to a worker once: named by their contents, and kept in its cache folder.

A file is checked at each use, and sent again if it is damaged or gone. Unused modules are deleted
after 14 days, and unused models after an hour.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import zstandard

from compiler_opt import files
from compiler_opt.errors import CompilerOptError

# Seconds that an unused file is kept. Training makes a new model at every iteration.
_LIFETIMES = {".file": 14 * 24 * 3600, ".model": 3600}


@dataclass(frozen=True)
class Blob:
    """On the coordinator: something that a worker may need."""

    name: str
    source: Path | bytes

    def packed(self) -> bytes:
        data = self.source if isinstance(self.source, bytes) else self.source.read_bytes()
        if isinstance(self.source, Path) and _digest(data) != Path(self.name).stem:
            raise CompilerOptError(
                f"{self.source} changed during the run", "run the command again once it is stable"
            )
        return zstandard.compress(data)


def file_blob(path: Path) -> Blob:
    return Blob(f"{_digest(path.read_bytes())}.file", path)


@functools.lru_cache(maxsize=32)
def model_blob(model: bytes) -> Blob:
    return Blob(f"{_digest(model)}.model", model)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def folder() -> Path:
    return (files.cache_folder() / "cluster").absolute()


def store(packed: Mapping[str, bytes]) -> None:
    for name, data in packed.items():
        with files.new_file(folder() / name) as partial:
            partial.write_bytes(zstandard.decompress(data))


def is_intact(name: str) -> bool:
    """Whether the cache has this file, unchanged. Asking counts as a use."""
    path = folder() / name
    try:
        os.utime(path)
        return _digest(path.read_bytes()) == path.stem
    except FileNotFoundError:
        return False


def sweep() -> set[str]:
    """Deletes the files that have gone unused for long, and gives the names of the rest."""
    folder().mkdir(parents=True, exist_ok=True)
    kept = set()
    for path in folder().iterdir():
        with contextlib.suppress(FileNotFoundError, KeyError):
            if time.time() - path.stat().st_mtime > _LIFETIMES[path.suffix]:
                path.unlink()
            else:
                kept.add(path.name)
    return kept
