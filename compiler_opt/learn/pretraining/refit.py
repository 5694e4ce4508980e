"""Fits a new, strongly regularised network to everything that the collectors measured.

A collector's own policy overfits its projects, which makes it a good explorer and a poor guide to
other code.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.spec import (
    LINK_FEATURES,
    LLVM_FEATURES,
    NAME_FEATURES,
    PLUGIN_FEATURES,
    Source,
)
from compiler_opt.learn.fitting.groups import Groups
from compiler_opt.learn.pretraining.measurements import Rows
from compiler_opt.learn.pretraining.weighting import Weighting, weights
from compiler_opt.learn.pretraining.workspace import Workspace
from compiler_opt.learn.run.phases import with_phases
from compiler_opt.learn.settings import TrainingSettings
from compiler_opt.policy import network
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.quiet_tf import keras, tf
from compiler_opt.rollout.linking import link_cost

# The size of a module says more about which project it is in than about what to inline.
_OF_THE_MODULE = ("node_count", "edge_count")
FEATURES = {
    "extended": tuple(
        feature
        for feature in (*LLVM_FEATURES, *PLUGIN_FEATURES, *NAME_FEATURES)
        if feature.source is not Source.CENSUS and feature.name not in _OF_THE_MODULE
    ),
    "llvm": LLVM_FEATURES,
}
_WEIGHTING = Weighting(evenness=0.85, most_bytes=10_000)
_SIZE_EXPONENT = -0.75  # large and small projects count nearly alike
_BATCH = 128
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 1.5
_NOISE = 0.1  # on each input
_COHERENCE = 1.5  # weight of deciding alike about all calls to a callee that could vanish


def untrained(workspace: Workspace, kind: str, seed: int) -> Policy:
    features = FEATURES[kind]
    if kind == "extended" and any(map(link_cost, workspace.training)):
        features += LINK_FEATURES
    policy = new_policy(features, workspace.vocabulary(), seed)
    policy = with_phases(policy, workspace.training, link_round=True)
    if kind == "llvm":
        return policy
    return dataclasses.replace(policy, growth_limit=TrainingSettings().ir_growth_limit)


def refit(workspace: Workspace, kind: str, measured: Rows, seed: int) -> Policy:
    """A new policy with the feature set `kind`, fitted to `measured` alone."""
    policy, steps = untrained(workspace, kind, seed), workspace.schedule.refit_steps
    groups = Groups(policy)
    groups.alive[0] = ~np.isin(policy.used_names, _OF_THE_MODULE)
    policy = groups.without_dead(policy)
    sizes = workspace.sizes[measured.facts["project"]]
    saved = weights(measured.facts, _WEIGHTING) * sizes**_SIZE_EXPONENT
    chances = np.abs(saved) / np.abs(saved).sum()
    random = np.random.default_rng(seed)
    rows = random.choice(len(saved), (steps, _BATCH), p=chances)
    rows = np.concatenate([rows, partners(measured.facts, rows, random)], axis=1)
    inputs = tf.constant(policy.preprocess(measured.columns(policy.used)))
    targets = tf.constant(np.stack([saved > 0, measured.facts["coupled"]], axis=1), tf.float32)
    batches = tf.data.Dataset.from_tensor_slices(rows).map(
        lambda batch: (tf.gather(inputs, batch), tf.gather(targets, batch))
    )

    keras.utils.set_random_seed(seed)
    stack = network.dense_stack(policy)
    model = keras.Sequential([keras.layers.GaussianNoise(_NOISE, seed=seed), stack])
    rate = keras.optimizers.schedules.PolynomialDecay(_LEARNING_RATE, steps, 0)
    optimiser = keras.optimizers.AdamW(rate, weight_decay=_WEIGHT_DECAY, beta_2=0.99)
    optimiser.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimiser, _loss, steps_per_execution=500)
    model.fit(batches, verbose=0)
    return network.with_weights(policy, stack)


def partners(facts: NDArray[Any], rows: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    """For each of `rows`, any row about the same callee from the same project and round."""
    keys = np.stack([facts[name].astype(np.uint64) for name in ("project", "round", "callee")])
    _, group, counts = np.unique(keys, axis=1, return_inverse=True, return_counts=True)
    starts, own = np.cumsum(counts) - counts, group.ravel()[rows]
    return np.argsort(group.ravel(), kind="stable")[starts[own] + random.integers(counts[own])]


def _loss(targets: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """A batch's second half holds the partners of its first."""
    inline, coupled = tf.unstack(targets[:_BATCH], 2, axis=1)
    score, partner = scores[:_BATCH, 0], scores[_BATCH:, 0]
    # Inlining only some of the calls pays for the copies and keeps the body.
    split = coupled * tf.square(tf.sigmoid(score) - tf.sigmoid(partner))
    return tf.nn.sigmoid_cross_entropy_with_logits(inline, score) + _COHERENCE * split
