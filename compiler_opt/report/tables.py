"""Savings as tables for the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from compiler_opt.corpus.free_bytes import Row
from compiler_opt.report import wording
from compiler_opt.report.text import percent, printable
from compiler_opt.rollout.savings import Artefact, Evaluation, SetAside

_UNLIMITED = 10_000
_FRAMES = _CHAINS = 5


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


def show_evaluations(evaluations: Mapping[str, Evaluation]) -> None:
    """One policy, or several side by side. They were measured on the same modules."""
    columns = list(evaluations.values())
    first = columns[0]
    labels = [f"[{n}] " for n in range(1, len(columns) + 1)] if columns[1:] else [""]
    if columns[1:]:
        show(
            *(label + printable(name) for label, name in zip(labels, evaluations, strict=True)), ""
        )
    caveat = wording.caveat(first)
    if first.artefacts:
        show(_artefacts(columns, labels, with_total=not caveat))
    if caveat:
        show(*[""] * bool(first.artefacts), printable(caveat), "", _projects(columns, labels))
    for label, evaluation in zip(labels, columns, strict=True):
        _show_details(evaluation, label)
    show_set_aside(first.set_aside)


def _artefacts(columns: Sequence[Evaluation], labels: Sequence[str], with_total: bool) -> Table:
    headings = (f"{label}\n{word}" for label in labels for word in ("policy", "saved"))
    table = new_table("artefact", "shipped bytes\nheuristic", *headings)
    rows = list(zip(*(evaluation.artefacts for evaluation in columns), strict=True))
    totals = [evaluation.total for evaluation in columns]
    if with_total and len(rows) > 1:
        rows.append(tuple(Artefact(t.name, t.heuristic_linked, t.policy_linked) for t in totals))
    for row in rows:
        cells = (cell for a in row for cell in (f"{a.policy:,}", _saved(a.percent)))
        table.add_row(printable(row[0].path), f"{row[0].heuristic:,}", *cells)
    if with_total:
        table.rows[-1].style = "bold"
    return table


def _projects(columns: Sequence[Evaluation], labels: Sequence[str]) -> Table:
    """With several policies, their bytes give way to their savings."""
    kinds = ("linked", "object") if columns[0].total.heuristic_object else ("linked",)
    table = new_table("project", "modules")
    for kind in kinds:
        saved = [f"{label}\nsaved" for label in labels]
        for heading in (f"{kind}\nheuristic", *["\npolicy"] * (len(columns) == 1), *saved):
            table.add_column(heading, justify="right", overflow="fold")
    for rows in zip(*((*e.projects, e.total) for e in columns), strict=True):
        cells: list[RenderableType] = []
        for kind in kinds:
            if before := getattr(rows[0], f"heuristic_{kind}"):  # bitcode has no object bytes
                cells.append(f"{before:,}")
                cells += [f"{getattr(rows[0], f'policy_{kind}'):,}"] * (len(columns) == 1)
                cells += [_saved(getattr(row, f"{kind}_percent")) for row in rows]
        table.add_row(printable(rows[0].name), str(rows[0].modules), *cells)
    table.rows[-1].style = "bold"
    return table


def _show_details(evaluation: Evaluation, label: str) -> None:
    total = evaluation.total
    notes = [
        Text(printable(f"{label}{artefact.path}: {fit}"), "red" if artefact.policy_overflow else "")
        for artefact in evaluation.artefacts
        if (fit := wording.fit(artefact))
    ]
    if total.heuristic_object and not wording.assumptions(evaluation):
        sizes = f"{total.heuristic_object:,} to {total.policy_object:,}"
        notes.append(Text(f"{label}Object bytes: {sizes}, {percent(total.object_percent)} saved."))
    if notes:
        show("", *notes)
    if stages := wording.stages(evaluation):
        table = new_table(f"{label}saved by", "bytes", "")
        for stage in stages:
            table.add_row(stage.name, f"{stage.saved:,}", _saved(stage.percent))
        show("", table)
    names = wording.readable_names(wording.stack_symbols(evaluation))
    base = wording.stack_base(evaluation)
    if frames := evaluation.frames[:_FRAMES]:
        table = new_table(f"{label}stack frames that grew most", base, "policy")
        for frame in frames:
            name = printable(names[frame.function].short)
            table.add_row(name, f"{frame.heuristic:,}", f"{frame.policy:,}")
        show("", table, *filter(None, [wording.frames_note(evaluation)]))
    if evaluation.chains:
        show("", _chains(evaluation, names, label))
    if evaluation.link_errors:
        show("", Text(f"{label}This policy breaks a link, which counts as no saving:", "bold red"))
        show(*(textwrap.indent(printable(error), "  ") for error in evaluation.link_errors))
    if evaluation.violations:
        show("", Text(f"{label}This policy breaks a safety rule in this build:", "bold red"))
        show(*(textwrap.indent(printable(message), "  ") for message in evaluation.violations))


def _chains(evaluation: Evaluation, names: Mapping[str, wording.Name], label: str) -> Table:
    chains, with_artefacts = evaluation.chains[:_CHAINS], len(evaluation.artefacts) > 1
    before = f"stack bytes\n{wording.stack_base(evaluation)}"
    table = new_table(f"{label}deepest chain of calls from", before, "\npolicy")
    if any(chain.unknown for chain in chains):
        table.add_column("\nmay go deeper by", overflow="fold")
    for chain in chains:
        entry = f"{chain.artefact}: " * with_artefacts + names[chain.entry].short
        notes = [printable(wording.unknown(chain, names))] if chain.unknown else []
        table.add_row(printable(entry), f"{chain.heuristic:,}", f"{chain.policy:,}", *notes)
    return table


def show_sizes(rows: Sequence[Row]) -> None:
    """The build as it is, what ordinary flags save, and what the policy does."""
    table = new_table("", "shipped bytes", "saved")
    table.add_column("by", overflow="fold")
    for cells in wording.size_cells(rows):
        table.add_row(*map(printable, cells))
    table.rows[-1].style = "bold"
    show("", table)


def show_set_aside(failures: Sequence[SetAside]) -> None:
    if failures:
        show("", f"{len(failures)} module(s) set aside, and counted on neither side:")
    for failure in failures:
        lines = [*failure.output.splitlines(), f"reproduce it with: {failure.command}"]
        show(printable("\n    ".join([f"  {failure.module}: {failure.cause}", *lines])))


def _saved(value: float) -> Text:
    return Text(percent(value), "green" if value > 0 else "red" if value < 0 else "")
