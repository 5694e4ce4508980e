"""Chooses which of a build's programs and shared libraries count as shipped.

By default all do but these, unless the build installs them:

- a test, known from CTest's `add_test` and discovered tests, or Meson's `test` and `benchmark`; in
  a cross build or under an emulator, any artefact that a test's command names;
- a tool that the build runs;
- what is not among Ninja's default targets, or in CMake's `all`.

If that leaves nothing and the build makes no static library, all are taken. A shared library that
is not chosen, but that a chosen artefact needs, is rebuilt with it and not counted.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.corpus.builds import cmake, meson, ninja
from compiler_opt.corpus.builds.folder import Build
from compiler_opt.corpus.builds.plan import pattern_of
from compiler_opt.corpus.builds.steps import Steps
from compiler_opt.errors import CompilerOptError

_NAMES_SHOWN = 12
_EMULATOR = re.compile(r"qemu-.*|wine\d*|valgrind.*|wasmtime|wasmer")


def artefact_name(build: Build, output: str) -> str:
    return os.path.relpath(output, os.path.realpath(build.folder))


def choose(
    build: Build, steps: Steps, patterns: Sequence[str], given: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The outputs of the chosen links, and by name why each other artefact is left out.

    `given` are the outputs of links that the user wrote, which take the place of the default.
    """
    names = {output: artefact_name(build, output) for output in steps.links}
    if patterns:
        reasons = dict.fromkeys(names, "not chosen")
        for text in patterns:
            pattern = pattern_of("--artefact", text)
            if not (matches := [output for output in names if pattern.search(names[output])]):
                linked = ", ".join(list(names.values())[:_NAMES_SHOWN])
                raise CompilerOptError(
                    f"no artefact of {build.folder} matches '{text}'",
                    f"patterns are searched in paths such as {linked}",
                )
            reasons = {output: why for output, why in reasons.items() if output not in matches}
    elif given:
        reasons = {output: "not chosen" for output in names if output not in given}
    else:
        reasons = _not_shipped(build, steps)
        if len(reasons) == len(names) and not steps.archives:
            reasons = {}  # with no library either, the program that is tested is the product
    chosen = [output for output in names if output not in reasons]
    return chosen, {names[output]: why for output, why in reasons.items()}


def _test_programs(folder: Path) -> set[str]:
    """A test's first word; or any of its words, where the first is an emulator."""
    is_cross = cmake.is_cross(folder) or meson.is_cross(folder)
    found: set[str] = set()
    for words in filter(None, (*cmake.tests(folder), *meson.tests(folder))):
        emulated = is_cross or _EMULATOR.fullmatch(os.path.basename(words[0]))
        found.update(words if emulated else words[:1])
    return found


def _not_shipped(build: Build, steps: Steps) -> dict[str, str]:
    folder, links = build.folder, steps.links.keys()
    default = set(links)
    if build.kind == ninja.NAME:
        default = ninja.built_by_default(folder, steps)
    elif build.kind == cmake.MAKEFILE:
        default = cmake.built_by_default(folder)
    marks = {
        "not built by default": links - default,
        "run by the build": steps.programs,
        "a test": _test_programs(folder),
    }
    installed = cmake.installed(folder) | meson.installed(folder)
    found = {path: why for why, paths in marks.items() for path in paths if path not in installed}
    return {output: found[output] for output in links if output in found}
