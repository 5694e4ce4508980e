"""What the first shipped policies pass on: they hold measurements that need not be taken again."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.spec import PLUGIN_FEATURES
from compiler_opt.learn.fitting.fit import targets_from_scores
from compiler_opt.learn.pretraining.measurements import Rows
from compiler_opt.policy.dense import Layer
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.policy.storage import load_policy
from compiler_opt.policy.versions import FAMILIES
from compiler_opt.policy.widen import widen

# For what one module shows, the feature that is the same over the whole program.
_PROGRAM_WIDE = {
    "module_balance": "program_balance",
    "callee_first_call_sites": "callee_program_calls",
    "caller_first_call_sites": "caller_program_calls",
}
_UNFAMILIAR_WEIGHT = 0.3


def teacher(kind: str) -> Policy:
    """The first policy of the feature set `kind`."""
    return load_policy(f"{FAMILIES[kind]}-1")


def lessons(kind: str, anchors: Rows, census: bool) -> tuple[Floats, Floats]:
    """For each row: the probability of inlining that the teacher asks for, and a weight.

    It learned at -Oz, without LTO, on programs for x86-64 and AArch64. In other builds it counts
    less, and where it contradicts the heuristic there it only asks for doubt.
    """
    policy = reading_census(teacher(kind)) if census else teacher(kind)
    scores = policy.scores(anchors.columns(policy.used, census))

    def any_of(*names: str) -> NDArray[np.bool_]:
        return np.any([anchors.column(name) for name in names], axis=0)

    familiar = any_of("target_is_x86", "target_is_aarch64") & any_of("caller_is_minsize")
    familiar &= ~any_of("phase_is_pre_link", "phase_is_link", "callee_exported_name_bytes")
    trusted = familiar | ((scores > 0) == anchors.facts["heuristic"])
    return targets_from_scores(scores * trusted), np.where(familiar, 1, _UNFAMILIAR_WEIGHT)


def reading_census(policy: Policy) -> Policy:
    """`policy`, which learned without a census, counting calls in the whole program instead.

    It takes a module's calls to a function for all that there are, and so inlines too many shared
    functions. Its weights and vocabulary for each such count are handed to the census's count.
    """
    pairs = {own: whole for own, whole in _PROGRAM_WIDE.items() if own in policy.used_names}
    added = [feature for feature in PLUGIN_FEATURES if feature.name in pairs.values()]
    policy = widen(policy, added, {whole: policy.vocabulary[own] for own, whole in pairs.items()})
    starts = np.cumsum([0, *(2 * feature.width for feature in policy.used)])
    rows = {name: [at, at + 1] for name, at in zip(policy.used_names, starts, strict=False)}
    kernel = policy.layers[0].kernel.copy()
    for own, whole in pairs.items():
        kernel[rows[whole]] += kernel[rows[own]]
        kernel[rows[own]] = 0
    layers = (Layer(kernel, policy.layers[0].bias), *policy.layers[1:])
    return dataclasses.replace(policy, layers=layers)
