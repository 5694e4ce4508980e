"""The one rule for every output: replace only what we can tell that we wrote, or an empty file.

A command calls `require_replaceable` before it starts work. Then it writes a file with
`files.new_file`, and a folder with `new_folder`, which keeps whatever else the folder holds.

Without `force`, a command refuses a file or folder that is not ours, one of its own inputs, and a
folder of ours in which the user edited a file or added one under a name that we may need. With it,
just the files whose names are needed are replaced. Another output of the same command, a device and
a pipe are always refused. A folder with only hidden entries or `lost+found` counts as empty.

A symbolic link given as an output is followed and kept. One inside a folder counts as the user's
file, and is never followed.

A folder is swapped for the new one in a single step. If it holds the user's files, is a mount point
or is the working directory, it stays in place and our files are replaced one by one, once all are
ready. After a kill during those renames, the command must be run again.
"""

from __future__ import annotations

import contextlib
import contextvars
import fnmatch
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import unmarked
from compiler_opt.outputs.kinds import File, Folder

FORMAT_VERSION = 1
_UNCHECKED = ""  # in place of a digest
_FOLDER = "folder"  # likewise
_ELSEWHERE = "move it, name another output, or add --force to replace it"
_forced = contextvars.ContextVar("forced", default=False)


class _Manifest(msgspec.Struct):
    format_version: int
    files: dict[str, str]  # SHA-256 by path from the folder


@dataclass
class _Contents:
    """What a folder holds, by path from it. A folder of the user's is one entry."""

    listed: dict[str, str]  # as in its manifest
    ours: list[str] = field(default_factory=list)  # a folder comes after what it holds
    others: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)  # those of `others` that we once wrote


@contextlib.contextmanager
def forcing(force: bool) -> Iterator[None]:
    """Gives `force` to every stage that runs inside the block."""
    token = _forced.set(force or _forced.get())
    try:
        yield
    finally:
        _forced.reset(token)


def require_replaceable(
    *outputs: tuple[files.StrPath | None, File | Folder],
    inputs: Iterable[object] = (),
    force: bool = False,
) -> None:
    """Refuses outputs that would cost the user a file, or that cannot be written.

    An output is a path, or None if it was not asked for, and its kind. The paths in `inputs`,
    and in its lists, must lie outside every output. Symbolic links are followed.
    """
    given = [(Path(path), kind) for path, kind in outputs if path is not None]
    for (first, _), (second, _) in itertools.permutations(given, 2):
        if _within(first, second):
            raise CompilerOptError(
                f"the outputs {first} and {second} would overwrite each other",
                "give each a name of its own",
            )
    for path, kind in given:
        _require_writable(path, isinstance(kind, Folder))
    if force or _forced.get():
        return
    sources = list(_existing_paths(inputs))
    for path, kind in given:
        if source := next((source for source in sources if _within(source, path)), None):
            raise CompilerOptError(
                f"the output {path} is or holds the input {source}, which would be lost",
                "name another output, or add --force",
            )
        if isinstance(kind, Folder):
            _require_our_folder(path, kind)
        elif not (_is_vacant(files.real(path)) or kind.describes(path)):
            raise CompilerOptError(
                f"{path} is no {kind.name} that compiler-opt wrote, and would be lost", _ELSEWHERE
            )


def require_run_folder(
    folder: Path,
    is_run: bool,
    products: Mapping[str, File | Folder],
    inputs: Iterable[object] = (),
) -> None:
    """Refuses a folder that is neither a run nor new, or that has a file in a product's place."""
    _require_writable(folder, is_folder=True)
    if not is_run and not _forced.get():
        _require_unused(folder, "run", os.listdir(folder) if folder.exists() else ())
    require_replaceable(*((folder / name, kind) for name, kind in products.items()), inputs=inputs)


@contextlib.contextmanager
def new_folder(path: files.StrPath, kind: Folder, force: bool = False) -> Iterator[Path]:
    """An empty folder to fill. If the block succeeds, its files take the place of ours in `path`.

    That is one step, unless `path` is a mount point, is the working directory, or holds other
    files. Those never move, so ours are then replaced one by one.
    """
    require_replaceable((path, kind), force=force)
    folder = files.real(path)
    with files.draft_folder(folder) as draft:
        yield draft
        written = {name: _digest(draft, name) for name in _tree(draft)}
        _write_manifest(draft, kind, written)
        contents = _survey(folder, kind)
        if contents.others or not files.swap_in(draft, folder):
            in_the_way = [name for name in written if _is_in_the_way(name, draft, folder, contents)]
            if in_the_way and not (force or _forced.get()):
                raise _would_be_lost(folder, in_the_way[0], contents)
            _merge(draft, folder, kind, written, contents)


def _existing_paths(values: Iterable[object]) -> Iterator[Path]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _existing_paths(value)
        elif isinstance(value, str | os.PathLike) and os.path.exists(value):
            yield Path(value)


def _within(inner: Path, outer: Path) -> bool:
    return files.real(inner).is_relative_to(files.real(outer))


def _is_vacant(path: Path) -> bool:
    return not path.is_symlink() and (
        not path.exists() or (path.is_file() and not path.stat().st_size)
    )


def _require_writable(path: Path, is_folder: bool) -> None:
    place = files.real(path)
    if place.is_symlink():
        raise CompilerOptError(f"{path} is a loop of symbolic links", "name another output")
    if path.exists() and not (path.is_dir() if is_folder else path.is_file()):
        found = "a folder" if path.is_dir() else "a file" if path.is_file() else "a device or pipe"
        wanted = "folder" if is_folder else "file"
        raise CompilerOptError(f"{path} is {found}", f"give the name of a {wanted} to write")
    parent = next(p for p in [*[place] * is_folder, *place.parents] if p.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        cause = "is read-only" if parent.is_dir() else "is not a folder"
        raise CompilerOptError(f"cannot write {path}: {parent} {cause}", "name another output")


def _require_our_folder(folder: Path, kind: Folder) -> None:
    contents = _survey(folder, kind)
    if not contents.listed:
        _require_unused(folder, kind.name, contents.others)
    for name in contents.others:
        reserved = any(fnmatch.fnmatchcase(name, pattern) for pattern in kind.reserved)
        if (reserved or name in contents.edited) and not _is_vacant(folder / name):
            raise _would_be_lost(folder, name, contents)


def _require_unused(folder: Path, what: str, names: Iterable[str]) -> None:
    """A new repository or file system counts as an empty folder."""
    for name in sorted(names):
        if not (name.startswith(".") or name == "lost+found" or _is_vacant(folder / name)):
            raise CompilerOptError(
                f"{folder} already holds other files, such as {name}, and no {what} that "
                "compiler-opt wrote; some would be lost if their names were needed",
                "give a new or empty folder, or add --force to write among them",
            )


def _would_be_lost(folder: Path, name: str, contents: _Contents) -> CompilerOptError:
    edited = name in contents.edited
    cause = "has changed since compiler-opt wrote it" if edited else "is not from compiler-opt"
    return CompilerOptError(f"{folder / name} {cause}, and would be lost", _ELSEWHERE)


def _survey(folder: Path, kind: Folder) -> _Contents:
    contents = _Contents(_listed(folder, kind))
    parents = {str(parent) for name in contents.listed for parent in Path(name).parents}

    def visit(prefix: str) -> None:
        for entry in sorted(os.scandir(folder / prefix), key=lambda entry: entry.name):
            name, digest = prefix + entry.name, contents.listed.get(prefix + entry.name)
            if name == kind.manifest or files.is_partial(name):
                continue
            was_folder = name in parents or digest in (_FOLDER, _UNCHECKED)
            if was_folder and entry.is_dir(follow_symlinks=False):
                visit(f"{name}/")
                contents.ours.append(name)
            elif digest is None or not entry.is_file(follow_symlinks=False):
                contents.others.append(name)
            elif digest == _UNCHECKED or _is_vacant(Path(entry)) or digest == _digest(folder, name):
                contents.ours.append(name)
            else:
                contents.others.append(name)
                contents.edited.append(name)

    if folder.exists():
        visit("")
    return contents


def _listed(folder: Path, kind: Folder) -> dict[str, str]:
    """What we wrote in the folder. What cannot be read proves nothing."""
    path = folder / kind.manifest
    with contextlib.suppress(CompilerOptError):
        return files.load(path, _Manifest, newest=FORMAT_VERSION).files
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        return dict.fromkeys(unmarked.files_in(folder, kind.name), _UNCHECKED)
    return {}


def _write_manifest(folder: Path, kind: Folder, listed: Mapping[str, str]) -> None:
    with files.new_file(folder / kind.manifest) as partial:
        partial.write_text(
            json.dumps(
                {"format_version": FORMAT_VERSION, **kind.as_json, "files": listed}, indent=0
            )
        )


def _tree(folder: Path) -> list[str]:
    """Every path under `folder`; a folder comes before what it holds."""
    return [str(path.relative_to(folder)) for path in sorted(folder.rglob("*"))]


def _digest(folder: Path, name: str) -> str:
    """Nobody edits bitcode or our hidden bookkeeping, so a change there is only damage."""
    if (folder / name).is_dir():
        return _FOLDER
    unchecked = name.startswith(".") or name.endswith(".bc")
    return _UNCHECKED if unchecked else files.sha256(folder / name)


def _is_in_the_way(name: str, draft: Path, folder: Path, contents: _Contents) -> bool:
    """Whether writing `name` would remove something of the user's."""
    there = folder / name
    if _is_vacant(there):
        return False
    if there.is_dir() and not there.is_symlink():
        inside = (other for other in contents.others if f"{other}/".startswith(f"{name}/"))
        return not (draft / name).is_dir() and any(inside)
    return name not in contents.listed or there.is_symlink() or name in contents.edited


def _merge(
    draft: Path, folder: Path, kind: Folder, written: Mapping[str, str], contents: _Contents
) -> None:
    # Should we be killed halfway, both the old files and the new are known to be ours.
    _write_manifest(folder, kind, dict.fromkeys([*contents.ours, *written], _UNCHECKED))
    for name in contents.ours:
        if name not in written:
            with contextlib.suppress(OSError):  # a folder that the user also put a file in
                (os.rmdir if (folder / name).is_dir() else os.unlink)(folder / name)
    for name in written:
        source, target = draft / name, folder / name
        is_folder = target.is_dir() and not target.is_symlink()
        if not source.is_dir():
            if is_folder:
                shutil.rmtree(target)
            source.replace(target)
        elif not is_folder:
            target.unlink(missing_ok=True)
            target.mkdir()
    (draft / kind.manifest).replace(folder / kind.manifest)
    files.remove_partials(folder)
