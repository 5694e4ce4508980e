"""Packs as many promising knobs into each trial build as can be told apart afterwards.

Most knobs do nothing to a given function, so it tries several at once, and they are split up only
if the function grows.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from compiler_opt.learn.passes.prospects import Outlook, Prospect
from compiler_opt.policy.passes import Function
from compiler_opt.toolchain.knobs import parse_knob

Place = tuple[int, int]  # a project's index, and a module's in it
_LEAST_SHARE = 0.3  # of what a trial expects for each compile, for a module to be worth its own
MOST_EFFECTS = 0.8  # to expect of the knobs that a function tries at once
_MOST_KNOBS = 10


class Subject(NamedTuple):
    """A function, with what it takes to try some of its knobs."""

    function: Function
    key: int  # of its name
    reach: frozenset[int]  # the symbols that they bear on, which no other knob of the trial may
    modules: frozenset[Place]  # to compile again; none if only a link changes


class Offer(NamedTuple):
    """Knobs to try at once."""

    subject: Subject
    prospects: tuple[Prospect, ...]
    expected: float  # bytes


def promise(outlook: Outlook) -> float:
    """The gain for the share of an offer that the knob takes up."""
    return outlook.gain / min(max(outlook.effects, MOST_EFFECTS / _MOST_KNOBS), MOST_EFFECTS)


def offers_of(
    subject: Subject, outlooks: Iterable[tuple[Prospect, Outlook]], count: int
) -> Iterator[Offer]:
    """The best `count` that these knobs make."""
    groups: list[dict[str, tuple[Prospect, Outlook]]] = [{} for _ in range(count)]
    effects = [0.0] * count
    for prospect, outlook in sorted(outlooks, key=lambda pair: -promise(pair[1])):
        topic = parse_knob(prospect.knob).topic
        for index, group in enumerate(groups) if outlook.gain else ():
            has_room = effects[index] + outlook.effects <= MOST_EFFECTS and len(group) < _MOST_KNOBS
            if not group or (has_room and topic not in group):
                group[topic] = prospect, outlook
                effects[index] += outlook.effects
                break
    for group, total in zip(groups, effects, strict=True):
        # About half of the others' effects hide a knob's gain.
        gains = (own.gain * math.exp((own.effects - total) / 2) for _, own in group.values())
        if group:
            yield Offer(subject, tuple(prospect for prospect, _ in group.values()), sum(gains))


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
    ranked = sorted(offers, key=lambda offer: -offer.expected / len(offer.subject.reach))

    def rate(trials: Sequence[Trial]) -> float:
        cost = sum(len(trial.modules) + link_cost for trial in trials)
        return sum(trial.expected for trial in trials) / max(cost, 1)

    widest = _packed(ranked, count, None)
    worth: dict[Place, float] = collections.defaultdict(float)
    for offer in (offer for trial in widest for offer in trial.offers):
        for place in offer.subject.modules:
            worth[place] += offer.expected / len(offer.subject.modules) / len(widest)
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
        _, key, reach, places = offer.subject
        if modules is not None and not all(place in modules for place in places):
            continue
        for trial in trials:
            if trial.taken.isdisjoint(reach) and key not in trial.taken:
                trial.offers.append(offer)
                trial.taken |= {key, *reach}
                trial.modules |= places
                break
    return [trial for trial in trials if trial.offers]
