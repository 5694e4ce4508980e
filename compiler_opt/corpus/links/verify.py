"""Replays each captured link once, and compares its size with that of the build's own binary."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from compiler_opt import progress
from compiler_opt.corpus.compilers.driver import Kind
from compiler_opt.corpus.links.capture import Capture
from compiler_opt.corpus.links.inputs import Draft, Unusable
from compiler_opt.corpus.links.originals import is_current, uses_policy
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process
from compiler_opt.toolchain.compile import PLAIN, compile_module
from compiler_opt.toolchain.link.recipe import ModuleObject, Rebuilt
from compiler_opt.toolchain.link.replay import Linked, LinkError, run_link
from compiler_opt.toolchain.readers import read_sizes
from compiler_opt.toolchain.threads import map_each

State = Literal["verified", "differs", "stale", "missing", "other linker", "post-processed"]


@dataclass(frozen=True)
class Replayed:
    """An artefact in the corpus. Its bytes are those that it ships."""

    path: str
    shipped: bool  # if not, it is there because a shipped one needs it
    linker: str
    modules: int
    replayed_bytes: int  # from the build's own objects, where they exist
    own_bytes: int | None  # of the build's own binary
    state: State  # how the two compare, or why they need not agree
    overflow: int  # bytes by which it does not fit its memory regions
    # Where clang or lld stands in: by GCC, if that is the build's, and by them under no policy.
    gcc_bytes: int | None = None
    clang_bytes: int | None = None
    clang_overflow: int = 0


def verify_links(
    capture: Capture, drafts: Mapping[str, Draft], changed: Mapping[str, Linked]
) -> tuple[Replayed, ...]:
    """Raises Unusable for links that fail. All are by output.

    `drafts` are the build's own links. If clang or lld stands in for the build's tools, `changed`
    has the images that they make.
    """
    replay, results = _Replay(capture, drafts, changed), []
    causes: dict[str, str] = {}
    with progress.stage("replaying the links", len(capture.links)) as stage:
        for output in capture.links:
            if causes.keys().isdisjoint(capture.finder.drafts[output].named(Rebuilt)):
                try:
                    results.append(replay.compare(output))
                except CompilerOptError as error:
                    causes[output] = error.message
            else:
                causes[output] = "a library that it needs cannot be linked"
            stage.advance()
    if causes:
        raise Unusable(causes)
    return tuple(results)


class _Replay:
    def __init__(
        self, capture: Capture, drafts: Mapping[str, Draft], changed: Mapping[str, Linked]
    ) -> None:
        self._drafts, self._changed = drafts, changed
        self._capture, self._front_end = capture, capture.writer.store.front_end
        self._modules = capture.writer.modules()
        self._compiled: dict[str, bytes] = {}  # by module
        self._binaries: dict[str, bytes] = {}  # by artefact

    def compare(self, output: str) -> Replayed:
        link, draft = self._capture.links[output], self._drafts[output]
        compiles = self._capture.finder.steps.compiles
        objects, names = draft.named(ModuleObject), self._capture.modules
        built = [path for path in objects if os.path.isfile(path)]
        unedited = [path for path in built if path not in self._capture.finder.steps.edits]
        for path in names.keys() & unedited:
            self._require_unchanged(path)
        originals = self._capture.originals
        if self._changed:
            linked = originals.images[output]
        else:
            own = {names[path]: Path(path).read_bytes() for path in unedited if path in names}
            try:
                linked = self._link(output, own)
            except LinkError:
                if not own:
                    raise
                linked = self._link(output, {})  # the build's objects may be out of date
        self._binaries[link.artefact] = linked.binary
        size, own_size = read_sizes(linked.binary).shipped_bytes(), _shipped_bytes(output)
        sources = {path: compiles[path].source_path for path in objects}
        current = all(is_current(path, sources[path]) for path in built)
        state: State = "verified"
        if own_size is None:
            state = "missing"
        elif draft.linker.replaced:
            state = "other linker"
        elif draft.linker.post_processor:
            state = "post-processed"
        elif not current or size != own_size:
            inputs = (*objects, *sources.values(), *draft.named(Rebuilt))
            is_fresh = is_current(output, *inputs) and not originals.is_rebuilt
            state = "differs" if is_fresh else "stale"
        linker = os.path.basename(draft.linker.program)
        modules = len(link.modules)
        replayed = Replayed(
            link.artefact, link.shipped, linker, modules, size, own_size, state, linked.overflow
        )
        if not self._changed:
            return replayed
        kinds = (self._front_end.compilers.kind(compiles[path]) for path in objects)
        return dataclasses.replace(
            replayed,
            gcc_bytes=size if Kind.GCC in kinds else None,
            clang_bytes=read_sizes(self._changed[output].binary).shipped_bytes(),
            clang_overflow=self._changed[output].overflow,
        )

    def _require_unchanged(self, path: str) -> None:
        """Refuses an object that a step of the build names, if its compile gives other bytes."""
        steps = self._capture.finder.steps
        unit, lines = steps.compiles[path], steps.derivations.naming(path)
        originals = self._capture.originals
        if not lines or uses_policy(unit) or not is_current(path, unit.source_path):
            return
        if originals.is_rebuilt or originals.has_gcc_lto(path):  # no compile gives the same bytes
            return
        if self._front_end.own_object(unit) not in (None, Path(path).read_bytes()):
            raise CompilerOptError(
                f"{path} is changed after its compile, by a step that cannot be replayed:\n"
                + process.excerpt("\n".join(" ".join(line.words) for line in lines), 3)
            )

    def _link(self, output: str, own: Mapping[str, bytes]) -> Linked:
        llvm, limits, jobs = self._front_end.llvm, self._front_end.limits, self._capture.writer.jobs
        link, draft = self._capture.links[output], self._capture.finder.drafts[output]
        self._compiled |= map_each(
            lambda name: compile_module(llvm, self._modules[name], PLAIN, limits).object_file,
            [name for name in link.modules if name not in own and name not in self._compiled],
            jobs,
        )
        # The binary of a build that already uses a policy was linked with it.
        policy = Path(draft.command.directory, draft.value("load-pass-plugin") or "")
        plugin = policy if own and policy.is_file() else None
        objects = {**self._compiled, **own}
        return run_link(
            llvm, link, objects, self._binaries, plugin=plugin, limits=limits, threads=jobs
        )


def _shipped_bytes(path: str) -> int | None:
    try:
        return read_sizes(Path(path).read_bytes()).shipped_bytes()
    except (OSError, ValueError):
        return None
