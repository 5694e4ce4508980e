"""Decides which entries of a database become modules, and which of those link together."""

from __future__ import annotations

import collections
import dataclasses
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.corpus.builds.configurations import one_configuration
from compiler_opt.corpus.builds.database import read_entries
from compiler_opt.corpus.builds.units import (
    ASSEMBLY,
    PRECOMPILED_HEADER,
    Unit,
    UnitReader,
    reason_to_skip,
)
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.llvm import Llvm, find_llvm

SIZE_LEVELS = ("Oz", "Os")
_SPEED_LEVELS = ("O2", "O3", "O4", "Ofast")
_DEPENDENCY_FILES = cc1.Flags("-MD", "-MMD", "-MP", "-MF ", "-MT ", "-MQ ")


@dataclass(frozen=True)
class Failure:
    """A unit that is not in the corpus, because it could not be compiled."""

    source: str
    cause: str


@dataclass(frozen=True)
class LeftToGcc(Failure):
    """A unit that is not in the corpus, because clang would change what it means."""


@dataclass(frozen=True)
class Plan:
    units: Sequence[Unit]
    skipped: Mapping[str, int] = dataclasses.field(default_factory=dict)  # by reason
    failed: Sequence[Failure] = ()
    headers: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by precompiled file
    others: Sequence[Unit] = ()  # the build's C and C++ compiles that are not taken
    assembly: Sequence[Unit] = ()
    added: tuple[str, ...] = ()  # the user's flags, with which each of `units` ends
    notes: Sequence[str] = ()


def plan(
    database: Path,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    projects: Mapping[str, str] | None = None,
    opt_level: str | None = None,
    flags: Sequence[str] = (),
    compiles: Iterable[Unit] | None = None,
    folder: Path | None = None,
) -> Plan:
    """Chooses the units to extract, and runs no compiler. See `extract` for most arguments.

    `compiles` take the place of the database's entries, and `folder` that of its folder.
    """
    if opt_level not in (None, *SIZE_LEVELS):
        raise CompilerOptError(f"{opt_level!r} is not a level for size", "use --opt-level Oz")
    wanted = [pattern_of("--include", text) for text in include]
    unwanted = [pattern_of("--exclude", text) for text in exclude]
    groups = {name: pattern_of("--project", text) for name, text in (projects or {}).items()}
    added = (*flags, f"-{opt_level}") if opt_level else tuple(flags)

    skipped: collections.Counter[str] = collections.Counter()
    candidates, headers, assembly = _distinct(
        _read(database) if compiles is None else ((unit, None) for unit in compiles), skipped
    )
    placed = folder / database.name if folder else database
    root = common_folder([str(placed), *(unit.source_path for unit, _ in candidates)])
    default = _default_project(placed, root, groups)
    units, failed, others = [], [], []
    levels: collections.Counter[str] = collections.Counter()
    unmatched = {*wanted, *groups.values()}
    for unit, fault in candidates:
        matches = _matching([*wanted, *unwanted, *groups.values()], unit, root)
        unmatched -= matches
        if matches.intersection(unwanted) or (wanted and matches.isdisjoint(wanted)):
            skipped["excluded"] += 1
            others.append(unit)
        elif fault:
            failed.append(Failure(unit.source_path, fault))
        elif not _admits_policy(unit.arguments + added):
            skipped["not optimised for size"] += 1
            levels[cc1.opt_level(unit.arguments + added)] += 1
            others.append(unit)
        else:
            names = [name for name, pattern in groups.items() if pattern in matches] or [default]
            units += [dataclasses.replace(unit.plus(*added), project=name) for name in names]
    if unmatched and candidates:
        examples = " and ".join(_labels(candidates[0][0], root))
        raise CompilerOptError(
            f"nothing in {database} matches '{min(pattern.pattern for pattern in unmatched)}'",
            f"patterns are searched in paths such as {examples}",
        )
    if not units and not failed:
        raise _nothing_to_do(database, skipped, levels)
    notes: list[str] = []
    if compiles is None:  # else the links say what belongs together
        count = len(units)
        units, notes = one_configuration(units, len(added))
        skipped += collections.Counter({"of another configuration": count - len(units)})
    return Plan(units, dict(skipped), failed, headers, others, assembly, added, notes)


def failure_of(failed: Sequence[Failure], headline: str) -> CompilerOptError:
    lines = [f"{failure.source}: {failure.cause}" for failure in failed[:3]]
    return CompilerOptError(
        "\n".join([f"{headline} ({len(failed)} failed)", *lines]),
        "build once, so that generated files exist; give clang what it lacks with --flags",
    )


def _admits_policy(arguments: Sequence[str]) -> bool:
    """Whether a policy can decide in this compile: any for size, a cold-only one for speed."""
    level = cc1.opt_level(arguments)
    return level in SIZE_LEVELS or (level in _SPEED_LEVELS and cc1.uses_profile(arguments))


def narrowed(planned: Plan, objects: Container[str]) -> Plan:
    """`planned`, with only the units that make these object files."""
    units = [unit for unit in planned.units if unit.object_path in objects]
    others = collections.Counter({"in no chosen artefact": len(planned.units) - len(units)})
    skipped = collections.Counter(planned.skipped) + others
    left = [*planned.others, *(u for u in planned.units if u.object_path not in objects)]
    return dataclasses.replace(planned, units=units, skipped=skipped, others=left)


def _read(database: Path) -> Iterator[tuple[Unit, str | None]]:
    """Each entry's command, with its fault if it has one."""
    reader = UnitReader()
    for entry in read_entries(database):
        try:
            yield reader.read(entry), None
        except CompilerOptError as error:
            yield Unit(Path(entry.directory), tuple(entry.words), "", entry.file), error.message


def _distinct(
    commands: Iterable[tuple[Unit, str | None]], skipped: collections.Counter[str]
) -> tuple[list[tuple[Unit, str | None]], dict[str, str], list[Unit]]:
    """Each distinct compile, with its fault if it has one; precompiled headers; and assembly."""
    headers, assembly = {}, []
    compiles: dict[object, tuple[Unit, str | None]] = {}
    for unit, fault in commands:
        key = (unit.directory, unit.source_path, *_DEPENDENCY_FILES.removed_from(unit.arguments))
        reason = "repeated entry" if key in compiles else None if fault else reason_to_skip(unit)
        if reason is None:
            compiles[key] = unit, fault
            continue
        skipped[reason] += 1
        if reason == PRECOMPILED_HEADER and unit.output_path:
            headers[unit.output_path] = unit.source_path
        elif reason == ASSEMBLY:
            assembly.append(unit)
    return list(compiles.values()), headers, assembly


def common_folder(paths: Iterable[str]) -> str:
    """The deepest folder that holds all these files, ending with a slash."""
    return os.path.join(os.path.commonpath(list({os.path.dirname(path) for path in paths})), "")


def _default_project(database: Path, root: str, taken: Mapping[str, object]) -> str:
    name = "other" if taken else Path(root).name or database.parent.name or "build"
    while name in taken:
        name += "_"
    return name.lstrip(".") or "build"


def pattern_of(flag: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise CompilerOptError(
            f"{flag} '{text}' is not a regular expression: {error}",
            "write .* for any text, as in 'tests/.*' or '_test\\.cc$'",
        ) from None


def _labels(unit: Unit, root: str) -> list[str]:
    return [path.removeprefix(root) for path in (unit.source_path, unit.output_path) if path]


def _matching(patterns: Sequence[re.Pattern[str]], unit: Unit, root: str) -> set[re.Pattern[str]]:
    """The patterns that are found in the unit's source path or object path.

    The folders above `root` are left out, or `test` would match all of /home/tester.
    """
    if not patterns:
        return set()
    labels = _labels(unit, root)
    labels += [f"/{label}" for label in labels]
    return {
        pattern
        for pattern in patterns
        for label in labels
        if pattern.search(root + label if pattern.pattern.startswith(root) else label)
    }


def _nothing_to_do(
    database: Path, skipped: Mapping[str, int], levels: collections.Counter[str]
) -> CompilerOptError:
    if levels:
        found = ", ".join(f"{count} at -{level}" for level, count in levels.most_common())
        return CompilerOptError(
            f"no unit of {database} is optimised for size ({found})\n"
            "A policy decides only in code compiled with -Oz or -Os, or, with --cold-only, with\n"
            "-O2 or -O3 and a profile.",
            "add --opt-level Oz. If clang is the build's own compiler, build with -Oz from then on",
        )
    reasons = ", ".join(f"{reason}: {count}" for reason, count in skipped.items())
    return CompilerOptError(
        f"{database} leaves no C or C++ unit to extract ({reasons})",
        "loosen --include and --exclude" if "excluded" in skipped else "give a C or C++ build",
    )


def own_compiler(units: Sequence[Unit]) -> tuple[str, Llvm | None]:
    """The compiler that most of the build uses, and its LLVM if it is a clang that will do."""
    name = collections.Counter(unit.arguments[0] for unit in units).most_common(1)[0][0]
    directory = next(unit.directory for unit in units if unit.arguments[0] == name)
    path = process.which(name, directory)
    try:
        # The plain driver: the build's name for it may be a wrapper, or imply a mode.
        return name, find_llvm(find_llvm(path).folder / "clang") if path else None
    except CompilerOptError:
        return name, None
