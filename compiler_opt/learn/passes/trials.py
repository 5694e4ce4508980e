"""Trial builds, in each of which many functions try a knob of their own."""

from __future__ import annotations

import collections
import dataclasses
import heapq
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from compiler_opt.attribution.pass_credit import Cluster, Sizes, clusters
from compiler_opt.learn.passes.planning import (
    Offer,
    Place,
    Subject,
    Trial,
    offers_of,
    plan,
    promise,
)
from compiler_opt.learn.passes.prospects import (
    Experience,
    Outlook,
    Prospect,
    expected_rates,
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


def surveyor(builder: Builder, policy: Policy) -> Advisor:
    """`policy`, logging what each function could try."""
    passes = dataclasses.replace(policy.passes or Passes(), survey=True)
    asking = dataclasses.replace(policy, passes=passes)
    return advisor_for(builder.llvm, asking, log_also=policy.features)


def surveyed(
    builder: Builder, policy: Policy, builds: Sequence[Build], only: Collection[Place] | None = None
) -> list[Build]:
    """`builds` again under `policy`, by its `surveyor`.

    If they are a survey already, `only` can name the modules that need compiling.
    """
    advisor = surveyor(builder, policy)
    changes = [
        Changes.everything(build, advisor) if only is None else _changes(index, only, advisor)
        for index, build in enumerate(builds)
    ]
    return list(builder.rebuild(builds, changes))


def _changes(project: int, places: Collection[Place], advisor: Advisor) -> Changes:
    return Changes({m: advisor for p, m in sorted(places) if p == project}, advisor)


class Taken(NamedTuple):
    """Knobs that paid."""

    offer: Offer
    cluster: Cluster


class Measured(NamedTuple):
    """What one function saved by trying these knobs together."""

    prospects: tuple[Prospect, ...]
    had: frozenset[str]  # its knobs before; a try takes away those that it has
    gain: float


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
        self.measured: list[Measured] = []
        self._stale: set[Place] = set()  # modules of `_builds` that lack what was taken

        modules: dict[tuple[Function, str], set[Place]] = collections.defaultdict(set)
        seen: dict[tuple[Function, str], Visit] = {}
        for place, visit in _visits_in(builds):
            seen.setdefault(which := (Function.of(visit), visit.stage), visit)
            modules[which].update([place] if place else [])
        present, names = {f for f, _ in seen}, {f.name for f, _ in seen}
        edited = {f for f in self._passes.entries if f.name in names and f not in present}
        self._entries = {f: own for f, own in self._passes.entries.items() if f not in edited}
        self._saved = dict(self._passes.saved)
        chosen = {f: frozenset(v.chosen) for (f, stage), v in seen.items() if stage == "code"}
        self._first = chosen | self._entries  # each function's knobs in the survey
        self._knobs = dict(self._first)

        self._prospects: dict[Subject, list[Prospect]] = collections.defaultdict(list)
        self._in_code: list[Subject] = []
        rates = expected_rates([*seen.values()], self._passes.network)
        for ((function, stage), visit), own in zip(seen.items(), rates, strict=True):
            key = name_key(visit.name)
            if stage in stages and (reach := self._reach(key, stage)):
                subject = Subject(function, key, reach, frozenset(modules[function, stage]))
                self._in_code += [subject] if stage == "code" else []
                more = prospects_of(visit, self._knobs.get(function, _NONE), own)
                outlooks = self._outlooks(subject, [*self._prospects[subject], *more])
                best = heapq.nlargest(width, outlooks, lambda pair: promise(pair[1]))
                self._prospects[subject] = [prospect for prospect, _ in best]

    def passes(self, taken: Sequence[Taken]) -> Passes:
        """The policy's, with these knobs."""
        entries = self._entries | _toggled(self._first, (one.offer for one in taken))
        saved = collections.Counter({f: self._saved.get(f, 0) for f in self._entries})
        for offer, cluster in taken:
            saved[offer.subject.function] += round(cluster.gain / len(cluster.tried))
        return dataclasses.replace(self._passes, entries=entries, saved=dict(saved))

    def take_back(self, before: Sizes, suspects: Collection[int]) -> None:
        """Undoes the network's choices in the functions that were smaller `before` it made them.

        So too in `suspects`, if it made their frames larger.
        """
        sizes, undone = self._sizes, set()
        for function, key, _, modules in self._in_code:
            growth = sizes.bytes[key] - before.bytes.get(key, sizes.bytes[key])
            deepened = key in suspects and sizes.frames.get(key, 0) > before.frames.get(key, 0)
            if (growth >= _LEAST_GAIN or deepened) and self._first[function]:
                for knobs in (self._entries, self._first, self._knobs):
                    knobs[function] = _NONE
                self._saved[function] = round(growth)
                undone.add(key)
                self._stale |= modules
        sizes.take(before, undone)

    def run(self, count: int, keep: bool = True) -> int:
        """Does up to `count` trials at once, as the budget allows. Returns how many it did.

        Unless it is to `keep` what pays, every trial starts from the survey.
        """
        links = sum(link_cost(build.project) for build in self._builds)
        offers = [
            offer
            for subject, prospects in self._prospects.items()
            for offer in offers_of(subject, self._outlooks(subject, prospects), count)
        ]
        offers += [
            offer
            for subject, prospects in self._prospects.items()
            if (offer := Offer(subject, *self._experience.long_shot(prospects))).expected
        ]
        trials = [t for t in plan(offers, count, links) if t.expected >= _LEAST_EXPECTED]
        left = self._builder.budget.left - len(self._stale) * bool(links)
        trials = [t for n, t in enumerate(trials, 1) if _cost(trials[:n], links) <= left]
        if trials and links:
            self._refresh()
        outcomes: list[tuple[Cluster, list[Offer], Sizes]] = []
        for trial, builds in zip(trials, self._built(trials), strict=True):
            outcomes += self._outcomes(trial, builds)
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

    def _state(self, subject: Subject) -> int:
        size = sum(self._sizes.bytes.get(key, 0) for key in sorted(self._holders[subject.key]))
        knobs = sorted(self._knobs.get(subject.function, ()))
        return zlib.crc32(ascii((round(size), knobs)).encode())

    def _outlooks(
        self, subject: Subject, prospects: Sequence[Prospect]
    ) -> list[tuple[Prospect, Outlook]]:
        state = self._state(subject)
        return [(prospect, self._experience.outlook(prospect, state)) for prospect in prospects]

    def _advisor(self, more: Entries) -> Advisor:
        entries = {**self.passes(self.taken).entries, **more}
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
            advisor = self._advisor(_toggled(self._knobs, trial.offers))
            changes += [_changes(p, trial.modules, advisor) for p in range(len(self._builds))]
        results = self._builder.rebuild(self._builds * len(trials), changes)
        for _ in trials:
            yield [next(results) for _ in self._builds]
        list(results)  # which lets the builder finish

    def _outcomes(
        self, trial: Trial, builds: Sequence[Build]
    ) -> Iterator[tuple[Cluster, list[Offer], Sizes]]:
        if any(build.link_error for build in builds):
            for subject, prospects, _ in trial.offers:
                self._experience.note(prospects, self._state(subject), 0)
            return
        sizes, by_key = Sizes.of(builds), {offer.subject.key: offer for offer in trial.offers}
        reach = {key: offer.subject.reach for key, offer in by_key.items()}
        for cluster in clusters(self._sizes, sizes, reach, self._holders):
            offers = [by_key[key] for key in cluster.tried]
            gain = cluster.gain / len(offers) if abs(cluster.gain) >= _LEAST_GAIN else 0
            for subject, prospects, _ in offers:
                self._experience.note(prospects, self._state(subject), gain)
                if len(offers) == 1:
                    had = self._knobs.get(subject.function, _NONE)
                    self.measured.append(Measured(prospects, had, gain))
            yield cluster, offers, sizes

    def _keep(self, cluster: Cluster, offers: Sequence[Offer], sizes: Sizes) -> None:
        self._knobs |= _toggled(self._knobs, offers)
        self._sizes.take(sizes, cluster.members)
        for offer in offers:
            self._stale |= offer.subject.modules
            self.taken.append(Taken(offer, cluster))
            for prospect in offer.prospects:
                self._experience.note_taken(prospect, self._state(offer.subject))


def _toggled(knobs: Entries, offers: Iterable[Offer]) -> dict[Function, frozenset[str]]:
    """The knobs of the functions that make these offers, once the offers are taken."""
    found: dict[Function, frozenset[str]] = {}
    for prospect in (prospect for offer in offers for prospect in offer.prospects):
        own = found.get(prospect.function, knobs.get(prospect.function, _NONE))
        found[prospect.function] = toggled(own, prospect.knob)
    return found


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
