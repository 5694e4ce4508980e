"""Which phases of a build a trained policy decides in: without LTO, before a link, or in one."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from compiler_opt.corpus.format import Project
from compiler_opt.policy.blob import COMPILE_PHASES
from compiler_opt.policy.policy import Mode, Policy
from compiler_opt.toolchain.decisions import Phase

# Before a full LTO link the heuristic's inlining is the best start, and leaving that phase
# unlisted means that training only ever has to link again.
_STARTING_MODES: dict[Phase, Mode] = {
    "no-lto": "network",
    "thin-pre-link": "network",
    "thin-link": "network",
    "full-link": "network",
}


def lto_kinds(projects: Sequence[Project]) -> set[str]:
    """Those of "thin" and "full" that some module is built with."""
    return {kind for p in projects for m in p.modules if (kind := m.pre_link or m.lto)}


def decides_in_links(projects: Sequence[Project]) -> bool:
    """Whether some LTO link can load a policy, as none by wasm-ld can."""
    return any(
        any(link.takes_policy for link in project.links) or any(m.lto for m in project.modules)
        for project in projects
    )


def with_phases(policy: Policy, projects: Sequence[Project], link_round: bool) -> Policy:
    """`policy`, with the phases that training on `projects` starts from."""
    modules = [module for project in projects for module in project.modules]
    if any(module.lto for module in modules):
        # Such modules were cut out of a link, after the heuristic's inlining before it.
        return in_links_only(policy)
    has_lto_link = any(link.lto for project in projects for link in project.links)
    if has_lto_link and not decides_in_links(projects):
        return in_compiles_only(policy)
    return dataclasses.replace(policy, phases=_STARTING_MODES, link_round=link_round)


def in_links_only(policy: Policy) -> Policy:
    """`policy`, leaving the inlining before an LTO link to the heuristic."""
    phases: tuple[Phase, ...] = ("no-lto", "thin-link", "full-link")
    return dataclasses.replace(policy, phases=dict.fromkeys(phases, "network"), link_round=False)


def in_compiles_only(policy: Policy) -> Policy:
    """`policy`, leaving the inlining in an LTO link to the heuristic."""
    modes: dict[Phase, Mode] = dict.fromkeys(COMPILE_PHASES, "network")
    return dataclasses.replace(policy, phases=modes, link_round=False)


def has_two_phases(projects: Sequence[Project]) -> bool:
    """Whether the policy decides both before a link and in it, as under ThinLTO."""
    thin = any(module.pre_link == "thin" for project in projects for module in project.modules)
    return thin and decides_in_links(projects)


def without_phase(policy: Policy, phase: Phase) -> Policy:
    return dataclasses.replace(policy, phases={**(policy.phases or {}), phase: "heuristic"})
