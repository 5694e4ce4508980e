"""Leaves in a corpus what builds the project as it was extracted: the launcher `clang-for-gcc`.

Its files name none of the user's folders, so that they can be committed and used anywhere.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from compiler_opt import files
from compiler_opt.corpus.builds import cmake
from compiler_opt.corpus.builds.plan import Plan
from compiler_opt.corpus.builds.steps import Steps
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.compilers.driver import Kind
from compiler_opt.corpus.emit import Emitted, FrontEnd
from compiler_opt.corpus.route.search import Route
from compiler_opt.outputs import kinds, rule
from compiler_opt.toolchain import cc1, clang_for_gcc
from compiler_opt.toolchain.clang_for_gcc import compiles, launch
from compiler_opt.toolchain.link.replay import Linked
from compiler_opt.toolchain.readers import read_sizes

LAUNCHER, TOOLCHAIN = launch.NAME, "toolchain.cmake"
SETTINGS, LIBRARY = f"{LAUNCHER}.json", f"{LAUNCHER}.files"

_SCRIPT = f"""#!/usr/bin/env python3
# Written by `compiler-opt`. Keep it beside {SETTINGS} and {LIBRARY}.
import os
import sys

path = os.path.realpath(__file__)
sys.dont_write_bytecode = True
sys.path.insert(0, path + ".files")
from clang_for_gcc.launch import main

main(path, sys.argv[1:])
"""
# With no toolchain file, these say what a CMake build is for.
_TOOLCHAIN_SETTINGS = (
    *("CMAKE_SYSTEM_NAME", "CMAKE_SYSTEM_PROCESSOR", "CMAKE_TRY_COMPILE_TARGET_TYPE"),
    *("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", "CMAKE_ASM_COMPILER"),
)
_LINK_RULE = re.compile(r"^\t[@\s]*(?:\$\(\w+\))*?\$[({](LD|LINK|LINKER)[)}]\s", re.MULTILINE)


@dataclass(frozen=True)
class WithClang:
    """How to build a project with clang in place of GCC, or with LTO, and so with a policy."""

    launcher: Path  # goes in front of the compiler
    toolchain: Path | None  # for a CMake build
    compilers: dict[str, str]  # the build's own, by language
    flags: dict[str, list[str]]  # by language: what clang is given besides the build's own flags
    gcc_bytes: dict[str, int]  # by artefact, if GCC compiles the build
    original_bytes: dict[str, int]  # by artefact: of the build as it is, whatever compiles it
    original_overflow: dict[str, int]  # by artefact: bytes that do not fit its memory regions
    changed_sizes: dict[str, tuple[int, int]]  # those two figures by the launcher, with no policy
    lto: str | None = None
    linker: tuple[str, str] | None = None  # a variable of the Makefile that links, and its value
    is_used: bool = True  # if not, the launcher runs the build's own commands


class _Settings(msgspec.Struct):
    format_version: int
    compilers: dict[str, str]
    flags: dict[str, list[str]] = {}
    gcc_bytes: dict[str, int] = {}
    original_bytes: dict[str, int] = {}
    original_overflow: dict[str, int] = {}
    changed_sizes: dict[str, tuple[int, int]] = {}
    lto: str | None = None
    linker: tuple[str, str] | None = None
    is_used: bool = True


@dataclass(frozen=True)
class Linking:
    """What is known of a build's links. Outputs and objects go by their real paths."""

    steps: Steps
    route: Route
    objects: Collection[str]  # those of the links that were measured
    shipped: Mapping[str, str]  # the artefacts' names, by output
    originals: Mapping[str, Linked]  # by output: the images of the build as it is


def write(
    folder: Path,
    front_end: FrontEnd,
    planned: Plan,
    emitted: Mapping[Unit, Emitted],
    build_folder: Path,
    linking: Linking | None,
) -> None:
    """Writes the launcher and its settings into the corpus `folder`.

    `emitted` has the units of `planned` that clang compiles. `linking` is None if no link is known.
    """
    of_gcc = [unit for unit in planned.units if front_end.compilers.kind(unit) is Kind.GCC]
    refused: dict[str, set[str]] = collections.defaultdict(set)
    counts: collections.Counter[tuple[str, str, tuple[str, ...]]] = collections.Counter()
    for unit in planned.units:
        language, flags = "c++" if "++" in (unit.language or "") else "c", []
        if unit in emitted and front_end.compilers.kind(unit) is Kind.GCC:
            made, dropped = front_end.compilers.translation(unit), emitted[unit].dropped
            refused[f"{made.target} {language}"].update(dropped)
            flags = compiles.without([*made.before, *made.after], dropped)
        counts[language, unit.arguments[0], tuple(flags)] += 1
    usual = {key[0]: key for key, _ in reversed(counts.most_common())}
    originals = _sizes(linking.shipped, linking.originals) if linking else {}
    sizes = {name: size for name, (size, _) in originals.items()}
    llvm, lld = front_end.llvm, front_end.llvm.find_tool("ld.lld")
    settings = {
        "format_version": launch.VERSION,
        "is_used": True,
        "is_gcc": bool(of_gcc),
        "llvm": llvm.major,
        "tools": {"clang": _shortest(llvm.clang), "ld.lld": _shortest(lld) if lld else ""},
        "plugin": None,
        "added": planned.added,
        "translated": [] if cc1.opt_level(planned.added) != "O0" else ["-Oz"],
        "lto": linking and linking.route.changes.lto,
        "refused": {key: sorted(flags) for key, flags in refused.items()},
        "units": list(_units(planned, emitted, linking)),
        "links": dict(_links(linking)) if linking else {},
        "headers": dict(_headers(planned)),
        "linker": linking and _linker_variable(linking),
        "compilers": {language: usual[language][1] for language in sorted(usual)},
        "flags": {language: usual[language][2] for language in sorted(usual) if of_gcc},
        "gcc_bytes": sizes if of_gcc else {},
        "original_bytes": sizes,
        "original_overflow": {name: over for name, (_, over) in originals.items()},
        "changed_sizes": _sizes(linking.shipped, linking.route.images) if linking else {},
    }
    _write_launcher(folder, settings)
    if (build_folder / "CMakeCache.txt").exists():
        template = Path(__file__).with_name(TOOLCHAIN).read_text()
        text = template.replace("@ORIGINAL@", _original_toolchain(build_folder))
        (folder / TOOLCHAIN).write_bytes(os.fsencode(text))


def read(corpus: Path) -> WithClang | None:
    """How the launcher in this folder builds the project, or None if there is no launcher."""
    path, fix = corpus / SETTINGS, "extract the corpus again"
    if not path.exists():
        return None
    stored = files.load(path, _Settings, fix, launch.VERSION)
    toolchain = corpus / TOOLCHAIN if (corpus / TOOLCHAIN).exists() else None
    fields = msgspec.structs.asdict(stored)
    del fields["format_version"]
    fields["original_bytes"] = stored.original_bytes or stored.gcc_bytes
    return WithClang(corpus / LAUNCHER, toolchain, **fields)


def deploy(corpus: Path, folder: Path, is_used: bool) -> WithClang | None:
    """Copies the corpus's launcher to `folder`, where it finds the plugin ../policy.so itself.

    The launcher of a corpus of version 1 cannot do that, so it is left to be used where it is.
    """
    settings, how = files.read_json(corpus / SETTINGS), read(corpus)
    if how is None or settings["format_version"] != launch.VERSION:
        withdraw(folder)
        return how
    with rule.new_folder(folder, kinds.WITH_CLANG) as draft:
        _write_launcher(draft, settings | {"plugin": "../policy.so", "is_used": is_used})
    return dataclasses.replace(how, launcher=folder.absolute() / LAUNCHER, is_used=is_used)


def withdraw(folder: Path) -> None:
    """Removes what `deploy` has written, since policy.cmake uses whatever it finds there."""
    if (folder / kinds.WITH_CLANG.manifest).exists():
        with rule.new_folder(folder, kinds.WITH_CLANG):
            pass
        (folder / kinds.WITH_CLANG.manifest).unlink()
        with contextlib.suppress(OSError):  # it holds files of the user's
            folder.rmdir()


def _sizes(shipped: Mapping[str, str], images: Mapping[str, Linked]) -> dict[str, tuple[int, int]]:
    """By artefact: its shipped bytes, and those that do not fit its memory regions."""
    return {
        name: (read_sizes(images[output].binary).shipped_bytes(), images[output].overflow)
        for output, name in shipped.items()
    }


def _write_launcher(folder: Path, settings: Mapping[str, Any]) -> None:
    (folder / SETTINGS).write_text(json.dumps(settings, indent=1))
    (folder / LAUNCHER).write_text(_SCRIPT)
    (folder / LAUNCHER).chmod(0o755)
    package = Path(clang_for_gcc.__file__).parent
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(package, folder / LIBRARY / package.name, ignore=ignored)


def _units(
    planned: Plan, emitted: Mapping[Unit, Emitted], linking: Linking | None
) -> Iterator[dict[str, str]]:
    """Each unit's way, with as little of its paths as tells it from the others."""
    ways: dict[str, dict[str, str]] = collections.defaultdict(dict)  # by source and output
    for unit in (*planned.others, *planned.units):
        way = "own" if linking and unit.object_path in linking.objects else "untouched"
        if unit in emitted:
            way = "lto" if linking and linking.route.ways[unit.object_path] == "lto" else "clang"
        ways[unit.source_path][unit.output_path or ""] = way
    for source, end in sorted(_ends(ways).items(), key=lambda pair: pair[1]):
        alike = len(set(ways[source].values())) == 1
        for output, way in list(ways[source].items())[: 1 if alike else None]:
            others = {p for o, w in ways[source].items() if w != way for p in o.split("/")}
            own = (part for part in output.split("/") if others and part not in others)
            yield {"source": end, "output": next(own, ""), "way": way}


def _links(linking: Linking) -> Iterator[tuple[str, dict[str, Any]]]:
    """What lld needs for each link that it takes over, by the end of the output's path."""
    ends, route = _ends(linking.steps.links), linking.route
    for output, flags in route.link_flags.items():
        mends = route.finder.draft(output).linker.mends_scripts
        yield ends[output], {"flags": flags, "mends_scripts": mends}


def _ends(paths: Collection[str]) -> dict[str, str]:
    """The shortest end of each path that no other has: `b/x.c` of `/a/b/x.c` beside `/a/x.c`."""

    def ends_of(path: str) -> list[str]:
        parts = path.strip("/").split("/")
        return ["/".join(parts[at:]) for at in reversed(range(len(parts)))]

    counts = collections.Counter(end for path in paths for end in ends_of(path))
    return {p: next((end for end in ends_of(p) if counts[end] == 1), p[1:]) for p in paths}


def _headers(planned: Plan) -> Iterator[tuple[str, str]]:
    """Each header that a unit includes by the name of its precompiled file, and its source."""
    sources = {Path(made).stem: source for made, source in planned.headers.items()}
    for unit in planned.units if sources else ():
        for name in sources.keys() & cc1.values(unit.arguments, "-include"):
            yield name, os.path.relpath(sources[name], unit.directory)


def _linker_variable(linking: Linking) -> tuple[str, str] | None:
    """Many Makefiles link with `$(LD)`, which a new `CC` does not reach."""
    for link in (linking.steps.links[output] for output in linking.route.link_flags):
        for name in ("GNUmakefile", "makefile", "Makefile"):
            with contextlib.suppress(OSError):
                text = os.fsdecode(Path(link.directory, name).read_bytes())
                if found := _LINK_RULE.search(text):
                    return found[1], link.words[0]
    return None


def _shortest(program: Path) -> str:
    """A program's bare name if PATH leads to it, and else its path."""
    found = shutil.which(program.name)
    return program.name if found and program.samefile(found) else str(program)


def _original_toolchain(build: Path) -> str:
    """The lines of CMake that choose the build's own toolchain."""
    if given := cmake.setting(build, "CMAKE_TOOLCHAIN_FILE"):
        bases = (build, Path(cmake.setting(build, "CMAKE_HOME_DIRECTORY") or build))
        path = next((base / given for base in bases if (base / given).exists()), build / given)
        if path.exists() and path.with_name(LAUNCHER).exists():  # it is one that we wrote
            return files.read_text(path).partition("policy.\n\n")[2].partition("\n\n")[0]
        return f"include({_quoted(str(path))})"
    values = {name: cmake.setting(build, name) for name in _TOOLCHAIN_SETTINGS}
    return "\n".join(f"set({name} {_quoted(value)})" for name, value in values.items() if value)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'
