"""Learns which features and units a network can do without (MorphNet: Gordon et al., 2018).

    penalty = strength * sum over groups of  cost * L2 norm of its weights / the network's MACs

A feature's group is its rows of the first kernel; a unit's is its incoming and outgoing weights.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.fitting.batches import over_batches
from compiler_opt.learn.fitting.groups import Cost, Groups
from compiler_opt.learn.fitting.optimiser import Optimiser
from compiler_opt.learn.settings import ShrinkingSettings
from compiler_opt.policy.network import dense_stack, with_weights
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.quiet_tf import tf

_LEARNING_RATE = 0.002
_STEPS_PER_ROUND = 100
_OVERWHELMING = 1e3  # a strength at which the loss no longer matters


def prune(
    policy: Policy,
    values: Floats,
    targets: Floats,
    max_macs: int,
    cost: Cost,
    random: np.random.Generator,
) -> Policy:
    """Trains towards these probabilities under a growing penalty, until `max_macs` remain.

    The result is larger only if nothing more can be removed.
    """
    settings = ShrinkingSettings()
    groups, stack = Groups(policy), dense_stack(policy)
    optimiser = Optimiser(stack, _LEARNING_RATE)
    kernels = [layer.kernel for layer in stack.layers]
    masks = [tf.Variable(tf.ones_like(kernel)) for kernel in kernels]
    prices = [tf.Variable(tf.zeros(len(alive))) for alive in groups.alive]

    def step(inputs: tf.Tensor, wanted: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            errors = tf.nn.sigmoid_cross_entropy_with_logits(wanted, stack(inputs)[:, 0])
            norms = group_norms(kernels, groups.feature_of_row)
            lasso = tf.add_n([tf.reduce_sum(p * n) for p, n in zip(prices, norms, strict=True)])
            loss = tf.reduce_mean(errors) + lasso + optimiser.penalty()
        optimiser.apply(tape.gradient(loss, optimiser.variables))
        for kernel, mask in zip(kernels, masks, strict=True):
            kernel.assign(kernel * mask)
        return [loss]

    descend = over_batches(step, 1)
    data = tf.constant(policy.preprocess(values)), tf.constant(targets)
    strength = settings.strength
    while groups.macs > max_macs and any(alive.sum() > 1 for alive in groups.alive):
        for price, costs in zip(prices, groups.costs(cost), strict=True):
            price.assign((strength * costs / groups.macs).astype(np.float32))
        batches = random.integers(len(targets), size=(_STEPS_PER_ROUND, settings.batch_size))
        require_finite(float(descend(data, tf.constant(batches))[0]))
        norms = [norm.numpy() for norm in group_norms(kernels, groups.feature_of_row)]
        # An optimiser that is frozen or too noisy never lets a group die; then the weakest go.
        _remove(groups, norms, settings.dead if strength < _OVERWHELMING else math.inf, max_macs)
        for mask, alive in zip(masks, groups.masks(), strict=True):
            mask.assign(alive.astype(np.float32))
        strength *= settings.ramp
    return groups.without_dead(with_weights(policy, stack))


def group_norms(kernels: Sequence[tf.Tensor], feature_of_row: NDArray[np.int64]) -> list[tf.Tensor]:
    """The L2 norm of every group, level by level."""
    squares = [tf.square(kernel) for kernel in kernels]
    sums = [tf.math.segment_sum(tf.reduce_sum(squares[0], 1), feature_of_row)]
    for incoming, outgoing in itertools.pairwise(squares):
        sums.append(tf.reduce_sum(incoming, 0) + tf.reduce_sum(outgoing, 1))
    return [tf.sqrt(total + 1e-16) for total in sums]  # the gradient stays finite at zero


def require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise CompilerOptError(
            "shrinking stopped: the loss was not finite, so nothing was written",
            "lower Optimiser.learning_rate, or set Clipping.global_norm",
        )


def _remove(groups: Groups, norms: Sequence[Floats], dead: float, max_macs: int) -> None:
    """Removes dead groups, the weakest first, but no more than needed and never a level's last."""
    weakest = sorted(
        (norms[level][index] / math.sqrt(weights[index]), level, index)
        for level, weights in enumerate(groups.weights())
        for index in np.flatnonzero(groups.alive[level])
    )
    for size, level, index in weakest:
        if size < dead and groups.macs > max_macs and groups.alive[level].sum() > 1:
            groups.alive[level][index] = False
