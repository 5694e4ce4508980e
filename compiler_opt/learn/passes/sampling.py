"""Trials that are spread over many knobs, to give a network something to learn from."""

from __future__ import annotations

import collections
import math
import random
import sys
import zlib
from collections.abc import Iterator, Sequence

from compiler_opt.features.functions import INSTRUCTIONS
from compiler_opt.learn.passes.prospects import Experience, Outlook, Prospect
from compiler_opt.learn.passes.trials import Measured, Trials
from compiler_opt.policy.passes import Passes, may_be_chosen_unseen
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.toolchain.knobs import STAGES, parse_knob

_AT_ONCE = 4  # trials
_COMPILE_SHARE = 0.25  # of the trials under LTO, where the compiles' knobs cost more to try


class _Curiosity(Experience):
    """Draws knobs by chance, in proportion to what is expected of them."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    def outlook(self, prospect: Prospect, state: int) -> Outlook:
        gain, effects = super().outlook(prospect, state)
        draw = (zlib.crc32(b"%d %d" % (prospect.id, self._seed)) + 1) / (2**32 + 1)
        return Outlook(gain / -math.log(draw), effects)

    def long_shot(self, prospects: Sequence[Prospect]) -> tuple[tuple[Prospect, ...], float]:
        return (), 0


class _Unison(Experience):
    """Has every function try `knob`, and adds up what is expected of each knob that it is shown."""

    def __init__(self) -> None:
        super().__init__()
        self.knob = ""
        self.promise: dict[str, float] = collections.defaultdict(float)

    def outlook(self, prospect: Prospect, state: int) -> Outlook:
        if not self.knob:
            self.promise[prospect.knob] += prospect.prior.gain
        return Outlook((prospect.knob == self.knob) * prospect.visit.features[INSTRUCTIONS], 1)

    def long_shot(self, prospects: Sequence[Prospect]) -> tuple[tuple[Prospect, ...], float]:
        return (), 0


def sample(
    builder: Builder, policy: Policy, survey: Sequence[Build], count: int, seed: int
) -> Iterator[Measured]:
    """What `count` trials measure, each a departure from `policy`, which made `survey`."""
    early, has_lto = round(count * _COMPILE_SHARE), any(build.has_lto for build in survey)
    shares = {STAGES[:1]: early, STAGES[1:]: count - early} if has_lto else {STAGES: count}
    for stages, left in shares.items():
        trials = Trials(builder, policy, survey, _Curiosity(seed), sys.maxsize, stages)
        while left and (done := trials.run(min(left, _AT_ONCE), keep=False)):
            left -= done
        yield from trials.measured


def sweep(
    builder: Builder,
    policy: Policy,
    survey: Sequence[Build],
    count: int,
    seed: int,
    greed: float = 1.5,
) -> Iterator[Measured]:
    """What `count` knobs do, each in a trial of its own in which all functions toggle it.

    That is how a shipped network uses a knob. It keeps equal code equal, so the outliner finds it,
    and no other knob hides its effect. A knob is drawn by its promise to the power of `greed`.
    """
    unison, draw = _Unison(), random.Random(seed).expovariate
    trials = Trials(builder, policy, survey, unison, sys.maxsize, STAGES[-1:])
    fixed = {parse_knob(knob).name for knob in (policy.passes or Passes()).everywhere}
    free = (knob for knob in unison.promise if parse_knob(knob).name not in fixed)
    knobs = sorted(filter(may_be_chosen_unseen, free))
    for knob in sorted(knobs, key=lambda knob: draw(unison.promise[knob] ** greed))[:count]:
        unison.knob = knob
        trials.run(1, keep=False)
    yield from trials.measured
