"""Makes a network leave to the heuristic the calls that it is unsure of."""

from __future__ import annotations

import dataclasses

import numpy as np

from compiler_opt.features.spec import HEURISTIC
from compiler_opt.policy.dense import Layer
from compiler_opt.policy.policy import Policy


def deferring(policy: Policy, margin: float) -> Policy:
    """`policy`, deciding as the heuristic does wherever its score is within `margin` of zero.

    Each hidden layer gains a unit that carries the heuristic's decision, as 0 or 1, to the score:

        score + margin * (2 * decision - 1)
    """
    if HEURISTIC not in policy.used:
        return policy
    before = policy.used[: policy.used.index(HEURISTIC)]
    no, yes = policy.scalings[HEURISTIC.name].log(np.array([0, 1], np.float32))
    first, *middle, last = policy.layers

    kernel = np.pad(first.kernel, ((0, 0), (0, 1)))
    kernel[2 * sum(feature.width for feature in before) + 1, -1] = 1 / (yes - no)
    layers = [Layer(kernel, np.append(first.bias, -no / (yes - no)))]
    for layer in middle:
        layers.append(Layer(np.pad(layer.kernel, (0, 1)), np.pad(layer.bias, (0, 1))))
        layers[-1].kernel[-1, -1] = 1
    kernel = np.pad(last.kernel, ((0, 1), (0, 0)), constant_values=2 * margin)
    layers.append(Layer(kernel, last.bias - np.float32(margin)))
    return dataclasses.replace(policy, layers=tuple(layers))
