"""Savings as CSV."""

from __future__ import annotations

import contextlib
import csv
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from compiler_opt import files
from compiler_opt.report.text import printable
from compiler_opt.rollout.savings import Evaluation

_COLUMNS = (
    *("policy", "project", "modules"),
    *("heuristic_linked", "policy_linked", "linked_percent"),
    *("heuristic_object", "policy_object", "object_percent"),
)


def write_csv(evaluations: Mapping[str, Evaluation], path: Path) -> None:
    """A row for each policy and project, and one for each policy's total."""
    with files.new_file(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(_COLUMNS)
        for policy, evaluation in evaluations.items():
            for row in (*evaluation.projects, evaluation.total):
                numbers = (round(getattr(row, column), 4) for column in _COLUMNS[2:])
                writer.writerow([_as_text(policy), _as_text(row.name), *numbers])


@contextlib.contextmanager
def module_sizes_csv(path: Path | None) -> Iterator[Callable[[str, int, int], None] | None]:
    """Gives a function that adds a module's row, or None if there is no file to write."""
    if path is None:
        yield None
        return
    with files.new_file(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(("module", "heuristic_object", "policy_object"))
        yield lambda module, *sizes: writer.writerow([_as_text(module), *sizes])


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe stops it."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
