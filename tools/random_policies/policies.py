"""Policies that decide in every way that the plugin allows."""

from __future__ import annotations

import dataclasses
import functools
import random

from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.policy.storage import load_policy
from compiler_opt.toolchain.decisions import PHASES

_BIASES = (-20, -2, 0, 2, 20)  # added to every score: from keeping every call to inlining each


def random_policy(chance: random.Random) -> Policy:
    """The plugin is to sample its decisions from this policy's probabilities."""
    shipped = _shipped()
    policy = new_policy(shipped.features, shipped.vocabulary, chance.getrandbits(32))
    policy.layers[-1].bias[:] = chance.choice(_BIASES)
    return dataclasses.replace(
        policy,
        phases={phase: chance.choice(("network", "network", "heuristic")) for phase in PHASES}
        | {"no-lto": "network"},
        link_round=chance.random() < 0.75,
        growth_limit=chance.choice((2, 8)),
    )


@functools.cache
def _shipped() -> Policy:
    return load_policy("pretrained")
