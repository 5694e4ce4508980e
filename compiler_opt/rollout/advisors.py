"""Chooses how a policy steers clang: the plugin where it can, else the channel."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import Feature, Source
from compiler_opt.policy import blob
from compiler_opt.policy.foreign import ForeignPolicy
from compiler_opt.policy.policy import NO_FRAME_BOUND, Policy
from compiler_opt.toolchain.channel import ChannelAdvisor, require_fields
from compiler_opt.toolchain.compile import Advisor, PluginAdvisor
from compiler_opt.toolchain.llvm import Llvm, install_command

NEAR_TIE = 1e-3  # NumPy and the plugin may round a score this small to different signs
_SEEN_IN_SCORES = ("features", "vocabulary", "layers", "unused", "census", "provenance")


def advisor_for(
    llvm: Llvm,
    policy: Policy | ForeignPolicy | None,
    *,
    log_also: Sequence[Feature] = (),
    seed: int | None = None,
    cold_only: bool = False,
) -> Advisor:
    """An advisor that logs its decisions: those of `policy` or, without one, of the heuristic.

    LLVM's features are always recorded, and those of `log_also` besides. With a seed, decisions
    are drawn from the policy's probabilities. With `cold_only`, the heuristic logs just the calls
    that a cold-only policy may decide, and a policy is made cold-only.
    """
    if cold_only and policy is not None:
        policy = as_cold_only(policy)
    if llvm.has_headers and not isinstance(policy, ForeignPolicy):
        model = blob.encode(policy, log_also, cold_only=cold_only)
        return PluginAdvisor(model, seed=seed, rules=_rules(policy, cold_only))
    if cold_only or (isinstance(policy, Policy) and policy.cold_only):
        raise CompilerOptError(
            f"--cold-only needs the plugin, and {llvm.clang} has no development headers to build "
            "it with",
            install_command(llvm.major),
        )
    wants_plugin = any(feature.source is not Source.LLVM for feature in log_also)
    if wants_plugin and isinstance(policy, ForeignPolicy):
        raise CompilerOptError(
            f"{policy.path} runs outside clang, where the plugin's features cannot be recorded",
            "use --features llvm",
        )
    if wants_plugin or (isinstance(policy, Policy) and policy.needs_plugin):
        what = "the extended features need" if wants_plugin else "this policy needs"
        raise CompilerOptError(
            f"{what} the plugin, and {llvm.clang} has no development headers to build it with",
            f"{install_command(llvm.major)}, or keep to LLVM's own features (--features llvm)",
        )
    return channel_advisor(policy, seed=seed)


def frame_bound(llvm: Llvm, policy: Policy | ForeignPolicy) -> int:
    """The growth of a frame that `advisor_for` promises. The channel has no rule on stack."""
    if llvm.has_headers and isinstance(policy, Policy):
        return policy.max_frame_growth
    return NO_FRAME_BOUND


def advisor_digest(advisor: Advisor) -> str:
    """A hash of everything that `advisor` holds. A file counts by its contents."""
    digest = hashlib.sha256(type(advisor).__name__.encode())
    for name, value in vars(advisor).items():
        if isinstance(value, _NumpyScorer):
            value = blob.encode(value.policy)
        elif isinstance(value, Path):
            value = value.read_bytes()
        digest.update(ascii((name, _sha256(value) if isinstance(value, bytes) else value)).encode())
    return digest.hexdigest()


@functools.lru_cache(maxsize=8)
def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def as_cold_only(policy: Policy | ForeignPolicy) -> Policy:
    """`policy`, deciding only in the functions that a profile shows to be cold."""
    if isinstance(policy, ForeignPolicy):
        raise CompilerOptError(
            f"{policy.path} runs outside clang, where it is not told which callers are cold",
            "leave out --cold-only, or give a policy folder",
        )
    return policy if policy.cold_only else replace(policy, cold_only=True)


def _rules(policy: Policy | None, cold_only: bool) -> str:
    """Two policies with equal rules give one object if they answer its logged calls alike."""
    if policy is None:
        return "cold heuristic" if cold_only else "heuristic"
    if not any(policy.overrides.values()):
        policy = replace(policy, overrides={})
    own = {f.name: getattr(policy, f.name) for f in fields(policy) if f.name not in _SEEN_IN_SCORES}
    rules = own | {"placed": sorted(policy.placed), "passes": blob.encode_passes(policy.passes)}
    return hashlib.sha256(ascii(rules).encode()).hexdigest()[:16]


def channel_advisor(
    policy: Policy | ForeignPolicy | None, *, seed: int | None = None
) -> ChannelAdvisor:
    """An advisor that answers on the channel, even where the plugin would do."""
    if isinstance(policy, Policy):
        return ChannelAdvisor(None if policy.follows_heuristic else _NumpyScorer(policy), seed)
    return ChannelAdvisor(policy, seed)


@dataclass(frozen=True)
class _NumpyScorer:
    policy: Policy

    def score(self, observation: np.void) -> float:
        used = self.policy.used
        require_fields(observation, {feature.name: feature.width for feature in used})
        row = [value for feature in used for value in observation[feature.name].flat]
        return float(self.policy.scores(np.array([row], np.float32))[0])
