"""Makes a network leave to the heuristic the calls that it is unsure of."""

from __future__ import annotations

import dataclasses

import numpy as np

from compiler_opt.features.spec import HEURISTIC
from compiler_opt.policy.dense import Layer
from compiler_opt.policy.policy import Policy

_IS_CXX = "callee_is_cxx"


def deferring(policy: Policy, margin: float) -> Policy:
    """`policy`, deciding as the heuristic does on a call to C whose score is within `margin` of 0.

    A C program has few calls that matter, so one wrong guess can make it grow. In C++ they even
    out, and the smaller margin that the teacher has built in is enough.

    Each hidden layer gains two units, which are 1 for a call to C that the heuristic inlines, and
    for one that it keeps. The first adds `margin` to the score, and the second takes it off.
    """
    if HEURISTIC not in policy.used:
        return policy
    first, *middle, last = policy.layers
    kernel, bias = np.pad(first.kernel, ((0, 0), (0, 2))), np.pad(first.bias, (0, 2))
    bias[-1] = 1
    for name, signs in ((HEURISTIC.name, (1, -1)), (_IS_CXX, (-1, -1))):
        before = policy.used[: policy.used_names.index(name)]
        no, yes = policy.scalings[name].log(np.array([0, 1], np.float32))
        kernel[2 * sum(feature.width for feature in before) + 1, -2:] = np.divide(signs, yes - no)
        bias[-2:] -= np.multiply(signs, no / (yes - no))
    layers = [Layer(kernel, bias)]
    for layer in middle:
        layers.append(Layer(np.pad(layer.kernel, (0, 2)), np.pad(layer.bias, (0, 2))))
        layers[-1].kernel[-2:, -2:] = np.eye(2)
    layers.append(Layer(np.pad(last.kernel, ((0, 2), (0, 0))), last.bias))
    layers[-1].kernel[-2:, 0] = margin, -margin
    return dataclasses.replace(policy, layers=tuple(layers))
