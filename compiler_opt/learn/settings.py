"""The hyperparameters that gin can set. Constructing a class gives the values in force.

This module must not import TensorFlow: bindings are checked before any work starts.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from compiler_opt.hyperparameters import configurable
from compiler_opt.policy.policy import HIDDEN_UNITS

_LARGEST = 1e38  # about what a float32 holds
Number = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=_LARGEST)]
NotNegative = Annotated[float, Meta(ge=0, le=_LARGEST)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Minority = Annotated[float, Meta(ge=0, lt=0.5)]
Share = Annotated[float, Meta(gt=0, lt=0.5)]
Factor = Annotated[float, Meta(ge=1.01, le=100)]


@configurable("Network")
@dataclass(frozen=True)
class NetworkSettings:
    """The shape of a new policy."""

    hidden: tuple[Annotated[int, Meta(ge=1, le=4096)], ...] = HIDDEN_UNITS  # units in each layer


@configurable("Optimiser", scoped=True)
@dataclass(frozen=True)
class OptimiserSettings:
    """How gradients become steps. A scope overrides one layer: `score/Optimiser.name = 'sgd'`."""

    # One of Keras's optimisers.
    name: Literal["adam", "adamax", "nadam", "rmsprop", "adagrad", "sgd"] = "adam"
    # Its Keras arguments, such as {'momentum': 0.9}.
    options: dict[str, bool | Number] = field(default_factory=dict)
    learning_rate: NotNegative | None = None  # None is each learner's own; zero freezes
    # How the rate falls; None is each learner's own.
    schedule: Literal["constant", "linear", "cosine", "exponential"] | None = None
    decay_steps: Count = 10_000  # how long the schedule takes to reach `final_fraction`
    final_fraction: Fraction = 0.1  # the rate's final share; only 'exponential' goes on falling


@dataclass(frozen=True)
class LayerChoice:
    """Layers are named hidden_0, hidden_1, ... and score."""

    include: tuple[str, ...] = ()  # the layers that this applies to; none named means all
    exclude: tuple[str, ...] = ()  # the layers to leave out

    def covers(self, layer: str) -> bool:
        return (layer in self.include or not self.include) and layer not in self.exclude


@configurable("Regulariser")
@dataclass(frozen=True)
class RegulariserSettings(LayerChoice):
    """Penalties on kernels, added to the loss."""

    l1: NotNegative = 0.0  # the weight of the sum of magnitudes
    l2: NotNegative = 0.0  # the weight of the sum of squares
    group_lasso: NotNegative = 0.0  # the weight of the sum of each unit's incoming L2 norm


@configurable("Constraint")
@dataclass(frozen=True)
class ConstraintSettings(LayerChoice):
    """Limits on kernels, applied after each step."""

    max_norm: Positive | None = None  # limits the L2 norm of each unit's incoming weights


@configurable("Clipping")
@dataclass(frozen=True)
class ClippingSettings(LayerChoice):
    """Limits on gradients, applied in this order before each step."""

    value: Positive | None = None  # limits each element's magnitude
    l1_norm: Positive | None = None  # limits the L1 norm for each kernel or bias
    l2_norm: Positive | None = None  # limits that gradient's L2 norm
    relative: Positive | None = None  # limits that norm over the parameter's (0.001 at least)
    global_norm: Positive | None = None  # limits the L2 norm of all the gradients together


@configurable("Training")
@dataclass(frozen=True)
class TrainingSettings:
    """The loop that all learners share."""

    patience: Count = 8  # steps without a new best, after which a stage stops
    growth_tolerance: NotNegative = 0.1  # percent that a project may grow before it counts heavily
    ir_growth_limit: Count = 8  # the factor by which an extended policy may grow a module's IR


@configurable("Counterfactual")
@dataclass(frozen=True)
class CounterfactualSettings:
    """The learner that measures single decisions."""

    flip_builds: Count = 1  # builds with flipped decisions in each iteration
    most_parts: Count = 6  # parts of a popular callee's calls that one flip measures
    temperature: Positive = 1.5  # higher also flips decisions that the policy is sure of
    novelty: NotNegative = 1.5  # preference for callees that were not measured yet
    decay: Fraction = 0.85  # what a measurement's weight keeps with each pass over the corpus
    anchor: NotNegative = 0.6  # weight of staying near the last policy, against the measurements'
    most_bytes: Positive = 2000.0  # cap on one measurement's weight
    memory: Count = 150_000  # measured decisions that are kept
    steps: Count = 1200  # gradient steps in each iteration
    batch: Count = 128  # measured decisions in each step, and as many anchors


@configurable("Cloning")
@dataclass(frozen=True)
class CloningSettings:
    """Behavioural cloning. Its own learning rate is 0.01, falling along a cosine."""

    steps: Count | None = None  # gradient steps; None is `epochs`, within 400 to 40,000 steps
    epochs: Positive = 20.0  # passes over the decisions
    batch_size: Count = 256  # decisions in one step
    doubt: Minority = 0.01  # the other decision's target probability; it leaves room to explore
    most_decisions: Count = 500_000  # a longer trace is sampled down to this, which bounds memory


@configurable("Ppo")
@dataclass(frozen=True)
class PpoSettings:
    """Proximal policy optimisation. Its own learning rate is 0.001."""

    modules_per_update: Count = 16  # an iteration updates once for each such share of its modules
    # Sampled compiles of each module; the others are each one's baseline.
    rollouts: Annotated[int, Meta(ge=2)] = 2
    exploration: Minority = 0.1  # the least share of decisions that are sampled the other way
    clip: Positive = 0.3  # how far an update may move a decision's probability, as a ratio
    entropy: NotNegative = 0.003  # the weight of the bonus for staying undecided
    epochs: Positive = 3.0  # passes over an update's decisions
    batch_size: Count = 1024  # decisions in one step


@configurable("Es")
@dataclass(frozen=True)
class EvolutionSettings:
    """Evolution strategies."""

    pairs: Count = 2  # pairs of opposite perturbations, for each project in each iteration
    exploration: Share = 0.05  # the share of decisions that a perturbation changes; it sets sigma
    step: Positive = 0.5  # the learning rate, as a multiple of sigma


@configurable("Shrinking")
@dataclass(frozen=True)
class ShrinkingSettings:
    """`shrink`. Its own learning rate is 0.002 under the penalty, and 0.001 in fine-tuning."""

    ratio: Factor = 2.0  # how many times cheaper each measured network is than the last
    strength: Positive = 0.003  # the first weight of the penalty, against a logistic loss
    ramp: Factor = 1.15  # its growth in every 100 steps, until the network is small enough
    dead: Positive = 0.003  # a group is removed when its weights' root mean square is below this
    fine_tuning_steps: Count = 4000  # steps after each removal, with no penalty
    batch_size: Count = 256  # decisions in one step
