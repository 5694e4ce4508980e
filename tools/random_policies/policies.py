"""Policies that decide in every way that the plugin allows."""

from __future__ import annotations

import dataclasses
import functools
import random
from collections.abc import Iterable

from compiler_opt.policy.passes import Function, Passes
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.policy.storage import load_policy
from compiler_opt.toolchain.decisions import PHASES, Decisions
from compiler_opt.toolchain.knobs import families, toggled
from compiler_opt.toolchain.survey import visits

_BIASES = (-20, -2, 0, 2, 20)  # added to every score: from keeping every call to inlining each
_SHARES = (0.05, 0.2, 0.6)  # of its possible knobs, which a function gets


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


def asking(policy: Policy) -> Policy:
    """`policy`, logging the knobs that each function could have."""
    return dataclasses.replace(policy, passes=Passes(survey=True))


def with_random_passes(policy: Policy, logs: Iterable[Decisions], chance: random.Random) -> Policy:
    """`policy`, with knobs drawn for each function in the `logs` of a build under `asking`."""
    entries: dict[Function, frozenset[str]] = {}
    share = chance.choice(_SHARES)
    for visit in (visit for log in logs for visit in visits(log)):
        drawn = (knob for knob in visit.possible if chance.random() < share)
        function = Function.of(visit)
        entries[function] = functools.reduce(toggled, drawn, entries.get(function, frozenset()))
    everywhere = frozenset(k for k in families("build", "set") if chance.random() < share)
    return dataclasses.replace(policy, passes=Passes(entries=entries, everywhere=everywhere))


@functools.cache
def _shipped() -> Policy:
    return load_policy("pretrained")
