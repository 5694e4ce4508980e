"""The bytes that ordinary flags save in a build, so that a policy is credited only with its own."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec

from compiler_opt import files, progress
from compiler_opt.corpus.builds.plan import SIZE_LEVELS
from compiler_opt.corpus.emit import Emitted
from compiler_opt.corpus.links.inputs import Draft, Unusable
from compiler_opt.corpus.route.search import SECTION_FLAGS, Changes, Router
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1
from compiler_opt.toolchain.link.replay import Linked
from compiler_opt.toolchain.readers import read_sizes

NAME = "free_bytes.json"
_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Row:
    """One real link of all shipped artefacts. It has the changes of the rows before it too."""

    change: str
    flags: str  # what gets it; empty if the build has it already
    bytes: int | None  # None if it cannot be built
    why_not: str | None = None


class _Stored(msgspec.Struct):
    format_version: int
    inputs: str  # the digest of all that the rows depend on
    rows: tuple[Row, ...]


def write(
    folder: Path,
    earlier: Path,
    router: Router,
    drafts: Mapping[str, Draft],
    shipped: Collection[str],
    units: Collection[Emitted],
) -> None:
    """Adds the table to the new corpus `folder`. It is that of `earlier` if nothing has changed.

    `drafts` are the build's own links, by output, and `units` its modules.
    """
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and ".stamps" not in path.parts:
            digest.update(files.sha256(path).encode())
    try:
        stored = _read(earlier)
    except CompilerOptError:
        stored = None
    if stored is None or stored.inputs != digest.hexdigest():
        with progress.stage("linking with other flags"):
            rows = tuple(_rows(router, drafts, shipped, units))
        stored = _Stored(_VERSION, digest.hexdigest(), rows)
    files.write_json(folder / NAME, msgspec.to_builtins(stored))


def read(corpus: Path) -> tuple[Row, ...]:
    """No rows, unless `write` has left them in this corpus."""
    stored = _read(corpus)
    return stored.rows if stored else ()


def as_it_is(size: int, is_gcc: bool) -> Row:
    return Row("the build as it is" + ", by GCC" * is_gcc, "", size)


def _read(corpus: Path) -> _Stored | None:
    path, fix = corpus / NAME, "extract the corpus again"
    if not path.exists():
        return None
    return files.load(path, _Stored, fix, _VERSION)


def _rows(
    router: Router,
    drafts: Mapping[str, Draft],
    shipped: Collection[str],
    units: Collection[Emitted],
) -> Iterator[Row]:
    def size(images: Mapping[str, Linked]) -> int:
        return sum(read_sizes(images[output].binary).shipped_bytes() for output in shipped)

    is_gcc = any(map(router.is_gcc, router.units))
    built = [unit.as_built for unit in router.units.values()]
    gcc_lto = any(map(router.originals.has_gcc_lto, router.units))
    links = [draft for draft in drafts.values() if not draft.is_relocatable]
    is_wasm = any(draft.linker.is_wasm for draft in links)
    collects = is_wasm or (
        all(set(SECTION_FLAGS[:2]) <= set(unit.arguments) for unit in units)
        and all(draft.value("gc-sections") is not None for draft in links)
    )
    folds = is_wasm or all(draft.value("icf") in ("safe", "all") for draft in links)
    for_size = [u for u in router.units.values() if cc1.opt_level(u.arguments) in SIZE_LEVELS]
    has_level = not is_gcc and all(cc1.opt_level(unit.as_built) == "Oz" for unit in for_size)
    has_lto = gcc_lto or all({"-flto", "-flto=full"}.intersection(words) for words in built)
    section_flags = ["-ffunction-sections -fdata-sections -Wl,--gc-sections"] * (not collects)
    section_flags += ["-fuse-ld=lld -Wl,--icf=safe,-O2"] * (not folds)
    is_thin = not is_gcc and any("-flto=thin" in words for words in built)
    steps = (
        ("with clang's -Oz" if is_gcc else "with -Oz", "-Oz" * (not has_level)),
        ("with section collection and safe folding", " ".join(section_flags)),
        ("with LTO", "" if has_lto else "-flto" if is_thin else "-flto, or --lto full"),
    )
    changes = Changes(lto="full" if gcc_lto else None)
    wanted = (
        lambda c: dataclasses.replace(c, smallest_level=True),
        lambda c: dataclasses.replace(c, collects=not collects, folds=not folds),
        lambda c: dataclasses.replace(c, lto="full", folds=not folds),
    )
    try:
        last = size(router.originals.images)
    except Unusable as error:
        yield Row("the build as it is", "", None, min(error.causes.values()))
        return
    yield as_it_is(last, is_gcc)
    if not for_size:
        yield Row(steps[0][0], "", None, "the build is optimised for speed")
    for (change, flags), change_of in list(zip(steps, wanted, strict=True))[not for_size :]:
        try:
            if flags:
                last = size(router.route(change_of(changes)).images)
                changes = change_of(changes)
            yield Row(change, flags, last)
        except Unusable as error:
            yield Row(change, flags, None, min(error.causes.values()))
        except CompilerOptError as error:
            yield Row(change, flags, None, error.message)
