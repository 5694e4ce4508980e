"""Which phases of a build a trained policy decides in: without LTO, before a link, or in one."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from compiler_opt.corpus.format import Project
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import SHIPPED, load_policy
from compiler_opt.toolchain.decisions import Phase


def lto_kinds(projects: Sequence[Project]) -> set[str]:
    """Those of "thin" and "full" that some module is built with."""
    return {kind for p in projects for m in p.modules if (kind := m.pre_link or m.lto)}


def with_phases(policy: Policy, projects: Sequence[Project], link_round: bool) -> Policy:
    """`policy`, with its network deciding in each phase that training on `projects` can judge.

    In the others it does as the shipped policy does, so that switching LTO on later is harmless.
    """
    modules = [module for project in projects for module in project.modules]
    if any(module.lto for module in modules):
        # Such modules were cut out of a link, after the heuristic's inlining before it.
        return in_links_only(policy)
    phases = {**(load_policy(SHIPPED["extended"]).phases or {}), "no-lto": "network"}
    if "thin" in lto_kinds(projects):
        phases |= {"thin-pre-link": "network", "thin-link": "network"}
    if "full" in lto_kinds(projects):
        phases |= {"full-link": "network"}
    return dataclasses.replace(policy, phases=phases, link_round=link_round)


def in_links_only(policy: Policy) -> Policy:
    """`policy`, leaving the inlining before an LTO link to the heuristic."""
    phases: tuple[Phase, ...] = ("no-lto", "thin-link", "full-link")
    return dataclasses.replace(policy, phases=dict.fromkeys(phases, "network"), link_round=False)


def doubtful_phases(projects: Sequence[Project]) -> list[Phase]:
    """The phases of LTO links that training should try leaving to the heuristic, cheapest first."""
    kinds = {module.pre_link for project in projects for module in project.modules}
    order: tuple[Phase, ...] = ("thin-link", "full-link", "thin-pre-link", "full-pre-link")
    return [phase for phase in order if phase.partition("-")[0] in kinds]


def without_phase(policy: Policy, phase: Phase) -> Policy:
    return dataclasses.replace(policy, phases={**(policy.phases or {}), phase: "heuristic"})
