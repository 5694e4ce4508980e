"""Makes a build's images with changes, and takes units back until the images are sound.

Each unit goes one of three ways: into LTO, through clang alone, or by the build's own command.
A unit that a fault of the image is blamed on steps down to the next way, and all is linked again.
Once the images are sound, those that need not have stepped down go back.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.compilers.driver import Kind
from compiler_opt.corpus.emit import Emitted
from compiler_opt.corpus.links.driver import LinkerCommand
from compiler_opt.corpus.links.inputs import Finder, Unusable
from compiler_opt.corpus.links.originals import Originals
from compiler_opt.corpus.links.trial import link_all
from compiler_opt.corpus.route import hazards
from compiler_opt.corpus.route.faults import faults
from compiler_opt.corpus.store import Store, obtain_all
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1
from compiler_opt.toolchain.clang_for_gcc.words import has_lto
from compiler_opt.toolchain.compile import PLAIN, compile_module
from compiler_opt.toolchain.image.objections import Objection
from compiler_opt.toolchain.link.recipe import ModuleObject
from compiler_opt.toolchain.link.replay import Linked
from compiler_opt.toolchain.module import Lto, Module
from compiler_opt.toolchain.threads import map_each

Way = Literal["lto", "clang", "own"]
_Attempt = tuple[dict[str, Linked], dict[str, list[Objection]]]  # images and faults, by output

SECTION_FLAGS = ("-ffunction-sections", "-fdata-sections", "-faddrsig")
_MOST_LINKS = 20  # after so many, the faults are taken to lie with no few units
_UNDEFINED = re.compile(r"undefined (?:\w+ )?(?:symbol: |reference to `)([\w.$]+)")


@dataclass(frozen=True)
class Changes:
    """What is changed in a build, besides that clang stands in for GCC."""

    smallest_level: bool = False  # -Oz in place of -Os
    collects: bool = False  # a section for each function and variable, and --gc-sections
    folds: bool = False  # --icf=safe, and strings merged by their ends
    lto: Lto = None


@dataclass(frozen=True)
class Route:
    """Objects and outputs are known by their real paths."""

    changes: Changes
    finder: Finder  # of the changed links
    link_flags: dict[str, list[str]]  # by output, where lld is given more than the build gives
    ways: dict[str, Way]  # by object, for each unit that clang can compile
    reasons: dict[str, str]  # by object, for each that does not go the first way
    images: dict[str, Linked]  # with no policy


class Router:
    """Finds a `Route` for each set of changes to one build.

    `units` are by object, and have the flags that the user has added. `lto` is the kind that will
    be delivered. IR is made for it, and serves the other kinds too.
    """

    def __init__(
        self,
        finder: Finder,
        names: Mapping[str, str],
        units: Mapping[str, Unit],
        store: Store,
        jobs: int,
        lto: Lto,
    ) -> None:
        self._lto = lto
        self._finder, self._names, self._store, self._jobs = finder, names, store, jobs
        self.units, self._llvm = units, store.front_end.llvm
        self.originals = Originals(finder, names, store.front_end, jobs)
        self._emitted: dict[Unit, Emitted | None] = {}
        self._objects: dict[Module, bytes] = {}
        self._routes: dict[Changes, Route] = {}
        self._contents_of = functools.cache(
            lambda unit: hazards.contents_of(self._llvm, store.bitcode(unit))
        )

    def is_gcc(self, path: str) -> bool:
        return self._store.front_end.compilers.kind(self.units[path]) is Kind.GCC

    def _has_llvm_lto(self, path: str) -> bool:
        """Whether the build itself has clang compile a unit for LTO, which thus works for it."""
        return has_lto(self.units[path].arguments) and not self.is_gcc(path)

    def route(self, changes: Changes) -> Route:
        """Raises Unusable if an image cannot be made, or has a fault that no unit's way ends."""
        if changes not in self._routes:
            self._routes[changes] = self._search(changes)
        return self._routes[changes]

    def _search(self, changes: Changes) -> Route:
        sources = self._with_ir(changes)
        emitted = {path: made for path, (_, made) in sources.items()}
        gets_lto = [path for path in sources if changes.lto and not self._has_llvm_lto(path)]
        is_checked = bool(gets_lto) or changes.collects or any(map(self.is_gcc, sources))
        ways: dict[str, Way] = dict.fromkeys(sources, "lto" if changes.lto else "clang")
        kept_out = self._hazards({path: sources[path] for path in gets_lto}) if gets_lto else {}
        ways |= dict.fromkeys(kept_out, "clang")
        flags = {output: self._link_flags(output, changes, emitted) for output in self._names}
        flags = {output: given for output, given in flags.items() if given}
        finder = self._finder.with_linkers(functools.partial(self._linker, flags))

        def attempt(ways: Mapping[str, Way]) -> _Attempt:
            try:
                images = self._link(finder, changes, sources, ways)
                return images, self._faults(images, emitted.values()) if is_checked else {}
            except Unusable as error:
                # LTO drops what only a library calls that the link takes in afterwards.
                causes = error.causes.items()
                return {}, {
                    o: [Objection(why, tuple(_UNDEFINED.findall(why)))] for o, why in causes
                }

        first = dict(ways)
        reasons: dict[str, str] = {}
        for _ in range(_MOST_LINKS):
            images, found = attempt(ways)
            if not found:
                ways, images = _with_fewest_steps(first, ways, images, attempt)
                reasons = {path: why for path, why in reasons.items() if ways[path] != first[path]}
                return Route(changes, finder, flags, ways, kept_out | reasons, images)
            blamed: dict[str, str] = {}
            for output, objections in found.items():
                for objection in objections:
                    paths = self._blamed(objection, output, sources, ways)
                    blamed = dict.fromkeys(paths, objection.message.replace("\n", " ")) | blamed
            if not blamed:
                break
            for path, message in blamed.items():
                reasons[path] = f"otherwise {message}"
                ways[path] = "clang" if ways[path] == "lto" else "own"
        raise Unusable({output: objections[0].message for output, objections in found.items()})

    def _with_ir(self, changes: Changes) -> dict[str, tuple[Unit, Emitted]]:
        """By object: the unit at the right level, for those that give IR. It is in the store."""
        units = {
            path: changed(unit, changes.smallest_level, self._lto)
            for path, unit in self.units.items()
        }
        new = [unit for unit in units.values() if unit not in self._emitted]
        made = obtain_all(self._store, new, self._jobs, False)[0] if new else {}
        self._emitted |= {unit: made.get(unit) for unit in new}
        return {p: (unit, done) for p, unit in units.items() if (done := self._emitted[unit])}

    def _hazards(self, sources: Mapping[str, tuple[Unit, Emitted]]) -> dict[str, str]:
        contents = map_each(lambda path: self._contents_of(sources[path][0]), sources, self._jobs)
        arguments = {path: made.arguments for path, (_, made) in sources.items()}
        found = hazards.hazards(contents, arguments, list(map(self._finder.draft, self._names)))
        some_have = any(has_lto(unit.as_built) for unit in self.units.values())
        for path, words in ((path, self.units[path].as_built) for path in sources):
            if not has_lto(words) and (some_have or "-fno-lto" in words):
                found[path] = "the build keeps it out"
        return found

    def _link_flags(
        self, output: str, changes: Changes, emitted: Mapping[str, Emitted]
    ) -> list[str]:
        """What lld is given besides the build's own arguments. With none, its own linker stays."""
        draft = self._finder.draft(output)
        units = [emitted[path] for path in draft.named(ModuleObject) if path in emitted]
        if draft.is_relocatable or not units:
            return []
        flags = ["--gc-sections"] * changes.collects
        if draft.linker.is_wasm:
            return flags
        if changes.folds:
            flags += ["-O2", *["--icf=safe"] * (draft.value("icf") is None)]
        if changes.lto:
            flags += ["--fat-lto-objects", *_code_generation(units[0].arguments)]
        if flags and not draft.linker.is_lld and _is_bare(units[0]):
            if not draft.scripts:
                raise Unusable({output: "it names no linker script, and lld lacks GNU ld's own"})
            flags += _as_gnu_ld(units[0].triple, [option.name for option in draft.options])
        return flags

    def _linker(
        self, flags: Mapping[str, list[str]], output: str, own: LinkerCommand
    ) -> LinkerCommand:
        return own.by_lld(self._llvm, flags[output]) if output in flags else own

    def _link(
        self,
        finder: Finder,
        changes: Changes,
        sources: Mapping[str, tuple[Unit, Emitted]],
        ways: Mapping[str, Way],
    ) -> dict[str, Linked]:
        modules = {}
        for path, (unit, made) in sources.items():
            lto = made.lto if self._has_llvm_lto(path) else None
            lto = changes.lto if ways[path] == "lto" else lto
            arguments = made.arguments
            if lto != made.lto:
                flags = [*cc1.LTO_OUTPUT.removed_from(arguments), f"-flto={lto}"]
                arguments = cc1.for_ir(flags, pre_link=bool(lto))
            arguments += SECTION_FLAGS * changes.collects
            if ways[path] != "own":
                bitcode = self._store.bitcode(unit)
                modules[path] = Module(unit.source_path, bitcode, arguments, None, lto)
        limits = self._store.front_end.limits
        try:
            self._objects |= map_each(
                lambda module: compile_module(self._llvm, module, PLAIN, limits).object_file,
                [module for module in modules.values() if module not in self._objects],
                self._jobs,
            )
        except CompilerOptError as error:
            raise Unusable(dict.fromkeys(self._names, error.message)) from None
        self.originals.prepare(path for path in self.originals.paths if path not in modules)

        def object_at(path: str) -> bytes:
            is_ours = path in modules
            return self._objects[modules[path]] if is_ours else self.originals.object_at(path)

        return link_all(finder, self._names, object_at, limits, self._jobs)

    def _faults(
        self, images: Mapping[str, Linked], units: Iterable[Emitted]
    ) -> dict[str, list[Objection]]:
        found, is_bare = {}, any(map(_is_bare, units))
        for output, image in images.items():
            draft = self._finder.draft(output)
            if not (draft.is_relocatable or draft.linker.is_wasm):
                script = "\n".join(draft.scripts.values())
                original = self.originals.images[output].binary
                found[output] = faults(original, image.binary, script, is_bare)
        return {output: objections for output, objections in found.items() if objections}

    def _blamed(
        self,
        objection: Objection,
        output: str,
        sources: Mapping[str, tuple[Unit, Emitted]],
        ways: Mapping[str, Way],
    ) -> list[str]:
        """The objects that define what is blamed, or else what is suspected, and can step down."""
        linked = self._finder.draft(output).named(ModuleObject)
        paths = [path for path in linked if ways.get(path, "own") != "own"]
        for names in filter(None, (objection.blamed, objection.suspects)):
            defined = {p: self._contents_of(sources[p][0]).names for p in paths}
            if found := [path for path in paths if not defined[path].isdisjoint(names)]:
                return found
        return []


def _with_fewest_steps(
    first: Mapping[str, Way],
    ways: dict[str, Way],
    images: dict[str, Linked],
    attempt: Callable[[Mapping[str, Way]], _Attempt],
) -> tuple[dict[str, Way], dict[str, Linked]]:
    """Gives units their `first` ways back, by halves, where the images stay sound.

    Blame is a guess, so that most units which have stepped down may have had no part in a fault.
    """
    stepped = [path for path in ways if ways[path] != first[path]]
    pending, links = _halves(stepped), 0
    while pending and links < _MOST_LINKS:
        group, links = pending.pop(0), links + 1
        tried = ways | {path: first[path] for path in group}
        made, found = attempt(tried)
        if found:
            pending += _halves(group)
        else:
            ways, images = tried, made
    return ways, images


def _halves(paths: list[str]) -> list[list[str]]:
    return [paths[: len(paths) // 2], paths[len(paths) // 2 :]] if paths[1:] else []


def changed(unit: Unit, smallest_level: bool, lto: Lto) -> Unit:
    """The unit as clang compiles it on a route."""
    level = ["-Oz"] * (smallest_level and cc1.opt_level(unit.arguments) == "Os")
    return unit.plus(*level, *[f"-flto={lto}"] * bool(lto))


def _is_bare(unit: Emitted) -> bool:
    return bool(re.search(r"-(none|elf)\b", unit.triple))


def _code_generation(arguments: tuple[str, ...]) -> list[str]:
    """What clang's driver would tell lld about the processor, for a unit with these arguments."""
    flags = [f"--plugin-opt=mcpu={cpu}" for cpu in cc1.values(arguments, "-target-cpu")[-1:]]
    return flags + [f"-mllvm=-meabi={abi}" for abi in cc1.values(arguments, "-meabi")[-1:]]


def _as_gnu_ld(triple: str, given: list[str]) -> list[str]:
    """Where lld's defaults on bare metal are not GNU ld's. `given` names the build's options."""
    flags = ["-z", "norelro"]
    if triple.startswith("riscv") and not {"no-relax", "no-relax-gp"}.intersection(given):
        flags.append("--relax-gp")
    if "eabi" in triple and "target2" not in given:
        flags.append("--target2=rel")
    return flags
