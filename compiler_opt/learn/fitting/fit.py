"""Fits a policy's network to weighted yes-or-no examples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from compiler_opt.learn.fitting.optimiser import Optimiser
from compiler_opt.policy import network
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.quiet_tf import tf

_LEARNING_RATE = 1e-3  # Adam's usual; Optimiser.learning_rate overrides it
_SUREST = 4.0  # the largest score that a target asks for, so that it can still be overruled


def targets_from_scores(scores: NDArray[np.floating]) -> Floats:
    """The targets that hold a policy near these scores."""
    return (1 / (1 + np.exp(-np.clip(scores, -_SUREST, _SUREST)))).astype(np.float32)


def targets_from_decisions(inline: NDArray[np.bool_]) -> Floats:
    return targets_from_scores(np.where(inline, _SUREST, -_SUREST))


@dataclass(frozen=True)
class Examples:
    """Decisions to learn from that belong together, such as all the measured ones."""

    values: Floats  # raw, of the policy's used features
    targets: Floats  # the wanted probability of inlining
    weights: NDArray[np.floating]  # of each row, against the other rows
    importance: float  # of all the rows together, against other Examples


class Fitter:
    """Minimises the sum, over each Examples, of its importance times its mean logistic loss."""

    def __init__(self, policy: Policy) -> None:
        self._stack = network.dense_stack(policy)
        self.optimiser = Optimiser(self._stack, _LEARNING_RATE)
        self._descend = tf.function(
            self._steps,
            input_signature=[
                tf.TensorSpec([None, len(policy.layers[0].kernel)]),
                tf.TensorSpec([None]),
                tf.TensorSpec([None, None], tf.int32),
                tf.TensorSpec([None]),
            ],
            autograph=False,
        )

    def fit(
        self,
        policy: Policy,
        groups: Sequence[Examples],
        steps: int,
        batch: int,
        random: np.random.Generator,
    ) -> tuple[Policy, float]:
        """The fitted policy and its loss. Each step draws `batch` rows from each of `groups`."""
        groups = [examples for examples in groups if examples.weights.sum() > 0]
        if not groups:
            return policy, 0.0
        values, targets, batches, drawn = [], [], [], 0
        for examples in groups:
            # Drawing by weight, rather than weighting a uniform draw, keeps the gradients steady.
            chances = examples.weights / examples.weights.sum(dtype=np.float64)
            chances = chances.astype(np.float64) / chances.sum(dtype=np.float64)
            rows = random.choice(len(chances), steps * batch, p=chances)
            distinct, positions = np.unique(rows, return_inverse=True)
            values.append(examples.values[distinct])
            targets.append(examples.targets[distinct])
            batches.append(positions.reshape(steps, batch) + drawn)
            drawn += len(distinct)
        network.load_weights(self._stack, policy)
        loss = self._descend(
            policy.preprocess(np.concatenate(values)),
            np.concatenate(targets).astype(np.float32),
            np.concatenate(batches, axis=1).astype(np.int32),
            np.repeat([examples.importance / batch for examples in groups], batch).astype(
                np.float32
            ),
        )
        return network.with_weights(policy, self._stack), float(loss)

    def _steps(
        self, inputs: tf.Tensor, targets: tf.Tensor, batches: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        """Leaves the mean of the second half's weights, which is free of one step's noise."""
        variables = self.optimiser.variables
        steps = tf.shape(batches)[0]

        def step(index: tf.Tensor, sums: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            rows = batches[index]
            with tf.GradientTape() as tape:
                scores = self._stack(tf.gather(inputs, rows))[:, 0]
                losses = tf.nn.softplus(scores) - scores * tf.gather(targets, rows)
                loss = tf.reduce_sum(losses * weights) + self.optimiser.penalty()
            self.optimiser.apply(tape.gradient(loss, variables))
            counts = tf.cast(index >= steps // 2, tf.float32)
            return index + 1, [
                s + counts * v for s, v in zip(sums, [loss, *variables], strict=True)
            ]

        zeros = [tf.zeros([]), *map(tf.zeros_like, variables)]
        _, sums = tf.while_loop(
            lambda index, _: index < steps, step, (0, zeros), parallel_iterations=1
        )
        loss, *means = (total / tf.cast(steps - steps // 2, tf.float32) for total in sums)
        for variable, mean in zip(variables, means, strict=True):
            variable.assign(mean)
        return loss
