"""Behavioural cloning: fits a policy to decisions that were already made."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt import progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.fitting.batches import over_batches
from compiler_opt.learn.fitting.optimiser import Optimiser
from compiler_opt.learn.settings import CloningSettings
from compiler_opt.policy.network import dense_stack, with_weights
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.quiet_tf import tf

_LEARNING_RATE = 0.01
_FEWEST_STEPS, _MOST_STEPS = 400, 40_000
_STEPS_PER_CALL = 200  # between looks at the loss


class DivergedError(CompilerOptError):
    """The loss stopped being finite."""

    last_good: Policy | None = None  # None if not even the first steps were sound


def clone(policy: Policy, inputs: Floats, labels: NDArray[np.bool_], seed: int) -> Policy:
    """Clones with TF-Agents' cloning agent. `inputs` come from `policy.preprocess`."""
    # Importing TF-Agents takes seconds, which a mistake in the arguments need not wait for.
    from compiler_opt.learn.fitting import agents

    settings = CloningSettings()
    size = min(settings.batch_size, len(labels))
    steps = settings.steps or int(
        np.clip(settings.epochs * len(labels) / size, _FEWEST_STEPS, _MOST_STEPS)
    )
    stack = dense_stack(policy)
    optimiser = Optimiser(stack, _LEARNING_RATE, decay_steps=steps)
    network = agents.StackNetwork(stack, agents.two_logits)

    def smoothed_loss(step: Any, training: bool) -> tf.Tensor:
        targets = tf.one_hot(step.action, 2, 1 - settings.doubt, settings.doubt)
        logits, _ = network(step.observation, training=training)
        return tf.nn.softmax_cross_entropy_with_logits(targets, logits)

    agent = agents.BehavioralCloningAgent(
        *agents.specs(stack), network, optimiser, loss_fn=smoothed_loss
    )
    descend = over_batches(lambda *batch: [agent.train(agents.one_step(*batch)).loss], 1)
    data = tf.constant(inputs), tf.constant(np.asarray(labels, np.int32))
    random = np.random.default_rng(seed)
    good: Policy | None = None
    with progress.stage("cloning", steps) as stage:
        for done in range(0, steps, _STEPS_PER_CALL):
            count = min(_STEPS_PER_CALL, steps - done)
            batches = tf.constant(random.integers(len(labels), size=(count, size)))
            try:
                loss = float(descend(data, batches)[0])
            except tf.errors.InvalidArgumentError:  # the agent's own check of the loss
                loss = math.nan
            trained = with_weights(policy, stack)
            if not (math.isfinite(loss) and trained.is_finite):
                error = DivergedError(
                    f"cloning stopped: the loss was not finite within {done + count} steps",
                    "lower Optimiser.learning_rate, or set Clipping.global_norm",
                )
                error.last_good = good
                raise error
            good = trained
            stage.note(f"loss {loss:.4f}, gradient norm {optimiser.norms()['gradient_norm']:.3g}")
            stage.advance(count)
    return dataclasses.replace(
        trained, provenance={**policy.provenance, "cloning": {"loss": loss, **optimiser.norms()}}
    )
