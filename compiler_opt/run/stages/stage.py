"""What the loop asks of a stage, and what a stage may use."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.reuse import rebuild_under
from compiler_opt.run.best import Candidate, Judged
from compiler_opt.run.schedule import Claim
from compiler_opt.run.setup import Setup
from compiler_opt.run.store import Store


@dataclass(frozen=True)
class Context:
    setup: Setup
    store: Store
    baseline: Sequence[Build]  # the judged projects under the heuristic

    def built(self, policy: Policy, builder: Builder) -> Candidate:
        """`policy`, with a whole build under it."""
        return Candidate(policy, rebuild_under(builder, policy, self.baseline, self.baseline))


class Stage(abc.ABC):
    """A way to improve the best candidate, step by step.

    All that it knows between steps goes in `memory`, and all its chance comes from the seed and
    that memory. Then a run that is resumed ends as one that was never stopped.
    """

    name: ClassVar[str]  # in the checkpoint
    credit: ClassVar[str]  # the field of `Gains` that its savings go to
    doing: ClassVar[str]  # for the progress line

    def __init__(self, context: Context) -> None:
        self.context, self.setup = context, context.setup
        self.memory = context.store.state.memory(self.name)
        self.metrics: dict[str, float] = {}  # of its last step; if any, they go to metrics.jsonl

    @abc.abstractmethod
    def claim(self, best: Judged) -> Claim:
        """What it asks of the budget, if its next step starts from `best`."""

    @abc.abstractmethod
    def step(self, best: Judged, builder: Builder) -> Candidate | None:
        """A candidate to set against `best`, made within `builder.budget.left`."""
