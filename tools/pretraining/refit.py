"""Fits a new, strongly regularised network to everything that the lanes measured.

A lane's own policy learns its projects by heart, which makes it a good explorer and a poor guide
to other code.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.policy import network
from compiler_opt.policy.policy import Layer, Policy
from compiler_opt.quiet_tf import keras, tf
from pretraining.measurements import Rows
from pretraining.teaching import Teaching, weights

STEPS = 16_000
_TEACHING = Teaching(evenness=0.85, most_bytes=10_000)
_BATCH = 128
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 1.5
_NOISE = 0.1  # on each input


def refit(untrained: Policy, measured: Rows, sizes: NDArray[Any], seed: int) -> Policy:
    """`sizes` are the projects' linked bytes. Large and small ones count nearly alike."""
    saved = weights(measured.facts, _TEACHING) * sizes[measured.facts["project"]] ** -0.75
    chances = np.abs(saved) / np.abs(saved).sum()
    rows = np.random.default_rng(seed).choice(len(saved), (STEPS, _BATCH), p=chances)
    inputs = tf.constant(untrained.preprocess(measured.columns(untrained.used)))
    targets = tf.constant((saved > 0).astype(np.float32)[:, None])
    batches = tf.data.Dataset.from_tensor_slices(rows).map(
        lambda batch: (tf.gather(inputs, batch), tf.gather(targets, batch))
    )

    keras.utils.set_random_seed(seed)
    stack = network.dense_stack(untrained)
    model = keras.Sequential([keras.layers.GaussianNoise(_NOISE, seed=seed), stack])
    rate = keras.optimizers.schedules.PolynomialDecay(_LEARNING_RATE, STEPS, 0)
    optimiser = keras.optimizers.AdamW(rate, weight_decay=_WEIGHT_DECAY, beta_2=0.99)
    optimiser.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimiser, keras.losses.BinaryCrossentropy(True), steps_per_execution=500)
    model.fit(batches, verbose=0)
    return network.with_weights(untrained, stack)


def without(policy: Policy, names: tuple[str, ...]) -> Policy:
    """`policy`, with those of `names` that it has declared unused."""
    kept = np.repeat([f.name not in names for f in policy.used], [2 * f.width for f in policy.used])
    first, *rest = policy.layers
    return dataclasses.replace(
        policy,
        unused=policy.unused | set(names).intersection(policy.used_names),
        layers=(Layer(first.kernel[kept], first.bias), *rest),
    )
