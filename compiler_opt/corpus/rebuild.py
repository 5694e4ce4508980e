"""Leaves in the corpus of a GCC build what builds the project with clang."""

from __future__ import annotations

import collections
import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from compiler_opt import files
from compiler_opt.corpus.builds import cmake
from compiler_opt.corpus.builds.plan import Plan
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.compilers.driver import Kind
from compiler_opt.corpus.emit import Emitted, FrontEnd
from compiler_opt.toolchain import clang_for_gcc

LAUNCHER, SETTINGS, TOOLCHAIN = "clang-for-gcc", "clang-for-gcc.json", "toolchain.cmake"

_VERSION = 1
# With no toolchain file, these say what a CMake build is for.
_TOOLCHAIN_SETTINGS = (
    *("CMAKE_SYSTEM_NAME", "CMAKE_SYSTEM_PROCESSOR", "CMAKE_TRY_COMPILE_TARGET_TYPE"),
    *("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", "CMAKE_ASM_COMPILER"),
)


@dataclass(frozen=True)
class WithClang:
    """How to build a GCC project with clang, and so with a policy."""

    launcher: Path  # goes in front of GCC
    toolchain: Path | None  # for a CMake build
    compilers: dict[str, str]  # the build's GCC, by language
    flags: dict[str, list[str]]  # by language: what clang is given besides the build's own flags
    gcc_bytes: dict[str, int]  # by artefact, where GCC's own objects were there to link


class _Settings(msgspec.Struct):
    compilers: dict[str, str]
    flags: dict[str, list[str]]
    gcc_bytes: dict[str, int]


def write(
    folder: Path,
    front_end: FrontEnd,
    planned: Plan,
    emitted: Mapping[Unit, Emitted],
    gcc_bytes: Mapping[str, int],
    build_folder: Path | None,
) -> None:
    """Writes nothing unless GCC compiles the build, and without LTO: its link takes no bitcode."""
    units = [unit for unit in emitted if front_end.compilers.kind(unit) is Kind.GCC]
    if not units or any(emitted[unit].lto for unit in units):
        return
    refused: dict[str, set[str]] = collections.defaultdict(set)
    counts: collections.Counter[tuple[str, str, tuple[str, ...]]] = collections.Counter()
    for unit in units:
        made, dropped = (
            front_end.compilers.translation(unit, unit.arguments[1:]),
            emitted[unit].dropped,
        )
        language = "c++" if "++" in (unit.language or "") else "c"
        refused[f"{made.target} {language}"].update(dropped)
        flags = clang_for_gcc.without([*made.before, *made.after], dropped)
        counts[language, unit.arguments[0], tuple(flags)] += 1
    usual = {key[0]: key for key, _ in reversed(counts.most_common())}
    sources = {os.path.realpath(unit.source_path) for unit in (*planned.units, *planned.others)}
    settings = {
        "format_version": _VERSION,
        "clang": str(front_end.llvm.clang),
        "added": planned.added,
        "refused": {key: sorted(flags) for key, flags in refused.items()},
        "left_to_gcc": sorted(sources - {os.path.realpath(unit.source_path) for unit in units}),
        "headers": {Path(made).stem: source for made, source in planned.headers.items()},
        "compilers": {language: usual[language][1] for language in sorted(usual)},
        "flags": {language: usual[language][2] for language in sorted(usual)},
        "gcc_bytes": dict(gcc_bytes),
    }
    (folder / SETTINGS).write_text(json.dumps(settings, indent=1))
    script = Path(clang_for_gcc.__file__).read_bytes()
    (folder / LAUNCHER).write_bytes(b"#!/usr/bin/env python3\n" + script)
    (folder / LAUNCHER).chmod(0o755)
    shutil.copytree(clang_for_gcc.MENDED_HEADERS, folder / f"{LAUNCHER}.include")
    if build_folder and (build_folder / "CMakeCache.txt").exists():
        template = Path(__file__).with_name(TOOLCHAIN).read_text()
        text = template.replace("@ORIGINAL@", _original_toolchain(build_folder))
        (folder / TOOLCHAIN).write_bytes(os.fsencode(text))


def read(corpus: Path) -> WithClang | None:
    """None unless `write` has left its files in this corpus."""
    path, fix = corpus / SETTINGS, "extract the corpus again"
    if not path.exists():
        return None
    stored = files.decode(files.read_json(path, fix), _Settings, str(path), fix, newest=_VERSION)
    toolchain = corpus / TOOLCHAIN if (corpus / TOOLCHAIN).exists() else None
    return WithClang(corpus / LAUNCHER, toolchain, stored.compilers, stored.flags, stored.gcc_bytes)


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
