"""Reading what users write, and writing so that a crash loses nothing."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from compiler_opt.errors import CompilerOptError

StrPath = str | os.PathLike[str]
T = TypeVar("T")

# Field types for `decode`.
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
Positive = Annotated[int, msgspec.Meta(ge=1, lt=1 << 32)]
Word = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]  # fit for a path or an argument

MAX_TEXT_BYTES = 256 << 20
_PARTIAL = ".partial-"


def cache_folder() -> Path:
    """Where downloads and built plugins are kept."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "compiler-opt").absolute()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder, which is deleted after the block."""
    with tempfile.TemporaryDirectory(prefix="compiler-opt-") as folder:
        yield Path(folder)


def as_list(given: StrPath | Sequence[StrPath] | None) -> list[StrPath]:
    """The paths in an argument that may be one path, several or None."""
    return [given] if isinstance(given, str | os.PathLike) else list(given or ())


def open_text(path: Path, errors: str = "strict", newline: str | None = None) -> io.TextIOWrapper:
    """Opens a text file however an editor saved it: UTF-8 or UTF-16, any line ending."""
    file = path.open("rb")
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors, newline)


def read_text(path: Path, fix: str | None = None, **how: str) -> str:
    """The whole of a text file. `how` is passed to `open_text`."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise CompilerOptError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MiB", fix)
        with open_text(path, **how) as file:
            return file.read()
    except OSError as error:
        raise CompilerOptError(f"cannot read {path}: {error.strerror}", fix) from None
    except UnicodeDecodeError as error:
        raise CompilerOptError(
            f"{path} is not UTF-8 text (at byte {error.start})", fix or "save it as UTF-8"
        ) from None


def read_json(path: Path, fix: str | None = None) -> Any:
    text = read_text(path, fix)
    if not text.strip():
        raise CompilerOptError(f"{path} is empty", fix)
    try:
        return json.loads(text)
    except RecursionError:
        raise CompilerOptError(f"{path} is nested too deeply to be read as JSON", fix) from None
    except ValueError as error:
        raise CompilerOptError(f"{path} is not valid JSON: {error}", fix) from None


def decode(data: Any, kind: type[T], origin: object, fix: str | None = None, newest: int = 0) -> T:
    """Parsed JSON as a `kind`: a msgspec Struct, a dataclass or a container of them.

    An error names `origin` and the value of the wrong type or range. If `newest` is given, data
    whose "format_version" or "version" is higher is refused as the work of a later release.
    """
    version = data.get("format_version", data.get("version")) if isinstance(data, dict) else None
    if newest and isinstance(version, int) and version > newest:
        raise CompilerOptError(
            f"{origin} has version {version}, and this compiler-opt reads up to {newest}",
            "upgrade compiler-opt",
        )
    try:
        return msgspec.convert(data, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise CompilerOptError(f"{origin} is damaged: {error}", fix) from None


def load(path: Path, kind: type[T], fix: str | None = None, newest: int = 0) -> T:
    """Reads a JSON file, and checks it as `decode` does."""
    return decode(read_json(path, fix), kind, path, fix, newest)


def write_json(path: Path, value: Any) -> None:
    with new_file(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def real(path: StrPath) -> Path:
    """The absolute path that `path` leads to, through any symbolic links."""
    return Path(os.path.realpath(path))


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:8]}-{path.name[-50:]}")


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """A failed write does not say which file it was; this adds the name."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or _PARTIAL in str(error.filename)):
            error.filename, error.filename2 = str(path), None
        raise


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """A path to write beside `path`, which replaces it only if the block succeeds."""
    if path.is_dir():
        raise CompilerOptError(f"{path} is a folder", "give the name of a file to write")
    partial = _beside(real(path))
    try:
        with _naming(path):
            yield partial
            os.replace(partial, real(path))
    finally:
        partial.unlink(missing_ok=True)


def made_once(path: Path, make: Callable[[Path], object]) -> Path:
    """A cached file or folder, which `make` writes again if it was deleted or damaged.

    Of the processes that miss it at once, one calls `make` and the rest wait.
    """
    record = path.with_name(f"{path.name}.sha256")

    def is_intact(expected: bytes | None = None) -> bool:
        try:
            return (expected or record.read_bytes()) == _checksum(path)
        except OSError:
            return False

    if not is_intact():
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_suffix(".lock")
        with lock.open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            if not is_intact():
                for leftover in path.parent.glob(f"{_PARTIAL}*-{lock.name}"):
                    shutil.rmtree(leftover)
                with draft_folder(lock) as draft, _naming(path):
                    made = (draft / path.name).absolute()
                    make(made)
                    checksum = _checksum(made)
                    if not is_intact(checksum):  # else only its record was lost
                        if path.is_dir() or (made.is_dir() and path.exists()):
                            path.rename(draft / "damaged")
                        made.replace(path)
                    record.write_bytes(checksum)
    return path


def _checksum(path: Path) -> bytes:
    """A hash of a file, or of the names and contents of a folder's files."""
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if not file.is_dir():
            status = file.stat()
            content = _sha256_as_of(file, status.st_ino, status.st_size, status.st_ctime_ns)
            digest.update(bytes(file.relative_to(path)) + content.encode())
    return digest.hexdigest().encode()


@functools.lru_cache(maxsize=1 << 15)
def _sha256_as_of(path: Path, *_status: int) -> str:
    return sha256(path)


@contextlib.contextmanager
def exclusively(lock: Path, busy: str) -> Iterator[None]:
    """Holds a lock file, or fails with `busy`. The system lets go if this process is killed."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CompilerOptError(busy, "wait for it to end, or give another --out") from None
        yield


@contextlib.contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, on the file system where the folder `path` is or will be."""
    draft = _beside(path / path.name if path.is_dir() else path)
    try:
        with _naming(path):
            draft.mkdir()
            yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def swap_in(draft: Path, path: Path) -> bool:
    """Makes `draft` the folder `path`, and deletes the old one. False if `path` cannot move."""
    if not path.exists():
        draft.rename(path)
        return True
    with contextlib.suppress(FileNotFoundError):
        if Path.cwd().is_relative_to(path):
            return False
    outside = _beside(path)
    try:
        draft.rename(outside)
    except OSError:  # a mount point, or a read-only parent
        return False
    try:
        shutil.copymode(path, outside)
        _exchange(outside, path)
    finally:
        shutil.rmtree(outside, ignore_errors=True)
    return True


def _exchange(first: Path, second: Path) -> None:
    """Swaps two folders; in one step where the file system can."""
    at_cwd, exchange = -100, 2
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename and rename(at_cwd, bytes(first), at_cwd, bytes(second), exchange) == 0:
        return
    aside = _beside(second)
    second.rename(aside)
    first.rename(second)
    aside.rename(first)


def is_partial(name: str) -> bool:
    """Whether this is the name of something that is half written."""
    return bool(re.match(rf"{re.escape(_PARTIAL)}[0-9a-f]{{8}}-", name))


def remove_partials(folder: Path) -> None:
    """Deletes what a killed process left half written."""
    for leftover in [path for path in folder.glob(".*") if is_partial(path.name)]:
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()
