"""Fits the network for calls to all the measurements, so that it carries over to unseen code."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.quantiles import vocabulary_of
from compiler_opt.features.spec import LLVM_FEATURES
from compiler_opt.learn.fitting.groups import Groups
from compiler_opt.learn.pretraining.deferral import deferring
from compiler_opt.learn.pretraining.measurements import LOGGED, Rows
from compiler_opt.learn.pretraining.teacher import lessons, teacher, teacher_scores
from compiler_opt.learn.pretraining.weighting import Weighting, weights
from compiler_opt.learn.pretraining.workspace import Collected
from compiler_opt.policy import network
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.policy.widen import widen
from compiler_opt.quiet_tf import keras, tf

FEATURES = {"extended": LOGGED, "llvm": LLVM_FEATURES}
# The size of a module says more about which project it is in than about what to inline.
_OF_THE_MODULE = ("node_count", "edge_count")
_LEAST_SIZE = 8000  # bytes; a percent of a smaller build is mostly noise
_BATCH = 128  # measured decisions in a step; each brings a partner
_ANCHOR_BATCH = 128


@dataclass(frozen=True)
class Fitting:
    weighting: Weighting = dataclasses.field(default_factory=Weighting)
    census_share: float = 0.35  # of the decisions, which are seen with the census
    teaching: float = 3.0  # weight of the teacher's lessons, against the measurements'
    tuned: float = 0.2  # weight of a decision that the search confirmed, against such a lesson
    coherence: float = 2.5  # weight of deciding alike about all calls to a callee that could vanish
    noise: float = 0.2  # on each input of a measurement; the teacher has been smoothed by its own
    learning_rate: float = 1e-3
    weight_decay: float = 0.3
    fresh: bool = False  # whether to start from random weights, and not from the teacher's
    without: tuple[str, ...] = ()  # features
    margin: float = 0.6  # a score nearer to zero than this leaves a call to C to the heuristic


class Refitter:
    """Prepares the measurements once, for any number of fits with the feature set `kind`."""

    def __init__(self, kind: str, collected: Collected) -> None:
        measured, anchors = collected.measured, collected.anchors
        if kind == "llvm":
            measured, anchors = (rows.only(_llvm_can_tell(rows)) for rows in (measured, anchors))
        views, features = (False, True) if kind == "extended" else (False,), FEATURES[kind]
        values = np.concatenate([anchors.columns(features, census) for census in views])
        self._start = start = widen(teacher(kind), features, vocabulary_of(features, values))
        self._projects, self._sizes = collected.projects, np.maximum(collected.sizes, _LEAST_SIZE)
        self._measured, self._anchors = measured, anchors
        self._scores = [teacher_scores(kind, anchors, census) for census in views]
        # One table: for each view, the measurements and then the anchors.
        both = Rows.join([measured, anchors])
        inputs = [start.preprocess(both.columns(start.used, census)) for census in views]
        self._inputs = tf.Variable(np.concatenate(inputs))  # a constant may not exceed 2 GB
        self._coupled = np.tile(both.facts["coupled"], len(views))

    def fit(
        self, fitting: Fitting, steps: int, without: Collection[str] = (), seed: int = 0
    ) -> Policy:
        """A policy that has learned nothing from the projects in `without`. It has no passes."""
        measured, anchors, random = self._measured, self._anchors, np.random.default_rng(seed)
        scale = shares(self._projects, without) / self._sizes
        last_view = len(self._scores) - 1

        def drawn(chances: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
            """Rows, and for each the index of the view in which it is seen."""
            rows = random.choice(len(chances), (steps, count), p=chances / chances.sum())
            return rows, np.where(random.random(rows.shape) < fitting.census_share, last_view, 0)

        saved = weights(measured, self._sizes, fitting.weighting) * scale[measured.facts["project"]]
        rows, view = drawn(np.abs(saved), _BATCH)
        taught = [lessons(anchors, scores, fitting.tuned) for scores in self._scores]
        held = taught[0][1] * anchors.facts["bytes"] * scale[anchors.facts["project"]]
        anchor_rows, anchor_view = drawn(held, _ANCHOR_BATCH)

        wanted = np.concatenate([part for lesson, _ in taught for part in (saved > 0, lesson)])
        targets = np.stack([wanted, self._coupled], axis=1).astype(np.float32)
        partner_rows = partners(measured.facts, rows, random)
        batches = np.hstack([rows, partner_rows, len(saved) + anchor_rows])
        batches += (len(saved) + len(held)) * np.hstack([view, view, anchor_view])

        policy = self._start
        if fitting.fresh:
            layers = new_policy(policy.used, policy.vocabulary, seed).layers
            policy = dataclasses.replace(policy, layers=layers)
        groups = Groups(policy)
        groups.alive[0] = ~np.isin(policy.used_names, (*_OF_THE_MODULE, *fitting.without))
        columns = np.flatnonzero(groups.alive[0][groups.feature_of_row])

        def examples(batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            seen = tf.gather(tf.gather(self._inputs, batch), columns, axis=1)
            return seen, tf.gather(targets, batch)

        data = tf.data.Dataset.from_tensor_slices(batches).map(examples)
        return deferring(_fit(groups.without_dead(policy), data, seed, fitting), fitting.margin)


def shares(projects: NDArray[np.str_], without: Collection[str] = ()) -> NDArray[np.float64]:
    """The weight of each build, given its project. Every project counts alike."""
    _, project, builds = np.unique(projects, return_inverse=True, return_counts=True)
    return ~np.isin(projects, list(without)) / builds[project]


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


def _fit(policy: Policy, data: tf.data.Dataset, seed: int, fitting: Fitting) -> Policy:
    """Each batch of `data` holds the rows of measurements, of their partners, and of anchors."""

    def loss(wanted: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        (inline, coupled), scores = tf.unstack(wanted, 2, axis=1), scores[:, 0]
        errors = tf.nn.sigmoid_cross_entropy_with_logits(inline, scores)
        # Inlining only some of the calls pays for the copies and keeps the body.
        own, partner = tf.split(tf.sigmoid(scores[: 2 * _BATCH]), 2)
        split = coupled[:_BATCH] * tf.square(own - partner)
        measuring = tf.reduce_mean(errors[:_BATCH] + fitting.coherence * split)
        return measuring + fitting.teaching * tf.reduce_mean(errors[2 * _BATCH :])

    keras.utils.set_random_seed(seed)
    stack = network.dense_stack(policy)
    spread = np.where(np.arange(2 * _BATCH + _ANCHOR_BATCH) < 2 * _BATCH, fitting.noise, 0)

    def blurred(inputs: tf.Tensor) -> tf.Tensor:
        return inputs + tf.random.normal(tf.shape(inputs), seed=seed) * spread[:, None]

    model = keras.Sequential([keras.layers.Lambda(blurred), stack])
    rate = keras.optimizers.schedules.PolynomialDecay(fitting.learning_rate, len(data), 0)
    optimiser = keras.optimizers.AdamW(rate, weight_decay=fitting.weight_decay, beta_2=0.99)
    optimiser.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimiser, loss, steps_per_execution=500)
    model.fit(data, verbose=0)
    return network.with_weights(policy, stack)
