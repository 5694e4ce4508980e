"""An explanation, for the terminal."""

from __future__ import annotations

from rich.text import Text

from compiler_opt.attribution.explain import CallSite, Explanation
from compiler_opt.attribution.explain_passes import PassesExplained
from compiler_opt.report import wording
from compiler_opt.report.tables import new_table, show, show_set_aside
from compiler_opt.report.text import printable
from compiler_opt.toolchain.cxx_names import short_names

_BAR_CELLS = 16


def show_explanation(explanation: Explanation, top: int, full_names: bool = False) -> None:
    """The call sites if a function was asked for, else the `top` features."""
    share = 100 / explanation.decisions
    show(
        f"{explanation.decisions:,} decisions. "
        f"The policy inlines {explanation.policy_inlines * share:.1f}%, "
        f"the heuristic would inline {explanation.heuristic_inlines * share:.1f}%, "
        f"and they differ on {explanation.disagreements * share:.1f}%.",
        "",
    )
    if explanation.function is not None:
        _show_call_sites(explanation, full_names)
    elif explanation.follows_heuristic:
        show("This policy follows LLVM's heuristic, so no feature has any effect.")
    else:
        _show_ranking(explanation, top)
    if explanation.passes:
        _show_passes(explanation.passes, top, full_names)
    show_set_aside(explanation.set_aside)


def _show_passes(passes: PassesExplained, top: int, full_names: bool) -> None:
    show("", f"Its choice of passes saves {passes.saved:,} bytes, beside what its inlining does.")
    if passes.everywhere:
        show(f"For the whole build: {wording.knobs(passes.everywhere)}.")
    rows, table = passes.functions[:top], new_table("function", "saved")
    names = wording.readable_names(row.symbol for row in rows)
    table.add_column("chosen by")
    table.add_column("passes", overflow="fold")
    for row in rows:
        name = names[row.symbol].full if full_names else names[row.symbol].short
        saved = "inlined" if row.saved is None else f"{row.saved:,}"
        chooser = "tuning" if row.tuned else "network"
        table.add_row(printable(name), saved, chooser, wording.knobs(row.knobs))
    if rows:
        show("", table)
    if len(passes.functions) > top:
        show(f"{len(passes.functions) - top:,} more functions depart from LLVM's passes (--top).")


def _show_ranking(explanation: Explanation, top: int) -> None:
    ranking = explanation.ranking
    table = new_table("feature", "score shift", "decisions flipped")
    table.add_column()
    longest = max((row.flipped_percent for row in ranking), default=0) or 1
    for row in ranking[:top]:
        bar = Text("=" * round(_BAR_CELLS * row.flipped_percent / longest), "cyan")
        numbers = (f"{row.score_shift:.2f}", f"{row.flipped_percent:.2f}%")
        table.add_row(printable(row.feature), *numbers, bar)
    show(table, "", "Each row is the effect of shuffling that feature alone among the decisions.")
    if len(ranking) > top:
        show(f"{len(ranking) - top} more features have less effect (--top).")
    if explanation.unused:
        show(printable(f"Declared unused: {', '.join(explanation.unused)}."))


def _show_call_sites(explanation: Explanation, full_names: bool) -> None:
    full = {name: name for site in explanation.call_sites for name in (site.caller, site.callee)}
    names = full if full_names else short_names(full)
    if not explanation.call_sites:
        show(printable(f"The policy was asked about no call in or to {explanation.function}."))
    place = None
    for site in explanation.call_sites:
        if place != (site.module, site.caller):
            place = (site.module, site.caller)
            show(Text(printable(f"in {names[site.caller]}  [{site.module}]"), "bold"))
        show(printable(f"  call to {names[site.callee]}"), _verdict(site))
        for reason in site.influences:
            value = ", ".join(f"{element:g}" for element in reason.value)
            line = f"{reason.effect:+7.2f}  {reason.feature} = {value} (typical {reason.typical:g})"
            show(printable(f"    {line}"))
    if any(site.influences for site in explanation.call_sites):
        show("", "Beside a feature is what its value adds to the score. Above zero inlines.")


def _verdict(site: CallSite) -> Text:
    notes = [] if site.score is None else [f"score {site.score:+.2f}"]
    if site.tuned:
        notes.append("decided by name")
    if site.policy_inlines and not site.inlined:
        notes.append("LLVM could not inline it")
    words = {True: "inline", False: "keep"}
    return Text(
        f"    heuristic: {words[site.heuristic_inlines]}, policy: {words[site.policy_inlines]}"
        + (f" ({'; '.join(notes)})" if notes else ""),
        "yellow" if site.heuristic_inlines != site.policy_inlines else "",
    )
