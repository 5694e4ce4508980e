"""The hyperparameters that gin can set. Constructing a class gives the values in force.

This module must not import TensorFlow: bindings are checked before any work starts.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from compiler_opt.hyperparameters import configurable, require
from compiler_opt.policy.policy import HIDDEN_UNITS


def positive(settings: Any, *fields: str) -> None:
    require(settings, "above zero", lambda value: value > 0, *fields)


def not_negative(settings: Any, *fields: str) -> None:
    require(settings, "zero or more", lambda value: value >= 0, *fields)


def fraction(settings: Any, *fields: str) -> None:
    require(settings, "from 0 to 1", lambda value: 0 <= value <= 1, *fields)


@configurable("Network")
@dataclass(frozen=True)
class NetworkSettings:
    """The shape of a new policy."""

    hidden: tuple[int, ...] = HIDDEN_UNITS  # units in each hidden layer

    def __post_init__(self) -> None:
        require(self, "sizes from 1 to 4096", lambda h: all(0 < n <= 4096 for n in h), "hidden")


@configurable("Optimiser", scoped=True)
@dataclass(frozen=True)
class OptimiserSettings:
    """How gradients become steps. A scope overrides one layer: `score/Optimiser.name = 'sgd'`."""

    name: Literal["adam", "adamax", "nadam", "rmsprop", "adagrad", "sgd"] = "adam"
    options: dict[str, bool | float] = field(default_factory=dict)  # for Keras: {'momentum': 0.9}
    learning_rate: float | None = None  # None is each learner's own; zero freezes
    schedule: Literal["constant", "linear", "cosine", "exponential"] | None = None  # likewise
    decay_steps: int = 10_000  # how long the schedule takes to reach `final_fraction`
    final_fraction: float = 0.1  # of the learning rate; only 'exponential' goes on falling

    def __post_init__(self) -> None:
        positive(self, "decay_steps")
        not_negative(self, "learning_rate")
        fraction(self, "final_fraction")


@dataclass(frozen=True)
class LayerChoice:
    """Layers are named hidden_0, hidden_1, ... and score."""

    include: tuple[str, ...] = ()  # the layers that this applies to; none named means all
    exclude: tuple[str, ...] = ()  # less these

    def covers(self, layer: str) -> bool:
        return (layer in self.include or not self.include) and layer not in self.exclude


@configurable("Regulariser")
@dataclass(frozen=True)
class RegulariserSettings(LayerChoice):
    """Penalties on kernels, added to the loss."""

    l1: float = 0.0  # times the sum of magnitudes
    l2: float = 0.0  # times the sum of squares
    group_lasso: float = 0.0  # times the sum of the L2 norms of each unit's incoming weights

    def __post_init__(self) -> None:
        not_negative(self, "l1", "l2", "group_lasso")


@configurable("Constraint")
@dataclass(frozen=True)
class ConstraintSettings(LayerChoice):
    """Limits on kernels, applied after each step."""

    max_norm: float | None = None  # of each unit's incoming weights

    def __post_init__(self) -> None:
        positive(self, "max_norm")


@configurable("Clipping")
@dataclass(frozen=True)
class ClippingSettings(LayerChoice):
    """Limits on gradients, applied in this order before each step."""

    value: float | None = None  # of each element's magnitude
    l1_norm: float | None = None  # of each kernel's or bias's gradient
    l2_norm: float | None = None  # the same
    relative: float | None = None  # of that L2 norm, over the parameter's (taken as 0.001 or more)
    global_norm: float | None = None  # of the L2 norm of all the chosen gradients together

    def __post_init__(self) -> None:
        positive(self, "value", "l1_norm", "l2_norm", "relative", "global_norm")


@configurable("Training")
@dataclass(frozen=True)
class TrainingSettings:
    """The loop that all learners share."""

    patience: int = 8  # checkpoints without a new best, after which training stops
    growth_tolerance: float = 0.1  # percent that a project may grow before it counts heavily
    ir_growth_limit: int = 8  # with extended features; LLVM's own limit is a factor of 2

    def __post_init__(self) -> None:
        positive(self, "patience", "ir_growth_limit")
        not_negative(self, "growth_tolerance")


@configurable("Counterfactual")
@dataclass(frozen=True)
class CounterfactualSettings:
    """The learner that measures single decisions (docs/algorithm.md)."""

    flip_builds: int = 1  # builds with flipped decisions in each iteration
    most_parts: int = 6  # of a popular callee's calls that one flip measures
    temperature: float = 1.5  # higher also flips decisions that the policy is sure of
    novelty: float = 1.5  # preference for callees that were not measured yet
    decay: float = 0.85  # of a measurement's weight, for each pass over the corpus since
    anchor: float = 0.6  # weight of staying near the last policy, against the measurements'
    most_bytes: float = 2000.0  # cap on one measurement's weight
    memory: int = 150_000  # measured decisions that are kept
    steps: int = 1200  # gradient steps in each iteration
    batch: int = 128  # measured decisions in each step, and as many anchors

    def __post_init__(self) -> None:
        positive(self, "flip_builds", "most_parts", "temperature", "most_bytes", "memory")
        positive(self, "steps", "batch")
        not_negative(self, "novelty", "anchor")
        fraction(self, "decay")


@configurable("Cloning")
@dataclass(frozen=True)
class CloningSettings:
    """Behavioural cloning. Its own learning rate is 0.01, falling along a cosine."""

    steps: int | None = None  # of the optimiser; None is `epochs`, within 400 to 40,000 steps
    epochs: float = 20.0  # passes over the decisions
    batch_size: int = 256  # decisions in one step
    doubt: float = 0.01  # the other decision's target probability; it leaves room to explore
    most_decisions: int = 500_000  # a longer trace is sampled down to this, which bounds memory

    def __post_init__(self) -> None:
        positive(self, "steps", "epochs", "batch_size", "most_decisions")
        require(self, "from 0 to below 0.5", lambda value: 0 <= value < 0.5, "doubt")


@configurable("Ppo")
@dataclass(frozen=True)
class PpoSettings:
    """Proximal policy optimisation. Its own learning rate is 0.001."""

    modules_per_update: int = 16  # an iteration makes an update for each such share of its modules
    rollouts: int = 2  # sampled compiles of each module; the others are each one's baseline
    exploration: float = 0.1  # the least share of decisions that are sampled the other way
    clip: float = 0.3  # how far an update may move a decision's probability, as a ratio
    entropy: float = 0.003  # the weight of the bonus for staying undecided
    epochs: float = 3.0  # passes over an update's decisions
    batch_size: int = 1024  # decisions in one step

    def __post_init__(self) -> None:
        positive(self, "modules_per_update", "clip", "epochs", "batch_size")
        not_negative(self, "entropy")
        require(self, "2 or more", lambda value: value >= 2, "rollouts")
        require(self, "from 0 to below 0.5", lambda value: 0 <= value < 0.5, "exploration")


@configurable("Es")
@dataclass(frozen=True)
class EvolutionSettings:
    """Evolution strategies."""

    pairs: int = 2  # of opposite perturbations, for each project in each iteration
    exploration: float = 0.05  # the share of decisions that a perturbation changes; it sets sigma
    step: float = 0.5  # their own learning rate, as a multiple of sigma

    def __post_init__(self) -> None:
        positive(self, "pairs", "step")
        require(self, "above 0 and below 0.5", lambda value: 0 < value < 0.5, "exploration")


@configurable("Shrinking")
@dataclass(frozen=True)
class ShrinkingSettings:
    """`shrink`. Its own learning rate is 0.002 under the penalty, and 0.001 in fine-tuning."""

    ratio: float = 2.0  # of multiply-accumulates, between one measured network and the next
    strength: float = 0.003  # of the group lasso at first, against a logistic loss
    ramp: float = 1.15  # its growth in every 100 steps, until the network is small enough
    dead: float = 0.003  # a group is removed when its weights' root mean square is below this
    fine_tuning_steps: int = 4000  # after each removal, with no penalty
    batch_size: int = 256  # decisions in one step

    def __post_init__(self) -> None:
        positive(self, "strength", "dead", "fine_tuning_steps", "batch_size")
        require(self, "from 1.01 to 100", lambda value: 1.01 <= value <= 100, "ratio", "ramp")
