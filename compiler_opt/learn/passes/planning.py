"""Packs as many promising knobs into each trial build as can be told apart afterwards."""

from __future__ import annotations

import collections
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from compiler_opt.learn.passes.prospects import Prospect

Place = tuple[int, int]  # a project's index, and a module's in it
_LEAST_SHARE = 0.3  # of what a trial expects for each compile, for a module to be worth its own


class Offer(NamedTuple):
    """A prospect, with what it takes to try it."""

    expected: float  # bytes
    prospect: Prospect
    reach: frozenset[int]  # the symbols that it bears on, which no other knob of the trial may
    modules: frozenset[Place]  # to compile again; none if only a link changes


@dataclass
class Trial:
    offers: list[Offer] = field(default_factory=list)
    taken: set[int] = field(default_factory=set)
    modules: set[Place] = field(default_factory=set)

    @property
    def expected(self) -> float:
        return sum(offer.expected for offer in self.offers)


def plan(offers: Sequence[Offer], count: int, link_cost: int) -> list[Trial]:
    """Up to `count` trials, with the most bytes to expect for each compile that they cost."""
    ranked = sorted(offers, key=lambda offer: -offer.expected / len(offer.reach))

    def rate(trials: Sequence[Trial]) -> float:
        cost = sum(len(trial.modules) + link_cost for trial in trials)
        return sum(trial.expected for trial in trials) / max(cost, 1)

    widest = _packed(ranked, count, None)
    worth: dict[Place, float] = collections.defaultdict(float)
    for offer in (offer for trial in widest for offer in trial.offers):
        for place in offer.modules:
            worth[place] += offer.expected / len(offer.modules) / len(widest)
    least = _LEAST_SHARE * rate(widest)
    worthy = {place for place, expected in worth.items() if expected >= least}
    plans = [widest if len(worthy) == len(worth) else _packed(ranked, count, worthy)]
    if link_cost and worth:
        plans.append(_packed(ranked, count, ()))
    return max(plans, key=rate)


def _packed(ranked: Sequence[Offer], count: int, modules: Collection[Place] | None) -> list[Trial]:
    """Only `modules` may be compiled; None allows all."""
    trials = [Trial() for _ in range(count)]
    for offer in ranked:
        if modules is not None and not all(place in modules for place in offer.modules):
            continue
        for trial in trials:
            if trial.taken.isdisjoint(offer.reach) and offer.prospect.key not in trial.taken:
                trial.offers.append(offer)
                trial.taken |= {offer.prospect.key, *offer.reach}
                trial.modules |= offer.modules
                break
    return [trial for trial in trials if trial.offers]
