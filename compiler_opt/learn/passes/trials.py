"""Trial builds, in each of which many functions try a knob of their own."""

from __future__ import annotations

import collections
import dataclasses
import heapq
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from compiler_opt.learn.passes.credit import Cluster, Sizes, clusters
from compiler_opt.learn.passes.planning import Offer, Place, Trial, plan
from compiler_opt.learn.passes.prospects import (
    Experience,
    Prospect,
    expected_rates,
    function_of,
    prospects_of,
)
from compiler_opt.policy.passes import Function, Passes
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.linking import link_cost
from compiler_opt.toolchain.compile import Advisor
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.knobs import STAGES, toggled
from compiler_opt.toolchain.survey import Visit, visits

Entries = Mapping[Function, frozenset[str]]
_NONE = frozenset[str]()
_MOST_HOLDERS = 6  # a function that is inlined more widely would keep too many others waiting
_LEAST_GAIN = 1.0  # bytes; less is a share of some outlined code
_LEAST_EXPECTED = 0.2  # bytes, for a trial to be worth a build


def surveyed(builder: Builder, policy: Policy, builds: Sequence[Build]) -> list[Build]:
    """`builds` again under `policy`, with logs of what each function could try."""
    passes = dataclasses.replace(policy.passes or Passes(), survey=True)
    asking = dataclasses.replace(policy, passes=passes)
    advisor = advisor_for(builder.llvm, asking, log_also=policy.features)
    return list(builder.rebuild(builds, (Changes.everything(build, advisor) for build in builds)))


class Taken(NamedTuple):
    """A knob that paid."""

    offer: Offer
    cluster: Cluster


class Trials:
    """Starts from `builds`, which are a survey under `policy`, and collects the knobs that pay.

    Each function may try the `width` knobs of these `stages` of which most is expected.
    """

    def __init__(
        self,
        builder: Builder,
        policy: Policy,
        builds: Sequence[Build],
        experience: Experience,
        width: int,
        stages: Collection[str] = STAGES,
    ) -> None:
        self._builder, self._policy, self._experience = builder, policy, experience
        self._passes, self._builds = policy.passes or Passes(), list(builds)
        self._sizes = Sizes.of(builds)
        self._holders = self._sizes.holders()
        self.taken: list[Taken] = []
        # Each knob whose own gain is known, and whether that was from adding it or taking it away.
        self.measured: list[tuple[Prospect, float, bool]] = []
        self._stale: set[Place] = set()  # modules of `_builds` that lack what was taken

        modules: dict[tuple[Function, str], set[Place]] = collections.defaultdict(set)
        seen: dict[tuple[Function, str], Visit] = {}
        for place, visit in _visits_in(builds):
            seen.setdefault(which := (function_of(visit), visit.stage), visit)
            modules[which].update([place] if place else [])
        present, names = {f for f, _ in seen}, {f.name for f, _ in seen}
        edited = {f for f in self._passes.entries if f.name in names and f not in present}
        self._entries = {f: own for f, own in self._passes.entries.items() if f not in edited}
        chosen = {f: frozenset(v.chosen) for (f, stage), v in seen.items() if stage == "code"}
        self._first = chosen | self._entries  # each function's knobs in the survey
        self._knobs = dict(self._first)

        best: dict[Function, list[Offer]] = collections.defaultdict(list)
        rates = expected_rates([*seen.values()], self._passes.network)
        for ((function, stage), visit), own in zip(seen.items(), rates, strict=True):
            key, places = name_key(visit.name), frozenset(modules[function, stage])
            if stage in stages and (reach := self._reach(key, stage)):
                state = self._state(function, key)
                offers = (
                    Offer(experience.expectation(prospect, state), prospect, reach, places)
                    for prospect in prospects_of(visit, self._knobs.get(function, _NONE), own)
                )
                best[function] = heapq.nlargest(width, [*best[function], *offers], _expected)
        self._offers = [offer for own in best.values() for offer in own]

    def entries(self, taken: Iterable[Taken]) -> dict[Function, frozenset[str]]:
        """The policy's entries, with these knobs."""
        found: dict[Function, frozenset[str]] = {}
        for prospect in (one.offer.prospect for one in taken):
            knobs = found.get(prospect.function, self._first.get(prospect.function, _NONE))
            found[prospect.function] = toggled(knobs, prospect.knob)
        return self._entries | found

    def run(self, count: int, keep: bool = True) -> int:
        """Does up to `count` trials at once, as the budget allows. Returns how many it did.

        Unless it is to `keep` what pays, every trial starts from the survey.
        """
        links = sum(link_cost(build.project) for build in self._builds)
        keys = {offer.prospect.function: offer.prospect.key for offer in self._offers}
        state = {function: self._state(function, key) for function, key in keys.items()}
        offers = [
            offer._replace(expected=expected)
            for offer in self._offers
            if (expected := self._experience.expectation(p := offer.prospect, state[p.function]))
        ]
        trials = [t for t in plan(offers, count, links) if t.expected >= _LEAST_EXPECTED]
        left = self._builder.budget.left - len(self._stale) * bool(links)
        trials = [t for n, t in enumerate(trials, 1) if _cost(trials[:n], links) <= left]
        if trials and links:
            self._refresh()
        outcomes = []
        for trial, builds in zip(trials, self._built(trials), strict=True):
            outcomes += self._outcomes(trial, builds, state)
        done: set[int] = set()
        for cluster, offers, sizes in sorted(outcomes, key=lambda outcome: -outcome[0].gain):
            if keep and cluster.gain >= _LEAST_GAIN and done.isdisjoint(cluster.members):
                done |= cluster.members
                self._keep(cluster, offers, sizes)
        return len(trials)

    def _reach(self, key: int, stage: str) -> frozenset[int]:
        if stage == "code":
            return frozenset([key] if key in self._sizes.bytes else [])
        holders = self._holders.get(key, frozenset())
        return holders if len(holders) <= _MOST_HOLDERS else frozenset()

    def _state(self, function: Function, key: int) -> int:
        size = sum(self._sizes.bytes.get(holder, 0) for holder in sorted(self._holders[key]))
        return zlib.crc32(ascii((round(size), sorted(self._knobs.get(function, ())))).encode())

    def _with(self, offers: Sequence[Offer]) -> dict[Function, frozenset[str]]:
        tried = (offer.prospect for offer in offers)
        return {p.function: toggled(self._knobs.get(p.function, _NONE), p.knob) for p in tried}

    def _advisor(self, more: Entries) -> Advisor:
        entries = {**self.entries(self.taken), **more}
        passes = dataclasses.replace(self._passes, entries=entries, trusted=True)
        return advisor_for(self._builder.llvm, dataclasses.replace(self._policy, passes=passes))

    def _refresh(self) -> None:
        """Compiles the modules in which knobs were found, for the links of later trials."""
        places, advisor = sorted(self._stale), self._advisor({})
        jobs = [Job(self._builds[p].project.modules[m], advisor) for p, m in places]
        for (p, m), result in zip(places, self._builder.compile(jobs), strict=True):
            compiled = list(self._builds[p].compiled)
            compiled[m] = result or compiled[m]
            # With no links, none is taken for that of the new objects.
            self._builds[p] = Build(self._builds[p].project, tuple(compiled), {})
        self._stale.clear()

    def _built(self, trials: Sequence[Trial]) -> Iterator[list[Build]]:
        changes = []
        for trial in trials:
            advisor = self._advisor(self._with(trial.offers))
            changes += [
                Changes({m: advisor for p, m in sorted(trial.modules) if p == index}, advisor)
                for index in range(len(self._builds))
            ]
        results = self._builder.rebuild(self._builds * len(trials), changes)
        for _ in trials:
            yield [next(results) for _ in self._builds]
        list(results)  # which lets the builder finish

    def _outcomes(
        self, trial: Trial, builds: Sequence[Build], state: Mapping[Function, int]
    ) -> Iterator[tuple[Cluster, list[Offer], Sizes]]:
        if any(build.link_error for build in builds):
            for offer in trial.offers:
                self._experience.note(offer.prospect, state[offer.prospect.function], 0)
            return
        sizes, by_key = Sizes.of(builds), {offer.prospect.key: offer for offer in trial.offers}
        reach = {key: offer.reach for key, offer in by_key.items()}
        for cluster in clusters(self._sizes, sizes, reach, self._holders):
            offers = [by_key[key] for key in cluster.tried]
            gain = cluster.gain / len(offers) if abs(cluster.gain) >= _LEAST_GAIN else 0
            for prospect in (offer.prospect for offer in offers):
                self._experience.note(prospect, state[prospect.function], gain)
                if len(offers) == 1:
                    added = prospect.knob not in self._knobs.get(prospect.function, ())
                    self.measured.append((prospect, gain, added))
            yield cluster, offers, sizes

    def _keep(self, cluster: Cluster, offers: Sequence[Offer], sizes: Sizes) -> None:
        self._knobs |= self._with(offers)
        self._sizes.take(sizes, cluster.members)
        for offer in offers:
            prospect = offer.prospect
            self._stale |= offer.modules
            self.taken.append(Taken(offer, cluster))
            self._experience.note_taken(prospect, self._state(prospect.function, prospect.key))


def _expected(offer: Offer) -> float:
    return offer.expected


def _cost(trials: Sequence[Trial], links: int) -> int:
    return sum(len(trial.modules) + links for trial in trials)


def _visits_in(builds: Sequence[Build]) -> Iterator[tuple[Place | None, Visit]]:
    """Each with its module, or None in a link."""
    for p, build in enumerate(builds):
        for m, compiled in enumerate(build.compiled):
            if compiled.decisions is not None:
                yield from (((p, m), visit) for visit in visits(compiled.decisions))
        for log in (log for logs in build.link_logs.values() for log in logs):
            yield from ((None, visit) for visit in visits(log))
