"""Reads what Meson says of a build: its tests, and what it installs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from compiler_opt import files

T = TypeVar("T")
_FIX = "meson setup --reconfigure"


class _Test(msgspec.Struct):
    cmd: list[files.Word]


def tests(folder: Path) -> list[list[str]]:
    """The commands that `meson test` runs, benchmarks included, with each word as a real path."""
    listed = (_introspect(folder, name, list[_Test]) for name in ("tests", "benchmarks"))
    return [list(map(os.path.realpath, test.cmd)) for group in listed for test in group]


def is_cross(folder: Path) -> bool:
    machines = _introspect(folder, "machines", dict[str, dict[str, object]])
    return machines.get("host") != machines.get("build")


def installed(folder: Path) -> set[str]:
    return set(map(os.path.realpath, _introspect(folder, "installed", dict[files.Word, str])))


def _introspect(folder: Path, name: str, kind: type[T]) -> T:
    path = folder / "meson-info" / f"intro-{name}.json"
    return files.load(path, kind, _FIX) if path.exists() else kind()
