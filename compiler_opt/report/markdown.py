"""An evaluation as a short Markdown summary, for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt import files
from compiler_opt.outputs import kinds
from compiler_opt.report import wording
from compiler_opt.report.text import percent, printable
from compiler_opt.rollout.savings import Artefact, Evaluation, Moved

_STACK_ROWS = 3


def write_markdown(
    evaluations: Mapping[str, Evaluation], moved: Mapping[str, Sequence[Moved]], path: Path
) -> None:
    """Writes a section for each policy. Both mappings go by the policy's name."""
    blocks = [f"<!-- {kinds.SUMMARY.mark} -->"]
    for policy, evaluation in evaluations.items():
        blocks += _section(policy, evaluation, moved[policy])
    with files.new_file(path) as partial:
        partial.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _section(policy: str, evaluation: Evaluation, moved: Sequence[Moved]) -> Iterator[str]:
    total, measure = evaluation.total, wording.measure(evaluation)
    verb = "saves" if total.saved >= 0 else "adds"
    share = percent(abs(total.linked_percent))
    yield f"### {_code(policy)} {verb} {abs(total.saved):,} {measure} bytes ({share})"
    for error in evaluation.link_errors:
        yield f"**This policy breaks a link, which counts as no saving:** {_code(error)}"
    for violation in evaluation.violations:
        yield f"**This policy breaks a safety rule:** {_code(violation)}"
    for artefact in evaluation.artefacts:
        if fit := wording.fit(artefact):
            yield f"{_code(artefact.path)}: **{fit}**"
    if evaluation.set_aside:
        modules = ", ".join(_code(failure.module) for failure in evaluation.set_aside)
        yield f"Set aside, and counted on neither side: {modules}."

    before = "As it is" if evaluation.stack_is_from_original else "Before"
    if evaluation.stack_is_from_original:
        yield "*Before* is clang with no policy. *As it is* is the build without compiler-opt."

    sizes, label = list(evaluation.artefacts), "Artefact"
    if caveat := wording.caveat(evaluation):
        yield _text(caveat)
        sizes = [Artefact(p.name, p.heuristic_linked, p.policy_linked) for p in evaluation.projects]
        label = "Project"
    yield _table(label, ((_code(size.path), size.heuristic, size.policy) for size in sizes))

    symbols = [*(row.function for row in moved), *wording.stack_symbols(evaluation)]
    names = wording.readable_names(symbols)

    def name(symbol: str) -> str:
        return _code(names[symbol].short)

    if moved:
        rows = ((f"{name(m.function)} in {_code(m.module)}", m.heuristic, m.policy) for m in moved)
        yield _table("Functions that moved most", rows)
    if chains := evaluation.chains[:_STACK_ROWS]:
        labels = (
            f"{name(chain.entry)} in {_code(chain.artefact)}"
            + "".join(f"; may go deeper by {u.kind} in {name(u.function)}" for u in chain.unknown)
            for chain in chains
        )
        rows = ((text, c.heuristic, c.policy) for text, c in zip(labels, chains, strict=True))
        yield _table("Deepest stack, from", rows, before)
    if frames := evaluation.frames[:_STACK_ROWS]:
        rows = ((name(frame.function), frame.heuristic, frame.policy) for frame in frames)
        yield _table("Stack frames that grew most", rows, before)
        yield from filter(None, [wording.frames_note(evaluation)])


def _table(label: str, rows: Iterable[tuple[str, int, int]], base: str = "Before") -> str:
    """Each row is a cell of Markdown, then its bytes without and with the policy."""
    lines = [f"| {label} | {base} | After | Change |", "|---|--:|--:|--:|"]
    for cell, before, after in rows:
        cell = cell.replace("|", r"\|")  # a bar ends a cell even inside code
        lines.append(f"| {cell} | {before:,} | {after:,} | {after - before:+,} |")
    return "\n".join(lines)


def _code(text: str) -> str:
    """`text` as a code span, in which nothing is markup, a link or a mention."""
    text = printable(text).replace("\n", " ")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _text(sentence: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~$]", r"\\\g<0>", printable(sentence).replace("\n", " "))
