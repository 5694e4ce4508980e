"""Fits a new network to all the measurements, so that it carries over to unseen code."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.quantiles import vocabulary_of
from compiler_opt.features.spec import LLVM_FEATURES
from compiler_opt.learn.fitting.groups import Groups
from compiler_opt.learn.pretraining.measurements import LOGGED, Rows
from compiler_opt.learn.pretraining.teacher import lessons, teacher
from compiler_opt.learn.pretraining.weighting import Weighting, weights
from compiler_opt.learn.pretraining.workspace import Collected
from compiler_opt.policy import network
from compiler_opt.policy.policy import HIDDEN_UNITS, Policy, new_policy
from compiler_opt.quiet_tf import keras, tf

FEATURES = {"extended": LOGGED, "llvm": LLVM_FEATURES}
# The size of a module says more about which project it is in than about what to inline.
_OF_THE_MODULE = ("node_count", "edge_count")
_BATCH = 128  # measured decisions in a step; each brings a partner
_ANCHOR_BATCH = 64


@dataclass(frozen=True)
class Fitting:
    weighting: Weighting = dataclasses.field(default_factory=Weighting)
    size_exponent: float = -0.75  # large and small projects count nearly alike
    census_share: float = 0.35  # of the decisions, which are seen with the census
    teaching: float = 0.3  # weight of the teacher's lessons, against the measurements'
    coherence: float = 2.5  # weight of deciding alike about all calls to a callee that could vanish
    noise: float = 0.25  # on each input
    learning_rate: float = 2e-3
    weight_decay: float = 0.3
    hidden: tuple[int, ...] = HIDDEN_UNITS


# LLVM's few features leave little to learn by heart, and noise only blurs them.
_FITTINGS = {"extended": Fitting(), "llvm": Fitting(teaching=1.0, noise=0.05)}


def refit(kind: str, collected: Collected, steps: int, seed: int) -> Policy:
    """A new policy with the feature set `kind`."""
    fitting = _FITTINGS[kind]
    measured, anchors = collected.measured, collected.anchors
    if kind == "llvm":
        measured, anchors = (rows.only(_llvm_can_tell(rows)) for rows in (measured, anchors))
    policy, random = _untrained(kind, anchors, seed, fitting), np.random.default_rng(seed)
    scale = collected.sizes**fitting.size_exponent
    views = (False, True) if kind == "extended" else (False,)

    def drawn(chances: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Rows, and for each the index of the view in which it is seen."""
        rows = random.choice(len(chances), (steps, count), p=chances / chances.sum())
        return rows, np.where(random.random(rows.shape) < fitting.census_share, len(views) - 1, 0)

    saved = weights(measured, fitting.weighting) * scale[measured.facts["project"]]
    rows, view = drawn(np.abs(saved), _BATCH)
    taught = [lessons(kind, anchors, census) for census in views]
    held = taught[0][1] * anchors.facts["bytes"] * scale[anchors.facts["project"]]
    anchor_rows, anchor_view = drawn(held, _ANCHOR_BATCH)

    # One table: for each view, the measurements and then the anchors.
    both = Rows.join([measured, anchors])
    inputs = np.concatenate([policy.preprocess(both.columns(policy.used, c)) for c in views])
    wanted = np.concatenate([part for lesson, _ in taught for part in (saved > 0, lesson)])
    targets = np.stack([wanted, np.tile(both.facts["coupled"], len(views))], axis=1)
    batches = np.hstack([rows, partners(measured.facts, rows, random), len(saved) + anchor_rows])
    batches += len(both.facts) * np.hstack([view, view, anchor_view])
    return _fit(policy, inputs, targets.astype(np.float32), batches, seed, fitting)


def partners(facts: NDArray[Any], rows: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    """For each of `rows`, any row about the same callee from the same project and round."""
    keys = np.stack([facts[name].astype(np.uint64) for name in ("project", "round", "callee")])
    _, group, counts = np.unique(keys, axis=1, return_inverse=True, return_counts=True)
    starts, own = np.cumsum(counts) - counts, group.ravel()[rows]
    return np.argsort(group.ravel(), kind="stable")[starts[own] + random.integers(counts[own])]


def _llvm_can_tell(rows: Rows) -> NDArray[np.bool_]:
    """The rows of plain programs. LLVM's features show neither LTO nor a shared library."""
    unseen = ("phase_is_pre_link", "phase_is_link", "callee_exported_name_bytes")
    return ~np.any([rows.column(name) for name in unseen], axis=0)


def _untrained(kind: str, anchors: Rows, seed: int, fitting: Fitting) -> Policy:
    features, first = FEATURES[kind], teacher(kind)
    values = np.concatenate([anchors.columns(features, census) for census in (False, True)])
    policy = new_policy(features, vocabulary_of(features, values), seed, fitting.hidden)
    groups = Groups(policy)
    groups.alive[0] = ~np.isin(policy.used_names, _OF_THE_MODULE)
    return dataclasses.replace(
        groups.without_dead(policy),
        growth_limit=first.growth_limit,
        phases=first.phases,
        link_round=first.link_round,
    )


def _fit(
    policy: Policy,
    inputs: NDArray[Any],
    targets: NDArray[Any],
    batches: NDArray[Any],
    seed: int,
    fitting: Fitting,
) -> Policy:
    """Each of `batches` holds the rows of measurements, of their partners, and of anchors."""

    def loss(wanted: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        (inline, coupled), scores = tf.unstack(wanted, 2, axis=1), scores[:, 0]
        errors = tf.nn.sigmoid_cross_entropy_with_logits(inline, scores)
        # Inlining only some of the calls pays for the copies and keeps the body.
        own, partner = tf.split(tf.sigmoid(scores[: 2 * _BATCH]), 2)
        split = coupled[:_BATCH] * tf.square(own - partner)
        measuring = tf.reduce_mean(errors[:_BATCH] + fitting.coherence * split)
        return measuring + fitting.teaching * tf.reduce_mean(errors[2 * _BATCH :])

    tables = tf.Variable(inputs), tf.Variable(targets)  # a constant may not exceed 2 GB
    data = tf.data.Dataset.from_tensor_slices(batches)
    keras.utils.set_random_seed(seed)
    stack = network.dense_stack(policy)
    model = keras.Sequential([keras.layers.GaussianNoise(fitting.noise, seed=seed), stack])
    rate = keras.optimizers.schedules.PolynomialDecay(fitting.learning_rate, len(batches), 0)
    optimiser = keras.optimizers.AdamW(rate, weight_decay=fitting.weight_decay, beta_2=0.99)
    optimiser.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimiser, loss, steps_per_execution=500)
    model.fit(data.map(lambda batch: tuple(tf.gather(t, batch) for t in tables)), verbose=0)
    return network.with_weights(policy, stack)
