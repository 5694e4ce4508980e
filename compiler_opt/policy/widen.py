"""Carries a policy over to a larger feature set."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import Vocabulary
from compiler_opt.features.spec import PLUGIN_FEATURES, Feature
from compiler_opt.policy.policy import Layer, Policy, new_policy

# For what one module shows, the feature that is the same over the whole program.
_PROGRAM_WIDE = {
    "module_balance": "program_balance",
    "callee_first_call_sites": "callee_program_calls",
    "caller_first_call_sites": "caller_program_calls",
}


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


def reading_census(policy: Policy) -> Policy:
    """`policy`, which learned without a census, counting calls in the whole program instead.

    It takes a module's calls to a function for all that there are, and so inlines too many shared
    functions. Its weights and vocabulary for each such count are handed to the census's count.
    """
    pairs = {own: whole for own, whole in _PROGRAM_WIDE.items() if own in policy.used_names}
    added = [feature for feature in PLUGIN_FEATURES if feature.name in pairs.values()]
    policy = widen(policy, added, {whole: policy.vocabulary[own] for own, whole in pairs.items()})
    starts = np.cumsum([0, *(2 * feature.width for feature in policy.used)])
    rows = {name: [at, at + 1] for name, at in zip(policy.used_names, starts, strict=False)}
    kernel = policy.layers[0].kernel.copy()
    for own, whole in pairs.items():
        kernel[rows[whole]] += kernel[rows[own]]
        kernel[rows[own]] = 0
    layers = (Layer(kernel, policy.layers[0].bias), *policy.layers[1:])
    return dataclasses.replace(policy, layers=layers)
