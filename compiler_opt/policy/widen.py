"""Carries a policy over to a larger feature set."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import Vocabulary
from compiler_opt.features.spec import Feature
from compiler_opt.policy.dense import Layer
from compiler_opt.policy.policy import Policy, new_policy


def widen(policy: Policy, features: Sequence[Feature], vocabulary: Vocabulary) -> Policy:
    """`policy` with those of `features` that it lacks, deciding exactly as before.

    The new inputs come last and have zero weights, so every sum stays what it was. Only their
    entries of `vocabulary` are read, and whatever `policy` declares unused stays so.
    """
    known = {feature.name: feature for feature in policy.features}
    for feature in features:
        if known.get(feature.name, feature).width != feature.width:
            raise CompilerOptError(
                f"the policy's feature '{feature.name}' has {known[feature.name].width} value(s), "
                f"but the spec now gives it {feature.width}",
                "give a changed feature a new name",
            )
    added = [feature for feature in features if feature.name not in known]
    if not added:
        return policy
    addition = new_policy(added, vocabulary, seed=0, hidden=())
    first = policy.layers[0]
    rows = np.zeros((len(addition.layers[0].kernel), len(first.bias)), np.float32)
    return dataclasses.replace(
        policy,
        features=policy.features + addition.features,
        vocabulary={**policy.vocabulary, **addition.vocabulary},
        layers=(Layer(np.concatenate([first.kernel, rows]), first.bias), *policy.layers[1:]),
        unused=policy.unused | addition.unused,
    )
