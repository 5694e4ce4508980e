"""Finds the files that a build's own steps make or change, such as a table of symbols."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Sequence

from compiler_opt.corpus.builds.database import Entry
from compiler_opt.corpus.builds.units import files_named


class Derivations:
    """For the lines of a build that run other programs than compilers, archivers and linkers.

    Nothing says which of its words such a line writes. A file counts as made from another if one
    line names both, and it is no older.
    """

    def __init__(self, lines: Sequence[Entry]) -> None:
        self._lines = lines

    def made_from(self, binary: str) -> dict[str, Entry]:
        """By real path: each file that comes from `binary`, directly or not, with its line."""
        found: dict[str, Entry] = {}
        pending = [binary]
        while pending:
            source = pending.pop()
            for line, times in self._by_file.get(source, ()):
                new = [p for p in times if p != binary and p not in found]
                new = [path for path in new if times[path] >= times[source]]
                found |= dict.fromkeys(new, line)
                pending += new
        return found

    def naming(self, path: str) -> list[Entry]:
        """The lines that name this file, and so may have changed it."""
        return [line for line, _ in self._by_file.get(path, ())]

    @functools.cached_property
    def _by_file(self) -> dict[str, list[tuple[Entry, dict[str, float]]]]:
        """The lines that name each file, each with the times of all the files that it names."""
        lines = collections.defaultdict(list)
        for line in self._lines:
            times = {p: os.path.getmtime(p) for p in files_named(line) if os.path.isfile(p)}
            for path in times:
                lines[path].append((line, times))
        return lines
