"""Trials that are spread over many knobs, to give a network something to learn from."""

from __future__ import annotations

import math
import sys
import zlib
from collections.abc import Iterator, Sequence

from compiler_opt.learn.passes.prospects import Experience, Outlook, Prospect
from compiler_opt.learn.passes.trials import Measured, Trials, surveyed
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.toolchain.knobs import STAGES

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


def sample(
    builder: Builder, policy: Policy, builds: Sequence[Build], count: int, seed: int
) -> Iterator[Measured]:
    """What `count` trials measure, each a departure from `policy`."""
    survey, early = surveyed(builder, policy, builds), round(count * _COMPILE_SHARE)
    has_lto = any(build.has_lto for build in builds)
    shares = {STAGES[:1]: early, STAGES[1:]: count - early} if has_lto else {STAGES: count}
    for stages, left in shares.items():
        trials = Trials(builder, policy, survey, _Curiosity(seed), sys.maxsize, stages)
        while left and (done := trials.run(min(left, _AT_ONCE), keep=False)):
            left -= done
        yield from trials.measured
