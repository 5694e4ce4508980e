"""A policy's network in Keras, for training and export."""

from __future__ import annotations

import dataclasses

import numpy as np

from compiler_opt.policy.dense import Layer
from compiler_opt.policy.policy import Policy
from compiler_opt.quiet_tf import keras, tf


class Preprocessing(keras.layers.Layer):
    """`Policy.preprocess` in a dozen ops, however many features there are.

    One Bucketize ranks every value among the boundaries of all features together; one Gather
    then finds its quantile in a table with a row for each column.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__(name="preprocessing")
        columns = [policy.scalings[f.name] for f in policy.used for _ in range(f.width)]
        edges = np.unique(np.concatenate([np.zeros(1, np.float32), *(c.edges for c in columns)]))
        probes = np.concatenate([[-np.inf], edges]).astype(np.float32)
        self._edges = tuple(edges.tolist())
        self._table = np.array([c.quantile(probes) for c in columns], np.float32).ravel()
        self._row_starts = np.arange(len(columns), dtype=np.int32) * len(probes)
        self._low, self._high, self._mean, self._gain = (
            np.array([getattr(c, name) for c in columns], np.float32)
            for name in ("low", "high", "mean", "gain")
        )

    def call(self, values: tf.Tensor) -> tf.Tensor:
        """[decisions, columns of the used features], float32 -> the first layer's inputs."""
        ranks = tf.raw_ops.Bucketize(input=values, boundaries=list(self._edges))
        quantile = tf.gather(self._table, ranks + self._row_starts)
        clipped = tf.minimum(tf.maximum(values, self._low), self._high)
        log = (tf.sign(clipped) * tf.math.log(1 + tf.abs(clipped)) - self._mean) * self._gain
        return tf.reshape(tf.stack([quantile, log], axis=2), [-1, 2 * len(self._row_starts)])


def layer_names(policy: Policy) -> list[str]:
    return [f"hidden_{index}" for index in range(len(policy.layers) - 1)] + ["score"]


def dense_stack(policy: Policy) -> keras.Sequential:
    """The trainable layers, with the policy's weights: preprocessed inputs -> [decisions, 1]."""
    stack = keras.Sequential(
        [
            keras.layers.InputLayer((len(policy.layers[0].kernel),)),
            *(
                keras.layers.Dense(
                    len(layer.bias),
                    None if name == "score" else "relu",
                    kernel_initializer="zeros",
                    name=name,
                )
                for name, layer in zip(layer_names(policy), policy.layers, strict=True)
            ),
        ],
        name="network",
    )
    load_weights(stack, policy)
    return stack


def load_weights(stack: keras.Sequential, policy: Policy) -> None:
    stack.set_weights([array for layer in policy.layers for array in (layer.kernel, layer.bias)])


def with_weights(policy: Policy, stack: keras.Sequential) -> Policy:
    """The policy with the stack's present weights."""
    layers = tuple(Layer(*layer.get_weights()) for layer in stack.layers)
    return dataclasses.replace(policy, layers=layers)
