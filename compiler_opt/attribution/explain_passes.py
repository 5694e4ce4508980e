"""Builds with a policy's decisions on passes and without them, and says what they saved where."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from compiler_opt.attribution.pass_credit import Sizes
from compiler_opt.corpus.format import Project
from compiler_opt.policy.passes import Function, Passes
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder, Side
from compiler_opt.rollout.linking import require_linked
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.survey import visits


@dataclass(frozen=True)
class FunctionPasses:
    symbol: str
    knobs: tuple[str, ...]
    tuned: bool  # they are stored by name; if not, the network chose them
    saved: int | None  # its own bytes; None if it is only ever inlined


@dataclass(frozen=True)
class PassesExplained:
    saved: int  # linked bytes, in all
    everywhere: tuple[str, ...]  # the options for the whole build
    functions: tuple[FunctionPasses, ...]  # those that have knobs; the largest saving first


def explain_passes(
    builder: Builder, projects: Sequence[Project], policy: Policy, passes: Passes
) -> PassesExplained:
    """Builds `projects` under `policy` with `passes` and with none, and compares each function."""
    sides = [
        Side(advisor_for(builder.llvm, dataclasses.replace(policy, passes=own)))
        for own in (None, dataclasses.replace(passes, survey=True))
    ]
    saved, rows = 0, []
    for builds in builder.build_each(projects, sides):
        without, with_them = map(require_linked, builds)
        saved += without.linked_bytes - with_them.linked_bytes
        before, after = Sizes.of([without]).bytes, Sizes.of([with_them]).bytes
        knobs: dict[Function, frozenset[str]] = {}
        for visit in (visit for log in with_them.logs for visit in visits(log)):
            function = Function.of(visit)
            if own := passes.entries.get(function, frozenset(visit.chosen)):
                knobs[function] = own
        for function, own in knobs.items():
            key = name_key(function.name)
            change = round(before[key] - after[key]) if key in before and key in after else None
            tuned = function in passes.entries
            rows.append(FunctionPasses(function.name, tuple(sorted(own)), tuned, change))
    rows.sort(key=lambda row: (-(row.saved or 0), row.symbol))
    return PassesExplained(saved, tuple(sorted(passes.everywhere)), tuple(rows))
