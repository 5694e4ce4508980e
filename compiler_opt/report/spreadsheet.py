"""Savings as CSV, in UTF-8.

For each policy there is a row for each project, one for each artefact, and one whose `project` is
`total`. A cell that does not apply is empty. Text that starts with `=`, `+`, `-` or `@` gets a
leading apostrophe, so that a spreadsheet does not run it. Beside `policy`, the columns are:

    project, modules                                     Of projects and the total.
    heuristic_linked, policy_linked, linked_percent      Shipped bytes, or the estimate.
    heuristic_object, policy_object, object_percent      Object bytes, of projects and the total.
    artefact, heuristic_overflow, policy_overflow        Its path, and the bytes that do not fit.

Only the total has these:

    estimate, link_errors, violations                    Assumptions and errors, one to a line.
    saved_by_link_round, saved_by_start, saved_by_training, saved_by_tuning, saved_by_passes
                                                         Bytes, each on top of the earlier stages'.
    frame_function, heuristic_frame, policy_frame        The frame that grew most, by symbol.
"""

from __future__ import annotations

import contextlib
import csv
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from compiler_opt import files
from compiler_opt.report import wording
from compiler_opt.report.text import printable
from compiler_opt.rollout.savings import Evaluation, Gains, Saving

_LINKED = ("heuristic_linked", "policy_linked", "linked_percent")
_OBJECT = ("heuristic_object", "policy_object", "object_percent")
_OVERFLOW = ("heuristic_overflow", "policy_overflow")
_COLUMNS = (
    *("policy", "project", "modules", *_LINKED, *_OBJECT),
    *("artefact", *_OVERFLOW, "estimate", "link_errors"),
    *(f"saved_by_{field.name}" for field in dataclasses.fields(Gains)),
    *("frame_function", "heuristic_frame", "policy_frame", "violations"),
)


def write_csv(evaluations: Mapping[str, Evaluation], path: Path) -> None:
    """For each policy: a row for each project, one for each artefact, and one for the total."""
    with files.new_file(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for policy, evaluation in evaluations.items():
            for row in _rows(evaluation):
                writer.writerow(
                    {
                        column: _as_text(value) if isinstance(value, str) else round(value, 4)
                        for column, value in {"policy": policy, **row}.items()
                    }
                )


def _rows(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    yield from map(_saving_row, evaluation.projects)
    for artefact in evaluation.artefacts:
        sizes = (artefact.heuristic, artefact.policy, artefact.percent)
        overflow = {column: getattr(artefact, column) for column in _OVERFLOW}
        yield {"artefact": artefact.path, **dict(zip(_LINKED, sizes, strict=True)), **overflow}
    total = _saving_row(evaluation.total)
    total["estimate"] = wording.assumptions(evaluation) or ""
    total["link_errors"] = "\n".join(evaluation.link_errors)
    total["violations"] = "\n".join(evaluation.violations)
    if evaluation.gains:
        total |= {f"saved_by_{k}": v for k, v in dataclasses.asdict(evaluation.gains).items()}
    if evaluation.frames:
        worst = evaluation.frames[0]
        total["frame_function"] = worst.function
        total["heuristic_frame"], total["policy_frame"] = worst.heuristic, worst.policy
    yield total


def _saving_row(saving: Saving) -> dict[str, Any]:
    columns = ("modules", *_LINKED, *(_OBJECT if saving.heuristic_object else ()))
    return {"project": saving.name, **{column: getattr(saving, column) for column in columns}}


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
