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
_TEST = re.compile(rf'^\s*add_test\({_ARGUMENT}((?:\s+"(?:[^"\\]|\\.)*")+)', re.MULTILINE)
# What gtest_discover_tests and its like leave, named after the test program.
_DISCOVERED = re.compile(r'^\s*include\("([^"]+?)(?:\[\d+\]|-[0-9a-f]{7,})?_include', re.MULTILINE)
_INSTALLED = re.compile(r'TYPE (?:EXECUTABLE|PROGRAM) .*?FILES\s+"([^"]+)"')
# Of any rule but a custom target's, such as `run`, which makes no file.
_RECIPE = re.compile(r"^(?!.*CMakeFiles/[^/\s]+:)\S.*:.*\n((?:\t.*\n)+)", re.MULTILINE)


def commands(folder: Path) -> Iterator[Entry]:
    """Of a build with Makefiles. They are read, since even `make -n` may run CMake again."""
    for target in _targets(folder):
        flags = dict(re.findall(r"^(\w+) = ?(.*)$", _text(target / "flags.make"), re.MULTILINE))
        for recipe in _RECIPE.findall(_text(target / "build.make")):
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


def tests(folder: Path) -> Iterator[list[str]]:
    """The commands that CTest runs, with each word as a real path."""
    for directory in _directories(folder):
        text = _text(directory / "CTestTestfile.cmake")
        commands = [shell.words_if_any(words) for _, words in _TEST.findall(text)]
        for words in (*commands, *([program] for program in _DISCOVERED.findall(text))):
            yield [real_path(directory, word) for word in words]


def is_cross(folder: Path) -> bool:
    systems = folder.glob("CMakeFiles/*/CMakeSystem.cmake")
    return any('set(CMAKE_CROSSCOMPILING "TRUE")' in _text(path) for path in systems)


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
