"""What a link is made of: a linker, its arguments, and the file at each path that they name."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from compiler_opt.files import Word


class _Part(msgspec.Struct, frozen=True, tag_field="kind"):
    name: Word


class ModuleObject(_Part, frozen=True, tag="module"):
    """The object file of the module `name`."""


class Rebuilt(_Part, frozen=True, tag="artefact"):
    """The output of the project's link for the artefact `name`."""


class Captured(_Part, frozen=True, tag="file"):
    """A file that no policy changes, such as a system library. `name` is its digest."""


class Script(_Part, frozen=True, tag="script"):
    """A captured linker script. `name` is its digest."""


Part = ModuleObject | Rebuilt | Captured | Script


class Archive(msgspec.Struct, frozen=True, tag_field="kind", tag="archive"):
    """A static library that is made anew for each link."""

    members: tuple[tuple[Word, Input], ...]  # by name, which in a thin archive is a path
    thin: bool = False


class Edited(msgspec.Struct, frozen=True, tag_field="kind", tag="edited"):
    """An object or an archive after the build's objcopy or strip has changed it in place."""

    given: Input
    program: Word
    arguments: tuple[Word, ...]  # without the file to change
    reads: tuple[tuple[Word, Input], ...] = ()  # by path: the files that the arguments name


Input = Part | Archive | Edited


class Link(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    """One run of a linker. Every path in it is relative to the folder where it runs."""

    artefact: Word  # the output's path from the build folder
    modules: tuple[Word, ...]  # those that it may take, in link order
    needs: tuple[Word, ...] = ()  # artefacts of the project that it links against
    shipped: bool = True  # if not, it is only linked because another needs it
    folds: bool = False  # identical code
    lto: bool = False  # some module is bitcode
    estimate: str | None = None  # what is assumed, if this is not the build's own link
    linker: Word | None = None  # None is the ld.lld or wasm-ld of the LLVM in use
    output: Word
    arguments: tuple[Word, ...]  # without the output
    inputs: tuple[tuple[Word, Input], ...]  # by path
    store: Path | None = None  # the folder of the captured files

    @property
    def paths(self) -> list[str]:
        """Of every file that a replay writes."""
        return [self.output, *(path for path, _ in walk(self.inputs))]

    @property
    def is_wasm(self) -> bool:
        """Whether the linker is wasm-ld. Such a link begins by naming its architecture."""
        return self.arguments[:2] in (("-m", "wasm32"), ("-m", "wasm64"))

    @property
    def takes_policy(self) -> bool:
        """Whether a policy can decide in the link. wasm-ld loads no plugin."""
        return self.lto and not self.is_wasm

    @property
    def original(self) -> bytes | None:
        """The image that the user has today, if another compiler or linker makes it."""
        path = self.original_path
        return path.read_bytes() if self.store and path.is_file() else None

    @property
    def original_path(self) -> Path:
        name = hashlib.sha256(ascii(self.artefact).encode()).hexdigest()[:32]
        return Path(self.store or "", f"original-{name}")

    @property
    def digest(self) -> str:
        """Equal for equal links, wherever their corpus lies."""
        return hashlib.sha256(ascii(msgspec.structs.replace(self, store=None)).encode()).hexdigest()

    def with_modules_renamed(self, names: Mapping[str, str]) -> Link:
        def renamed(part: Part) -> Part:
            return ModuleObject(names[part.name]) if isinstance(part, ModuleObject) else part

        modules = tuple(names[name] for name in self.modules)
        return msgspec.structs.replace(self, modules=modules, inputs=mapped(self.inputs, renamed))


def mapped(
    inputs: Iterable[tuple[str, Input]], change: Callable[[Part], Part]
) -> tuple[tuple[str, Input], ...]:
    """The inputs with each part changed, in archives too."""

    def changed(given: Input) -> Input:
        if isinstance(given, Archive):
            return Archive(mapped(given.members, change), given.thin)
        if isinstance(given, Edited):
            reads = mapped(given.reads, change)
            return Edited(changed(given.given), given.program, given.arguments, reads)
        return change(given)

    return tuple((path, changed(given)) for path, given in inputs)


def walk(inputs: Iterable[tuple[str, Input]]) -> Iterator[tuple[str, Input]]:
    """The inputs in order, each followed by what it is made of."""
    for path, given in inputs:
        yield path, given
        if isinstance(given, Archive):
            yield from walk(given.members)
        elif isinstance(given, Edited):
            yield from walk([(path, given.given), *given.reads])


def parts_of(inputs: Iterable[tuple[str, Input]]) -> Iterator[Part]:
    """The inputs in order, with each archive replaced by its members."""
    return (given for _, given in walk(inputs) if not isinstance(given, Archive | Edited))
