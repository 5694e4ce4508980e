"""Savings as tables for the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from compiler_opt.report.text import percent, printable
from compiler_opt.rollout.savings import Evaluation, Saving, SetAside

_UNLIMITED = 10_000


def show(*parts: RenderableType) -> None:
    """Prints to standard output. Text is never read as markup, and a pipe has no width."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, str | Text))


def new_table(label: str, *numbers: str) -> Table:
    """A column of names, then columns of numbers. Names give way when the terminal is narrow."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(label, overflow="fold")
    for heading in numbers:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def show_evaluation(evaluation: Evaluation) -> None:
    """Bytes and savings for each project, then the modules set aside."""
    table = new_table(
        "project",
        "modules",
        *("linked\nheuristic", "\npolicy", "\nsaved"),
        *("object\nheuristic", "\npolicy", "\nsaved"),
    )
    for row in _rows(evaluation):
        table.add_row(
            printable(row.name),
            str(row.modules),
            *(f"{row.heuristic_linked:,}", f"{row.policy_linked:,}", _saved(row.linked_percent)),
            *(f"{row.heuristic_object:,}", f"{row.policy_object:,}", _saved(row.object_percent)),
        )
    table.rows[-1].style = "bold"
    show(table)
    show_set_aside(evaluation.set_aside)


def show_evaluations(evaluations: Mapping[str, Evaluation]) -> None:
    """Several policies side by side. They were measured on the same modules."""
    first = next(iter(evaluations.values()))
    if len(evaluations) == 1:
        show_evaluation(first)
        return
    numbers = range(1, len(evaluations) + 1)
    headings = (f"[{n}] {kind}\nsaved" for n in numbers for kind in ("linked", "object"))
    table = new_table("project", "modules", "heuristic\nlinked", "heuristic\nobject", *headings)
    for rows in zip(*map(_rows, evaluations.values()), strict=True):
        table.add_row(
            printable(rows[0].name),
            str(rows[0].modules),
            f"{rows[0].heuristic_linked:,}",
            f"{rows[0].heuristic_object:,}",
            *(_saved(value) for r in rows for value in (r.linked_percent, r.object_percent)),
        )
    table.rows[-1].style = "bold"
    legend = (f"[{n}] {printable(name)}" for n, name in zip(numbers, evaluations, strict=True))
    show(*legend, "", table)
    show_set_aside(first.set_aside)


def show_set_aside(failures: Sequence[SetAside]) -> None:
    if failures:
        show("", f"{len(failures)} module(s) set aside, and counted on neither side:")
    for failure in failures:
        lines = [*failure.output.splitlines(), f"reproduce it with: {failure.command}"]
        show(printable("\n    ".join([f"  {failure.module}: {failure.cause}", *lines])))


def _rows(evaluation: Evaluation) -> list[Saving]:
    return [*evaluation.projects, evaluation.total]


def _saved(value: float) -> Text:
    return Text(percent(value), "green" if value > 0 else "red" if value < 0 else "")
