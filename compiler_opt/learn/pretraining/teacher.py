"""What the earlier shipped networks pass on: measurements that need not be taken again."""

from __future__ import annotations

import numpy as np

from compiler_opt.learn.fitting.fit import targets_from_decisions, targets_from_scores
from compiler_opt.learn.pretraining.corpus import project_of
from compiler_opt.learn.pretraining.measurements import Rows
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.policy.storage import load_policy
from compiler_opt.policy.versions import FAMILIES

_UNFAMILIAR_WEIGHT = 0.02


def teacher(kind: str) -> Policy:
    """The second policy of the feature set `kind`, which learned mostly from large C++ programs."""
    return load_policy(f"{FAMILIES[kind]}-2")


def known_to_teacher() -> set[str]:
    """The projects that it learned from, and that therefore cannot stand for unseen code."""
    return set(map(project_of, teacher("extended").provenance["projects"]))


def teacher_scores(kind: str, rows: Rows, census: bool) -> Floats:
    policy = teacher(kind)
    return policy.scores(rows.columns(policy.used, census))


def lessons(anchors: Rows, scores: Floats, tuned_weight: float) -> tuple[Floats, Floats]:
    """For each row, from the teacher's score: the probability of inlining to ask for, and a weight.

    What the search has confirmed overrules the teacher. That counts far less in C and on Arm and
    RISC-V, and where it contradicts the heuristic there it only asks for doubt.
    """
    tuned = anchors.facts["tuned"]
    is_small = anchors.column("target_is_arm") + anchors.column("target_is_riscv") > 0
    familiar = (anchors.column("callee_is_cxx") > 0) & ~is_small
    trusted = familiar | ((scores > 0) == anchors.facts["heuristic"])
    taught = targets_from_scores(scores * trusted), np.where(familiar, 1, _UNFAMILIAR_WEIGHT)
    return (
        np.where(tuned, targets_from_decisions(tuned > 0), taught[0]),
        np.where(tuned, tuned_weight, taught[1]),
    )
