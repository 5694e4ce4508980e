"""What the training loop asks of a learning algorithm."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.toolchain.compile import Advisor


@dataclass(frozen=True)
class Round:
    """One iteration's starting point."""

    policy: Policy
    builds: Sequence[Build]  # of this iteration's modules, with every feature of the policy logged
    advisor: Advisor  # what made `builds`: the policy, or at first the heuristic
    builder: Builder  # compile here, and no more than `builder.budget.left`
    random: np.random.Generator  # the only source of chance, so that a resumed run repeats
    definitions: Mapping[str, Mapping[int, int]]  # see census.count_definitions; by sliced project


class Learner(Protocol):
    def __init__(self, policy: Policy, iterations_per_pass: float = 1) -> None:
        """`iterations_per_pass` is how many iterations it takes to see the whole corpus once."""

    def imitate(self, policy: Policy, builds: Sequence[Build], seed: int) -> Policy:
        """`policy`, fitted to decide as `builds` did, but not too sure of it."""

    def improve(self, round_: Round) -> tuple[Policy, dict[str, float]]:
        """A better policy, and figures to log. A loss that is not finite is logged as "loss"."""

    def observe(self, round_: Round, after: Sequence[Build]) -> None:
        """Is shown the same modules under the improved policy, if the loop builds them."""

    def state(self) -> dict[str, NDArray[Any]]:
        """All that it remembers, apart from the policy."""

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Takes back `state()`."""
