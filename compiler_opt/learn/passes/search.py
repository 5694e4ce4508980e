"""One step of the search for passes: a survey, trial builds, and a build that confirms them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from compiler_opt.attribution.pass_credit import Sizes, has_outlined_code
from compiler_opt.learn.passes.prospects import Experience
from compiler_opt.learn.passes.trials import Taken, Trials, surveyed
from compiler_opt.policy.passes import Passes
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build, logs_of
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.linking import build_cost, link_cost
from compiler_opt.rollout.safety import lost_jumps, violations
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.image.objections import Objection
from compiler_opt.toolchain.knobs import families, toggled
from compiler_opt.toolchain.survey import feature_names

_LINKS_AT_ONCE = 4  # trials that start from the same knobs; compiles need no such company
_KNOBS_A_TRIAL = 6  # about as many as a function tries at once
_REPAIRS = 3  # times that knobs are taken back, if a safety rule objects to them
CONFIRMING_BUILDS = 2  # one for the confirmation, and one for the repairs, which compile little


def is_survey(builds: Sequence[Build]) -> bool:
    return any(map(feature_names, logs_of(builds)))


def is_thin(builds: Sequence[Build]) -> bool:
    return any(log.phase == "thin-link" for log in logs_of(builds))


def trial_cost(builds: Sequence[Build]) -> int:
    """The compiles in a usual trial, which under LTO is a link and nothing else."""
    return sum(link_cost(build.project) or len(build.compiled) for build in builds)


def choose_options(builder: Builder, policy: Policy, builds: Sequence[Build]) -> frozenset[str]:
    """The options for the whole build that make `builds`, which are `policy`'s, smaller."""
    chosen = frozenset[str]()
    least = sum(build.linked_bytes for build in builds)
    for knob in _options_for(builds):
        passes = Passes(everywhere=toggled(chosen, knob))
        advisor = advisor_for(builder.llvm, dataclasses.replace(policy, passes=passes))
        in_code = ([i for i, m in enumerate(b.project.modules) if not m.pre_link] for b in builds)
        changes = (Changes(dict.fromkeys(modules, advisor), advisor) for modules in in_code)
        made = list(builder.rebuild(builds, changes))
        size = sum(build.linked_bytes for build in made)
        if size < least and not any(build.link_error for build in made):
            chosen, least = toggled(chosen, knob), size
    return chosen


def _options_for(builds: Sequence[Build]) -> list[str]:
    """Those that could matter. Outside ThinLTO, each function chooses its own layout."""
    outlines, thin = has_outlined_code(builds), is_thin(builds)
    return [k for k in families("build", "set") if (outlines if "outliner" in k else thin)]


def search_passes(
    builder: Builder,
    policy: Policy,
    survey: Sequence[Build],
    baseline: Sequence[Build],
    experience: Experience,
    count: int,
    before: Sequence[Build] = (),
) -> tuple[Policy, Sequence[Build]]:
    """`policy` with the knobs that about `count` trials find, and a survey under that policy.

    `survey` is one under `policy`, and `baseline` the plain build, by which the rules are checked.
    `before` are builds without the network's choices, which then count as a first trial.
    """
    budget, build = builder.budget, build_cost([b.project for b in survey])
    trials = Trials(builder, policy, survey, experience, width=_KNOBS_A_TRIAL * count)
    if before:
        faults = _objections(baseline, survey, policy.max_frame_growth)
        trials.take_back(Sizes.of(before), {name_key(n) for f in faults for n in f.blamed})
    at_once = min(_LINKS_AT_ONCE, -(-count // 4)) if any(b.has_lto for b in survey) else 1
    # Trials that are never confirmed are lost, and time may run out sooner than the pace says.
    with budget.reserving(build * (CONFIRMING_BUILDS + (budget.reach < budget.total))):
        until = budget.spent + count * trial_cost(survey)
        while budget.spent < until and trials.run(at_once):
            budget.review()
    taken, sound, builds = trials.taken, (policy, survey), survey
    links, stale = sum(link_cost(b.project) for b in survey), None
    for _ in range(1 + _REPAIRS):
        found = trials.passes(taken)
        cost = build if stale is None else len(stale) + links
        if found.entries == (policy.passes or Passes()).entries or budget.left < cost:
            break
        policy = dataclasses.replace(policy, passes=found)
        builds = surveyed(builder, policy, builds, stale)
        if is_broken := any(b.link_error for b in builds):
            refused = taken
        else:
            faults = itertools.chain(
                _objections(baseline, builds, policy.max_frame_growth),
                *map(lost_jumps, survey, builds),
            )
            refused = [one for fault in faults for one in _causes(fault, taken)]
        if not refused:
            return sound if is_broken else (policy, builds)
        for prospect in (prospect for one in refused for prospect in one.offer.prospects):
            experience.note_refused(prospect)
        taken = [one for one in taken if one not in refused]
        places = {place for one in refused for place in one.offer.subject.modules}
        stale = None if is_broken else places
    return sound


def _objections(
    baseline: Sequence[Build], builds: Sequence[Build], max_frame_growth: int
) -> Iterator[Objection]:
    for before, after in zip(baseline, builds, strict=True):
        yield from violations(before, after, max_frame_growth)


def _causes(objection: Objection, taken: Sequence[Taken]) -> Sequence[Taken]:
    """The fewest knobs that may be behind `objection`: first of all, those that grew a frame."""

    def bearing_on(names: Sequence[str]) -> list[Taken]:
        keys = set(map(name_key, names))
        return [one for one in taken if not keys.isdisjoint(one.cluster.members)]

    suspects = [bearing_on(objection.blamed), bearing_on(objection.suspects)]
    deepening = [[one for one in own if one.cluster.deepens] for own in suspects]
    return next(filter(None, [*deepening, *suspects]), [])
