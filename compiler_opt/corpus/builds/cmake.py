"""Reads the files that CMake generates: its Makefiles, its tests and what it installs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from compiler_opt import files
from compiler_opt.corpus.builds import shell
from compiler_opt.corpus.builds.database import Entry
from compiler_opt.corpus.builds.steps import Steps, real_path

MAKEFILE = "CMakeFiles/Makefile2"

_ARGUMENT = r'(?:\[(=*)\[.*?\]\1\]|"(?:[^"\\]|\\.)*"|[^\s()]+)'
_TEST = re.compile(rf'^\s*add_test\({_ARGUMENT}\s+"([^"]+)"', re.MULTILINE)
# What gtest_discover_tests and its like leave, named after the test program.
_DISCOVERED = re.compile(r'^\s*include\("([^"]+?)(?:\[\d+\]|-[0-9a-f]{7,})?_include', re.MULTILINE)
_INSTALLED = re.compile(r'TYPE (?:EXECUTABLE|PROGRAM) .*?FILES\s+"([^"]+)"')
_COMPILE_RULE = re.compile(r"^\S.*\.(?:o|obj|pch|gch):.*\n((?:\t.*\n)+)", re.MULTILINE)


def commands(folder: Path) -> Iterator[Entry]:
    """Of a build with Makefiles. They are read, since even `make -n` may run CMake again."""
    for target in _targets(folder):
        flags = dict(re.findall(r"^(\w+) = ?(.*)$", _text(target / "flags.make"), re.MULTILINE))
        for recipe in _COMPILE_RULE.findall(_text(target / "build.make")):
            for line in recipe.split("\n"):
                if not line.startswith("\t@"):
                    yield Entry(str(folder), "", shell.words_if_any(_expanded(line, flags)))
        yield from _link_script(target)


def built_by_default(folder: Path) -> set[str]:
    """The outputs of the links that plain `make` runs."""
    rules = re.findall(r"^(.*all): (.*/all)$", _text(folder / MAKEFILE), re.MULTILINE)
    reached = {"all"}
    while more := {needed for rule, needed in rules if rule in reached} - reached:
        reached |= more
    targets = (folder / name.replace("\\ ", " ").removesuffix("/all") for name in reached)
    return set(Steps().add(entry for target in targets for entry in _link_script(target)))


def tests(folder: Path) -> set[str]:
    """The programs that CTest runs."""
    found = set()
    for directory in _directories(folder):
        text = _text(directory / "CTestTestfile.cmake")
        programs = [program for _, program in _TEST.findall(text)] + _DISCOVERED.findall(text)
        found |= {real_path(directory, program) for program in programs}
    return found


def installed(folder: Path) -> set[str]:
    scripts = (_text(directory / "cmake_install.cmake") for directory in _directories(folder))
    return {os.path.realpath(path) for script in scripts for path in _INSTALLED.findall(script)}


def setting(folder: Path, name: str) -> str | None:
    found = re.search(rf"^{name}:\w+=(.*)$", _text(folder / "CMakeCache.txt"), re.MULTILINE)
    return found[1] if found else None


def _targets(folder: Path) -> list[Path]:
    listing = _text(folder / "CMakeFiles/TargetDirectories.txt")
    return [Path(line) for line in listing.split("\n") if line]


def _directories(folder: Path) -> set[Path]:
    return {target.parent.parent for target in _targets(folder)}


def _link_script(target: Path) -> Iterator[Entry]:
    for line in _text(target / "link.txt").split("\n"):
        yield Entry(str(target.parent.parent), "", shell.words_if_any(line))


def _expanded(line: str, variables: dict[str, str]) -> str:
    """As Make hands it to the shell."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return "$"
        return variables.get(match[1], match[0]).replace("$$", "$").replace("\\#", "#")

    return re.sub(r"\$\$|\$\((\w+)\)", value, line)


def _text(path: Path) -> str:
    """Empty for a file that this build does not have."""
    return files.read_text(path, errors="surrogateescape") if path.is_file() else ""
