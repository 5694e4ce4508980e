"""Evolution strategies (Salimans et al., 2017), scored by real links.

A project is built twice, with the weights at w + sigma * e and at w - sigma * e, where e is
Gaussian noise. The mean of (first size - second size) * e over such pairs estimates the gradient
of the size. Nothing is differentiated, and no decision is sampled.

A failed link counts as the worst outcome. An iteration logs `es/sigma`, `es/pairs` and `es/tied`,
the share of pairs that linked to one size.
"""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.learn.fitting.cloning import clone
from compiler_opt.learn.fitting.optimiser import Optimiser
from compiler_opt.learn.learners.protocol import Round
from compiler_opt.learn.settings import EvolutionSettings
from compiler_opt.policy.dense import Layer
from compiler_opt.policy.network import dense_stack, load_weights, with_weights
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.quiet_tf import tf
from compiler_opt.rollout.build import Build, decisions_of
from compiler_opt.rollout.builder import Changes
from compiler_opt.rollout.reuse import changes_under

_SIGMAS = np.geomspace(1e-4, 1, 64).tolist()  # the noise's standard deviation is one of these
_PROBED_DECISIONS, _PROBES = 4096, 4


@dataclass(frozen=True)
class _Pair:
    """One project under two opposite perturbations."""

    build: Build
    noise: list[Floats]  # for each kernel and bias in turn
    changes: list[Changes]  # with the noise added, and with it subtracted


class EvolutionLearner:
    def __init__(self, policy: Policy, iterations_per_pass: float = 1) -> None:
        self._settings = EvolutionSettings()
        self._stack = dense_stack(policy)
        self._learning_rate = tf.Variable(0.0, trainable=False)  # follows sigma
        self._optimiser = Optimiser(self._stack, self._learning_rate)

    def imitate(self, policy: Policy, builds: Sequence[Build], seed: int) -> Policy:
        values, inline = decisions_of(builds, policy.used_names)
        return clone(policy, policy.preprocess(values), inline, seed)

    def improve(self, round_: Round) -> tuple[Policy, dict[str, float]]:
        builder = round_.builder
        policy = dataclasses.replace(round_.policy, follows_heuristic=False)
        values, _ = decisions_of(round_.builds, policy.used_names)
        probed = policy.preprocess(values[:: len(values) // _PROBED_DECISIONS + 1])
        sigma = sigma_for(policy, probed, self._settings.exploration, round_.random)
        pairs = list(self._pairs(round_, policy, sigma))
        if not pairs:
            return policy, {}
        # All in one stream of jobs, which keeps a cluster busy.
        builds = builder.rebuild(
            [pair.build for pair in pairs for _ in pair.changes],
            [changes for pair in pairs for changes in pair.changes],
        )
        sizes = [math.inf if b.link_error else builder.objective.size(b) for b in builds]
        weights = pair_weights(np.array(sizes, float).reshape(-1, 2))
        gradients = [
            tf.constant(np.tensordot(weights, noise, 1), tf.float32)
            for noise in zip(*(pair.noise for pair in pairs), strict=True)
        ]
        load_weights(self._stack, policy)
        self._learning_rate.assign(self._settings.step * sigma)
        self._optimiser.apply_gradients(zip(gradients, self._optimiser.variables, strict=True))
        figures = {
            "es/sigma": sigma,
            "es/pairs": len(pairs),
            "es/tied": float(np.mean(weights == 0)),
        }
        return with_weights(policy, self._stack), figures | self._optimiser.norms()

    def observe(self, round_: Round, after: Sequence[Build]) -> None:
        """An antithetic pair needs no baseline."""

    def state(self) -> dict[str, NDArray[Any]]:
        return self._optimiser.state()

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._optimiser.restore(state)

    def _pairs(self, round_: Round, policy: Policy, sigma: float) -> Iterator[_Pair]:
        """As many as the budget allows. Each project has its own link, so it gets its own noise."""
        builder = round_.builder
        allowance = builder.budget.left
        for build in [*round_.builds] * self._settings.pairs:
            noise = _noise(policy, round_.random)
            sides = [
                changes_under(builder, perturbed(policy, noise, step), build)
                for step in (sigma, -sigma)
            ]
            # If the whole project is too dear, some modules stay as they are on both sides.
            for index in round_.random.permutation(len(build.compiled)).tolist():
                if sum(builder.cost(build, side) for side in sides) <= allowance:
                    break
                sides = [_without(side, index) for side in sides]
            cost = sum(builder.cost(build, side) for side in sides)
            if 0 < cost <= allowance:
                allowance -= cost
                yield _Pair(build, noise, sides)


def sigma_for(policy: Policy, inputs: Floats, share: float, random: np.random.Generator) -> float:
    """The least noise that changes `share` of the decisions on these preprocessed inputs.

    No one value would do: a clone of the heuristic stands many times the noise of a trained policy.
    """
    decisions = policy.forward(inputs) > 0
    probes = [_noise(policy, random) for _ in range(_PROBES)]

    def is_enough(sigma: float) -> bool:
        scores = np.array([perturbed(policy, noise, sigma).forward(inputs) for noise in probes])
        return np.count_nonzero((scores > 0) != decisions) >= share * scores.size

    return _SIGMAS[bisect.bisect_left(_SIGMAS, True, hi=len(_SIGMAS) - 1, key=is_enough)]


def perturbed(policy: Policy, noise: Sequence[Floats], step: float) -> Policy:
    """The policy with `step` times `noise` added to its kernels and biases."""
    layers = tuple(
        Layer(layer.kernel + step * kernel, layer.bias + step * bias)
        for layer, kernel, bias in zip(policy.layers, noise[::2], noise[1::2], strict=True)
    )
    return dataclasses.replace(policy, layers=layers)


def pair_weights(sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    """What each pair's noise counts for in the gradient, from sizes of shape [pairs, 2].

    The differences are scaled to a norm of one, so that steps do not depend on the size of the
    code. A failed link has infinite size, and counts as the largest difference among the rest.
    """
    failed = np.isinf(sizes)
    differences = -np.diff(np.where(failed.any(axis=1, keepdims=True), 0, sizes))[:, 0]
    differences -= np.diff(failed.astype(float))[:, 0] * (np.abs(differences).max() or 1)
    return differences / (np.linalg.norm(differences) or 1)


def _noise(policy: Policy, random: np.random.Generator) -> list[Floats]:
    arrays = (array for layer in policy.layers for array in (layer.kernel, layer.bias))
    return [np.asarray(random.standard_normal(array.shape, np.float32)) for array in arrays]


def _without(changes: Changes, module: int) -> Changes:
    kept = {index: advisor for index, advisor in changes.modules.items() if index != module}
    return dataclasses.replace(changes, modules=kept)
