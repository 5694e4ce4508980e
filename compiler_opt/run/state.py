"""All that a run needs to go on, as one value, and its form in state/checkpoint.npz."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.policy.policy import Policy
from compiler_opt.report.result import Point, Stop
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.run.schedule import Standing
from compiler_opt.toolchain.decisions import Decisions


@dataclass
class Memory:
    """What one stage remembers from step to step."""

    facts: dict[str, Any] = field(default_factory=dict)  # JSON
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    policy: Policy | None = None  # work in progress, dropped when another stage makes a new best


def inputs_of(policy: Policy) -> dict[str, list[str]]:
    """Facts that tell whether a learner's stored arrays fit `policy`."""
    return {"features": [feature.name for feature in policy.features], "used": policy.used_names}


def bodies_of(logs: Sequence[Decisions]) -> NDArray[np.uint64]:
    """A hash of each function's name and instructions."""
    hashes = [log.functions["key"] ^ log.functions["fingerprint"] for log in logs]
    return np.unique(np.concatenate([np.zeros(0, np.uint64), *hashes]))


@dataclass
class Tally:
    """The part of the state that is JSON."""

    inputs: dict[str, Any] = field(default_factory=dict)  # what the rest was made from
    stopped: Stop = "running"
    proof: tuple[str, Evaluation] | None = None  # a hash of what was delivered, and its sizes
    release: Evaluation | None = None  # of the policy for release mode, once that is measured
    compiles: int = 0
    seconds: float = 0.0
    timed: tuple[float, int] = (0.0, 0)  # as in `Budget`
    standings: dict[str, Standing] = field(default_factory=dict)  # by stage
    curve: list[Point] = field(default_factory=list)
    metrics: list[dict[str, Any]] = field(default_factory=list)  # a row for each training step
    cached: dict[str, list[str]] = field(default_factory=dict)  # the cache's files, by their user


@dataclass
class State:
    tally: Tally = field(default_factory=Tally)
    # The last best of each stage that made one, oldest first. So the very last is the best of all.
    policies: dict[str, Policy] = field(default_factory=dict)
    memories: dict[str, Memory] = field(default_factory=dict)  # by stage
    # From `bodies_of`, to tell later how much of the code has changed.
    bodies: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))

    @property
    def best(self) -> Policy | None:
        return next(reversed(self.policies.values()), None)

    def memory(self, stage: str) -> Memory:
        return self.memories.setdefault(stage, Memory())

    def to_checkpoint(self) -> Checkpoint:
        memories = {name: memory.facts for name, memory in self.memories.items()}
        facts = {"tally": dataclasses.asdict(self.tally), "memories": memories}
        checkpoint = Checkpoint(facts | {"policies": list(self.policies)}, {"bodies": self.bodies})
        for name, policy in self.policies.items():
            checkpoint.put_policy(f"best/{name}", policy)
        for name, memory in self.memories.items():
            checkpoint.put_arrays(f"memory/{name}", memory.arrays)
            if memory.policy:
                checkpoint.put_policy(f"work/{name}", memory.policy)
        return checkpoint

    @staticmethod
    def of(checkpoint: Checkpoint) -> State:
        facts = checkpoint.facts

        def memory(name: str) -> Memory:
            work = checkpoint.get_policy(f"work/{name}") if f"work/{name}" in facts else None
            return Memory(facts["memories"][name], checkpoint.get_arrays(f"memory/{name}"), work)

        return State(
            msgspec.convert(facts["tally"], Tally),
            {name: checkpoint.get_policy(f"best/{name}") for name in facts["policies"]},
            {name: memory(name) for name in facts["memories"]},
            checkpoint.arrays["bodies"],
        )
