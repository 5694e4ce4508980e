"""Many optimiser steps in one TensorFlow call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from compiler_opt.quiet_tf import tf


def over_batches(step: Callable[..., Sequence[tf.Tensor]], figures: int) -> Callable[..., Any]:
    """A graph function (tensors, [batches, rows]) -> the means of the `figures` that `step` gives.

    It calls `step` with each batch's rows of the tensors, and no Python runs in between.
    """

    # Autograph would spend seconds rewriting tf-agents, which has no need of it.
    @tf.function(autograph=False, reduce_retracing=True)
    def run(tensors: Sequence[tf.Tensor], batches: tf.Tensor) -> tf.Tensor:
        def body(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            found = step(*(tf.gather(tensor, batches[index]) for tensor in tensors))
            return index + 1, total + tf.stack(found)

        count = tf.shape(batches)[0]
        start = (0, tf.zeros(figures))
        _, total = tf.while_loop(lambda index, _: index < count, body, start, parallel_iterations=1)
        return total / tf.cast(count, tf.float32)

    return run
