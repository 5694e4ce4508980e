"""Tells a build's configurations apart. A database may list several; no program mixes them.

They are known by `CMAKE_INTDIR`, Bazel's output folder, or a folder named for one of CMake's build
types. With no link known, one is taken: one that optimises for size, else Release.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence

from compiler_opt.corpus.builds.units import Unit
from compiler_opt.toolchain import cc1

_BY_PREFERENCE = ("minsizerel", "release", "relwithdebinfo", "debug")
_IN_PATH = re.compile(rf"/bazel-out/([^/]+)/|[/_-]({'|'.join(_BY_PREFERENCE)})(?=/)", re.IGNORECASE)


def configuration(unit: Unit) -> str | None:
    """By the macro that CMake defines, or by the folder of the object file."""
    for word in unit.arguments:
        if word.startswith("-DCMAKE_INTDIR="):
            return word.partition("=")[2].strip('"')
    found = _IN_PATH.findall(unit.output_path or f"{unit.directory}/")
    return "".join(found[-1]) if found else None


def one_configuration(units: Sequence[Unit], added: int) -> tuple[list[Unit], list[str]]:
    """The units to take, and a note for each project that had several configurations.

    The last `added` arguments of each unit are not the build's own.
    """
    compiles = collections.defaultdict(list)
    for unit in units:
        compiles[unit.project, unit.source_path].append(unit)
    rivals: dict[str, dict[str, Unit]] = collections.defaultdict(dict)  # by project and name
    for (project, _), same in compiles.items():
        named = {name: u for u in same if len(same) > 1 and (name := configuration(u))}
        if len(named) > 1:
            rivals[project] |= named

    def rank(name: str, unit: Unit) -> tuple[bool, bool, int]:
        for_tools = bool(re.search("-exec|^host$", name))  # Bazel's, which the build itself runs
        level = cc1.opt_level(unit.arguments[: len(unit.arguments) - added])
        usual = (*_BY_PREFERENCE, name.lower()).index(name.lower())
        return for_tools, level not in ("Os", "Oz"), usual

    unwanted: set[tuple[str, str | None]] = set()
    notes = []
    for project, named in rivals.items():
        best, *others = sorted(named, key=lambda name: rank(name, named[name]))
        unwanted |= {(project, name) for name in others}
        notes.append(
            f"{project} is built in several configurations. {best} was taken, and not "
            f"{', '.join(others)}; choose another with --include, as in --include '{others[0]}/'."
        )
    return [
        u for u in units if not unwanted or (u.project, configuration(u)) not in unwanted
    ], notes
