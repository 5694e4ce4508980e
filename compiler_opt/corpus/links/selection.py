"""The links that an extraction takes, which narrow as some turn out to be unusable."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection, Mapping, Sequence

from compiler_opt.corpus.builds import artefacts, shell
from compiler_opt.corpus.builds.database import Entry
from compiler_opt.corpus.builds.folder import Build
from compiler_opt.corpus.builds.steps import Steps
from compiler_opt.corpus.links.inputs import Draft, Finder
from compiler_opt.errors import CompilerOptError
from compiler_opt.graphs import reachable
from compiler_opt.toolchain import process
from compiler_opt.toolchain.link.recipe import Captured, ModuleObject, Rebuilt
from compiler_opt.toolchain.llvm import Llvm

NOT_FOR_SIZE = "none of its code is optimised for size"
_SHOWN = 3


class NoLinks(CompilerOptError):
    """The build has no link that can be replayed."""


def read_steps(build: Build, link_commands: Sequence[str]) -> tuple[Steps, list[str]]:
    """The build's steps with the user's commands added, and the outputs that these link."""
    steps = Steps()
    try:
        steps.add(build.commands())
    except CompilerOptError as error:
        raise NoLinks(error.message, error.fix) from None
    given = steps.add(_entry(build, command) for command in link_commands)
    if link_commands and not given:
        raise CompilerOptError(
            f"--link '{link_commands[-1]}' runs no compiler or linker that links",
            "give the whole command, as in --link 'clang main.o util.o -o app'",
        )
    if not steps.links:
        raise NoLinks(
            f"{build.path} shows no link of a program or shared library",
            "give the build folder, record the build, or give --link 'COMMAND'",
        )
    return steps, given


def _entry(build: Build, command: str) -> Entry:
    try:
        words = shell.split(command)
    except ValueError as error:
        raise CompilerOptError(f"--link '{command}' cannot be read: {error}") from None
    matches = (sorted(glob.glob(word, root_dir=build.folder)) or [word] for word in words)
    return Entry(str(build.folder), "", [word for group in matches for word in group])


class Selection:
    """The links that are still to be taken. Each is known by the real path of its output."""

    def __init__(
        self, build: Build, steps: Steps, given: Sequence[str], patterns: Sequence[str], llvm: Llvm
    ) -> None:
        self.finder = Finder(steps, llvm)
        self.names = {output: artefacts.artefact_name(build, output) for output in steps.links}
        self.shipped, self.left_out = artefacts.choose(build, steps, patterns, given)
        self._folder = os.path.realpath(build.folder)
        causes = {}
        for output in self.shipped:
            try:
                self.finder.draft(output)
            except CompilerOptError as error:
                causes[output] = error.message
        self.drop(causes)
        self.drop(self._with_generated_inputs(steps))
        parts = {o for needed in self.outputs for o in self._drafts[needed].named(Rebuilt)}
        self.shipped = [
            output
            for output in self.shipped
            if given or patterns or not (output in parts and self._drafts[output].is_relocatable)
        ]

    @property
    def outputs(self) -> list[str]:
        """The shipped links and those that they need, each after those that it needs."""
        needed = reachable(self.shipped, lambda output: self._drafts[output].named(Rebuilt))
        return [output for output in self._drafts if output in needed]

    @property
    def objects(self) -> set[str]:
        return {
            path for output in self.outputs for path in self._drafts[output].named(ModuleObject)
        }

    def drop(self, causes: Mapping[str, str]) -> None:
        """Leaves out these links, and those that need them. Raises NoLinks if none remains."""
        if [output for output, why in causes.items() if self.finder.takes_more(output, why)]:
            return  # they are tried again
        causes = dict(causes)
        for output, draft in self._drafts.items():
            if lost := [self.names[needed] for needed in draft.named(Rebuilt) if needed in causes]:
                causes.setdefault(output, f"it needs {lost[0]}")
        self.shipped = [output for output in self.shipped if output not in causes]
        reasons = {self.names[output]: cause for output, cause in causes.items()}
        self.left_out = reasons | self.left_out | reasons  # these first
        if not self.shipped:
            lines = [f"{name}: {why}" for name, why in list(self.left_out.items())[:_SHOWN]]
            fix = "mend the link, or give --no-links" if causes else "choose one with --artefact"
            raise NoLinks("\n".join([f"no link of {self._folder} can be used", *lines]), fix)

    def drop_without(self, objects: Collection[str]) -> None:
        """Leaves out the links that stand alone and take none of these objects."""
        drafts = {output: self._drafts[output] for output in self.outputs}
        needed = {part for draft in drafts.values() for part in draft.named(Rebuilt)}
        self.drop(
            {
                output: NOT_FOR_SIZE
                for output, draft in drafts.items()
                if output not in needed and not draft.named(Rebuilt)
                if not any(path in objects for path in draft.named(ModuleObject))
            }
        )

    def notes(self) -> list[str]:
        notes, drafts = [], {self.names[output]: self._drafts[output] for output in self.outputs}
        for name, draft in drafts.items():
            if draft.linker.replaced:
                notes.append(
                    f"{name} does LTO with {draft.linker.replaced}, which cannot load a policy, so "
                    "it is measured with lld. Link it with -fuse-ld=lld when you use the policy."
                )
            if draft.linker.post_processor:
                notes.append(
                    f"The compiler runs {draft.linker.post_processor} on {name} after the link. "
                    "Sizes are those before it, so the saving that you ship may be smaller."
                )
        prebuilt = {path for draft in drafts.values() for path in draft.named(Captured)}
        inside = sorted(
            p for p in prebuilt if p.startswith(f"{self._folder}/") and p.endswith(".o")
        )
        if inside:
            notes.append(
                f"No compile is known for {len(inside)} of its objects, such as {inside[0]}. "
                "They are linked as they are. A recording sees only what is rebuilt."
            )
        return notes

    def _with_generated_inputs(self, steps: Steps) -> dict[str, str]:
        """The links that take something generated from another binary that a policy changes."""

        def read_by(draft: Draft) -> set[str]:
            sources = (steps.compiles[path].source_path for path in draft.named(ModuleObject))
            return {*map(os.path.realpath, sources), *draft.named(Captured), *draft.scripts}

        causes = {}
        objects = {p for p in self.objects if "assembler" not in (steps.compiles[p].language or "")}
        for first in steps.links if len(steps.links) > 1 else ():
            if not (made := steps.derivations.made_from(first)):
                continue
            try:
                draft = self.finder.draft(first)
            except CompilerOptError:
                continue
            if objects.isdisjoint(draft.named(ModuleObject)):
                continue
            for output in self.outputs:
                for path in sorted(made.keys() & read_by(self._drafts[output]) - read_by(draft)):
                    causes[output] = (
                        f"it takes {os.path.relpath(path, self._folder)}, which is generated from "
                        f"{self.names[first]} by a step that cannot be replayed, so a policy may "
                        f"make it larger:\n{process.excerpt(' '.join(made[path].words))}"
                    )
        return causes

    @property
    def _drafts(self) -> dict[str, Draft]:
        return self.finder.drafts
