"""Sizes under a policy beside sizes under the heuristic."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from compiler_opt.rollout.objective import OBJECTIVES, ObjectiveName
from compiler_opt.toolchain.image.chains import Gap


@dataclass(frozen=True)
class Saving:
    """One project, or the total of several."""

    name: str
    modules: int
    heuristic_object: int
    policy_object: int
    heuristic_linked: int
    policy_linked: int

    @property
    def saved(self) -> int:
        """Linked bytes."""
        return self.heuristic_linked - self.policy_linked

    @property
    def object_percent(self) -> float:
        return _percent(self.heuristic_object, self.policy_object)

    @property
    def linked_percent(self) -> float:
        return _percent(self.heuristic_linked, self.policy_linked)

    def percent(self, objective: ObjectiveName) -> float:
        return OBJECTIVES[objective].pick(self.linked_percent, self.object_percent)


@dataclass(frozen=True)
class SetAside:
    """A module that clang failed on. It counts on neither side of a comparison."""

    module: str
    cause: str
    output: str
    command: str  # reproduces it


@dataclass(frozen=True)
class Artefact:
    """A program or shared library that the user's own link makes, in shipped bytes."""

    path: str
    heuristic: int
    policy: int
    heuristic_overflow: int = 0  # bytes that do not fit the linker script's memory regions
    policy_overflow: int = 0

    @property
    def percent(self) -> float:
        return _percent(self.heuristic, self.policy)


@dataclass(frozen=True)
class Frame:
    """A function's stack frame, in bytes."""

    function: str  # mangled
    heuristic: int
    policy: int


@dataclass(frozen=True)
class Moved:
    """A function's linked bytes. They are 0 in a build that has no copy of it."""

    function: str  # mangled
    module: str
    heuristic: int
    policy: int


@dataclass(frozen=True)
class ChainStep:
    function: str  # mangled
    bytes: int  # of stack that it holds while the rest of the chain runs; none after a tail call


@dataclass(frozen=True)
class Unknown:
    """Why the stack may go deeper than a chain shows, and one function where that is so."""

    kind: Gap
    function: str


@dataclass(frozen=True)
class Chain:
    """The deepest chain of calls from one entry point of a bare-metal image, in bytes of stack."""

    artefact: str
    entry: str  # mangled
    heuristic: int
    policy: int
    heuristic_steps: tuple[ChainStep, ...]
    policy_steps: tuple[ChainStep, ...]
    unknown: tuple[Unknown, ...] = ()  # under the policy


@dataclass(frozen=True)
class Gains:
    """The bytes that each stage saved, on top of the stages before it."""

    link_round: int = 0  # the round that the plugin adds to a full LTO link, under the heuristic
    start: int = 0  # the policy that the run started from
    training: int = 0
    tuning: int = 0
    passes: int = 0  # choosing each function's passes

    @property
    def total(self) -> int:
        return self.link_round + self.start + self.training + self.tuning + self.passes


@dataclass(frozen=True)
class Evaluation:
    projects: tuple[Saving, ...]  # `linked` is shipped bytes where the link is known
    set_aside: tuple[SetAside, ...] = ()
    artefacts: tuple[Artefact, ...] = ()  # none where no link is known
    estimate: str | None = None  # what was assumed, if some link is not known
    frames: tuple[Frame, ...] = ()  # those that grew most, worst first
    link_errors: tuple[str, ...] = ()  # a project that has one counts as saving nothing
    gains: Gains | None = None  # if known; they add up to the linked bytes saved
    chains: tuple[Chain, ...] = ()  # the deepest, on bare metal
    # If so, `heuristic` in frames and chains is of the build as it is: by GCC, or without LTO.
    stack_is_from_original: bool = False
    violations: tuple[str, ...] = ()  # of the rules on placement and stack; the sizes stand

    @property
    def faults(self) -> tuple[str, ...]:
        """Every reason not to ship this build."""
        return self.link_errors + self.violations

    @property
    def total(self) -> Saving:
        return Saving(
            "total",
            sum(row.modules for row in self.projects),
            sum(row.heuristic_object for row in self.projects),
            sum(row.policy_object for row in self.projects),
            sum(row.heuristic_linked for row in self.projects),
            sum(row.policy_linked for row in self.projects),
        )


def mean_saving(percents: Iterable[float]) -> float:
    """The saving at the geometric mean of the sizes, which no single large program can dominate."""
    return 100 - statistics.geometric_mean(100 - percent for percent in percents)


def _percent(before: int, after: int) -> float:
    return 100 * (before - after) / before if before else 0.0
