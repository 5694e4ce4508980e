"""The objects and images of a build as it is, with no change of ours and no policy.

The build folder may hold them, or may hold what an earlier result of ours has made of it.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from compiler_opt import files
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.compilers.driver import Kind
from compiler_opt.corpus.emit import FrontEnd, UnitError, own_object
from compiler_opt.corpus.links.inputs import Finder
from compiler_opt.corpus.links.trial import link_all
from compiler_opt.toolchain.clang_for_gcc.words import has_lto
from compiler_opt.toolchain.link.recipe import ModuleObject
from compiler_opt.toolchain.link.replay import Linked
from compiler_opt.toolchain.threads import map_each


class Originals:
    """Objects and outputs are known by their real paths. `names` has the outputs, in order."""

    def __init__(
        self, finder: Finder, names: Mapping[str, str], front_end: FrontEnd, jobs: int
    ) -> None:
        self._finder, self._names, self._front_end, self._jobs = finder, names, front_end, jobs
        self._compiles = finder.steps.compiles
        drafts = map(finder.draft, names)
        self.paths = list(dict.fromkeys(p for draft in drafts for p in draft.named(ModuleObject)))
        self._objects: dict[tuple[str, bool], bytes | UnitError] = {}

    @functools.cached_property
    def images(self) -> dict[str, Linked]:
        """By output: the binary of the unchanged build. Raises Unusable if one does not link."""
        if any(map(self.has_gcc_lto, self.paths)) and not self.is_rebuilt:
            # Such a link takes as long as the build, so its own result is read if it will do.
            inputs = [*self.paths, *(self._compiles[path].source_path for path in self.paths)]
            inputs += (p for output in self._names for p in self._finder.draft(output).scripts)
            if all(is_current(output, *inputs) for output in self._names):
                found = {output: Linked(Path(output).read_bytes()) for output in self._names}
                if all(b".symtab\0" in linked.binary for linked in found.values()):
                    return found
        self.prepare(self.paths, keep_lto=True)
        object_at = functools.partial(self.object_at, keep_lto=True)
        return link_all(self._finder, self._names, object_at, self._front_end.limits, self._jobs)

    @functools.cached_property
    def is_rebuilt(self) -> bool:
        """Whether clang-for-gcc, and not the build's own compiler, has made the folder's code."""
        return any(map(self._is_foreign, filter(os.path.isfile, self.paths)))

    def has_gcc_lto(self, path: str) -> bool:
        unit = self._compiles[path]
        return has_lto(unit.arguments) and self._front_end.compilers.kind(unit) is Kind.GCC

    def prepare(self, paths: Iterable[str], keep_lto: bool = False) -> None:
        """Obtains these objects on several threads, for `object_at` to give."""
        keys = {(path, keep_lto and self.has_gcc_lto(path)) for path in paths}
        missing = sorted(keys - self._objects.keys())
        self._objects |= map_each(lambda key: self._obtain(*key), missing, self._jobs)

    def object_at(self, path: str, keep_lto: bool = False) -> bytes:
        """The object file at `path`, as the build's own compiler makes it.

        One that GCC compiles for LTO holds only machine code, unless `keep_lto` is set.
        """
        key = path, keep_lto and self.has_gcc_lto(path)
        if key not in self._objects:
            self._objects[key] = self._obtain(*key)
        if isinstance(found := self._objects[key], UnitError):
            raise found
        return found

    def _obtain(self, path: str, with_gcc_lto: bool) -> bytes | UnitError:
        unit = self._compiles[path]
        if self.has_gcc_lto(path):  # llvm-ar finds the symbols only of an object with machine code
            unit = unit.plus("-ffat-lto-objects" if with_gcc_lto else "-fno-lto")
        elif is_current(path, unit.source_path) and not (
            uses_policy(unit) or path in self._finder.steps.edits or self.is_rebuilt
        ):
            return Path(path).read_bytes()
        with files.scratch_folder() as scratch:
            try:
                own_object(unit, scratch / "unit.o", self._front_end.limits)
            except UnitError as error:
                cause = f"does not compile (build once first): {error.message}"
                return UnitError(f"{unit.source_path} {cause}")
            return (scratch / "unit.o").read_bytes()

    def _is_foreign(self, path: str) -> bool:
        unit, data = self._compiles[path], Path(path).read_bytes()
        if self._front_end.compilers.kind(unit) is Kind.GCC:
            return b".shstrtab\0" not in data  # LLVM keeps sections' names with the symbols'
        return b".llvm.lto\0" in data and "-ffat-lto-objects" not in unit.arguments


def uses_policy(unit: Unit) -> bool:
    """Whether the build compiles it with a plugin, or behind the launcher of policy-cc.cmake."""
    marks = ("-fpass-plugin", "-DCOMPILER_OPT_POLICY=")
    return any(word.startswith(marks) for word in unit.arguments)


def is_current(made: str, *inputs: str) -> bool:
    """Whether the file exists, and is no older than those of `inputs` that do."""
    with contextlib.suppress(OSError):
        time = os.path.getmtime(made)
        return all(os.path.getmtime(path) <= time for path in inputs if os.path.exists(path))
    return False
