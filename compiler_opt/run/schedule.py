"""Divides one budget among the stages, by what each was measured to gain for its cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

# By default a run puts about so many bytes of bitcode through clang, which takes two cores a few
# minutes. With fewer builds than these the saving is still rising fast, and with more it hardly is.
_DEFAULT_BYTES, _FEWEST_BUILDS, _MOST_BUILDS = 40_000_000, 30, 150
_TIMED_FACTOR = 10  # with --minutes the time should end the run, and not the default budget
_BUILDS_FOR_TWO_RELEASE_BUILDS = 16  # so that release mode takes an eighth of a budget at most
_LEAST_RATE = 1.0  # bytes for a build; lower rates are all alike, so such stages take turns


@dataclass(frozen=True)
class Claim:
    """What a stage asks for, in compiles."""

    cost: int  # the least with which its next step is worth taking
    trial: int = 1  # what it gets before its gain is compared with the others'
    once: bool = False  # whether it has only one step


@dataclass(frozen=True)
class Standing:
    """What a stage has achieved so far."""

    steps: int = 0
    spent: int = 0  # compiles
    rate: float = 0.0  # bytes gained for a build; each step counts as much as all before it
    idle: int = 0  # steps since its last gain
    starved: bool = False  # its last step found the budget too small to do anything

    def after(self, gain: float, compiles: int, build: int, starved: bool = False) -> Standing:
        """The standing after one more step. `build` is the compiles in one build."""
        rate = gain * build / max(compiles, 1)
        rate = (self.rate + rate) / 2 if self.steps else rate
        idle = 0 if gain > 0 else self.idle + (not starved)
        return Standing(self.steps + 1, self.spent + compiles, rate, idle, starved)


def next_stage(
    claims: Mapping[str, Claim], standings: Mapping[str, Standing], left: int, patience: int
) -> str | None:
    """The stage that takes the next step, with `left` compiles to spend; None ends the run.

    First each stage has its trial, in the order of `claims`. From then on the step goes to the one
    with the highest rate, which halves with each step that gains nothing.
    """
    able = [
        name
        for name in unfinished(claims, standings, patience)
        if claims[name].cost <= left and not standings[name].starved
    ]

    def promise(name: str) -> tuple[float, int]:
        standing = standings[name]
        return standing.rate if standing.rate >= _LEAST_RATE else 0, -standing.idle

    on_trial = (name for name in able if standings[name].spent < claims[name].trial)
    return next(on_trial, None) or max(able, key=promise, default=None)


def unfinished(
    claims: Mapping[str, Claim], standings: Mapping[str, Standing], patience: int
) -> list[str]:
    """The stages that would go on, given more budget. `patience` idle steps end a stage."""
    return [
        name
        for name, claim in claims.items()
        if standings[name].idle < patience and not (claim.once and standings[name].steps)
    ]


def default_compiles(build: int, bitcode_bytes: int, timed: bool = False) -> int:
    """The budget of a `run` that is given none, for a corpus whose build takes `build` compiles."""
    affordable = _DEFAULT_BYTES // max(bitcode_bytes, 1)
    compiles = build * min(max(affordable, _FEWEST_BUILDS), _MOST_BUILDS)
    return _TIMED_FACTOR * compiles if timed else compiles


def release_compiles(compiles: int, build: int) -> int:
    """What a budget keeps for release mode: a build for the shipped policy, and one for a fit."""
    builds = 2 if compiles >= _BUILDS_FOR_TWO_RELEASE_BUILDS * build else 1
    return builds * min(build, -(-compiles // 5))  # a build that costs more is sampled
