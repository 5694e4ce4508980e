"""A policy as plain data, and its decisions in NumPy."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import Vocabulary, is_constant, split_columns
from compiler_opt.features.spec import Feature, Source, require_inputs
from compiler_opt.policy.census import Census
from compiler_opt.policy.scaling import Floats, Scaling
from compiler_opt.toolchain.decisions import PHASES, Phase

HIDDEN_UNITS = (96, 48)
LLVM_GROWTH_LIMIT = 2
MAX_FRAME_GROWTH = 256  # bytes
NO_FRAME_BOUND = (1 << 31) - 1  # as `max_frame_growth`, it switches the stack rule off

# Who decides in a phase. "defer" inlines only what it must, and leaves the rest to the link.
Mode = Literal["network", "heuristic", "defer"]


@dataclass(frozen=True, eq=False)
class Layer:
    kernel: Floats  # [inputs, outputs]
    bias: Floats


@dataclass(frozen=True)
class Override:
    """A decision fixed by name."""

    caller: str | None  # None for every caller
    callee: str
    inline: bool
    fingerprint: int = 0  # of the callee when this was measured; zero matches any


@dataclass(frozen=True, eq=False)
class Policy:
    """Inlines a call when a network of rectified dense layers scores it above zero.

    The first layer has two rows, quantile then logarithm, for each column of each used feature.
    """

    features: tuple[Feature, ...]
    vocabulary: Vocabulary
    layers: tuple[Layer, ...]
    unused: frozenset[str] = frozenset()  # declared to have no effect
    follows_heuristic: bool = False  # the plugin then asks LLVM in place of the network
    census: Census = field(default_factory=Census)
    overrides: Mapping[str, tuple[Override, ...]] = field(default_factory=dict)  # by source path
    provenance: Mapping[str, Any] = field(default_factory=dict)  # how it was made
    growth_limit: int = LLVM_GROWTH_LIMIT  # inlining stops once a module's IR has grown so much
    max_frame_growth: int = MAX_FRAME_GROWTH  # what inlining may add to a frame beyond plain -Oz
    # An unlisted phase is left to LLVM. None, as in format 1, decides wherever it is loaded.
    phases: Mapping[Phase, Mode] | None = None
    link_round: bool = False  # whether to add a round of merging and inlining to a full LTO link
    cold_only: bool = False  # decide only in callers that a profile shows to be cold, at any level
    # Functions left to LLVM: the link places them apart, or a build blamed them for a violation.
    placed: frozenset[str] = frozenset()
    rules: bool = True  # whether the safety rules bind it; never stored (see `in_release_mode`)

    def __post_init__(self) -> None:
        if self.cold_only:  # the round's passes would change hot code too
            object.__setattr__(self, "link_round", False)
        require_frame_growth(self.max_frame_growth)
        for phase, mode in (self.phases or {}).items():
            if phase not in PHASES or mode not in get_args(Mode):
                raise ValueError(f"there is no phase {phase!r} with a mode {mode!r}")
            if mode == "defer" and not phase.endswith("pre-link"):
                raise ValueError(f"the phase {phase} has no link to defer to")
        require_inputs(self.features)
        _require_vocabulary(self.used, self.vocabulary)
        width = 2 * sum(feature.width for feature in self.used)
        for layer in self.layers:
            if layer.bias.ndim != 1 or layer.kernel.shape != (width, len(layer.bias)):
                raise ValueError(f"a layer of shape {layer.kernel.shape} is given {width} inputs")
            width = len(layer.bias)
        if width != 1:
            raise ValueError("the last layer must have one output")

    def mode(self, phase: Phase) -> Mode | None:
        """Who decides in `phase`. None is LLVM's heuristic, without even the overrides."""
        mode = "network" if self.phases is None else self.phases.get(phase)
        return "heuristic" if mode == "network" and self.follows_heuristic else mode

    def in_release_mode(self) -> Policy:
        """The policy as a release-mode clang runs its export: the network alone, with no rules."""
        return replace(
            self,
            follows_heuristic=False,
            phases=dict.fromkeys(PHASES, "network"),
            link_round=False,
            max_frame_growth=NO_FRAME_BOUND,
            rules=False,
        )

    @functools.cached_property
    def used(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.name not in self.unused)

    @property
    def used_names(self) -> list[str]:
        return [feature.name for feature in self.used]

    @property
    def needs_plugin(self) -> bool:
        """Whether it uses anything that clang's release mode cannot give it."""
        return (
            bool(self.overrides)
            or self.cold_only
            or self.growth_limit != LLVM_GROWTH_LIMIT
            or any(feature.source is not Source.LLVM for feature in self.used)
        )

    @functools.cached_property
    def scalings(self) -> Mapping[str, Scaling]:
        return {name: Scaling.of(self.vocabulary[name]) for name in self.used_names}

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(x.kernel).all() and np.isfinite(x.bias).all() for x in self.layers)

    def preprocess(self, values: Floats) -> Floats:
        """[decisions, columns of the used features] -> the first layer's inputs."""
        inputs = np.empty((values.shape[1], 2, len(values)), np.float32)
        start = 0
        for name, columns in split_columns(self.used, np.asfortranarray(values)).items():
            rows = inputs[start : start + columns.shape[1]]
            rows[:, 0] = self.scalings[name].quantile(columns.T)
            rows[:, 1] = self.scalings[name].log(columns.T)
            start += len(rows)
        return np.ascontiguousarray(inputs.reshape(2 * values.shape[1], len(values)).T)

    def forward(self, inputs: Floats) -> Floats:
        """The score of each row of preprocessed inputs."""
        for layer in self.layers[:-1]:
            inputs = np.maximum(inputs @ layer.kernel + layer.bias, 0)
        return (inputs @ self.layers[-1].kernel + self.layers[-1].bias)[:, 0]

    def scores(self, values: Floats) -> Floats:
        """The score of each row of `Decisions.select(policy.used_names)`."""
        return self.forward(self.preprocess(values))


def new_policy(
    features: Sequence[Feature],
    vocabulary: Vocabulary,
    seed: int,
    hidden: Sequence[int] = HIDDEN_UNITS,
) -> Policy:
    """An untrained policy. Features that never varied are declared unused."""
    require_inputs(features)
    _require_vocabulary(features, vocabulary)
    unused = frozenset(f.name for f in features if is_constant(vocabulary[f.name]))
    inputs = 2 * sum(feature.width for feature in features if feature.name not in unused)
    random = np.random.default_rng(seed)
    layers = tuple(
        Layer(
            random.normal(0, max(rows, 1) ** -0.5, (rows, columns)).astype(np.float32),
            np.zeros(columns, np.float32),
        )
        for rows, columns in itertools.pairwise([inputs, *hidden, 1])
    )
    return Policy(tuple(features), {f.name: vocabulary[f.name] for f in features}, layers, unused)


def require_frame_growth(bound: int) -> None:
    if not 0 <= bound <= NO_FRAME_BOUND:
        raise CompilerOptError(
            f"a frame cannot grow by {bound} bytes",
            f"give --max-frame-growth a number from 0 to {NO_FRAME_BOUND}",
        )


def _require_vocabulary(features: Sequence[Feature], vocabulary: Vocabulary) -> None:
    if missing := [feature.name for feature in features if feature.name not in vocabulary]:
        raise CompilerOptError(
            f"no vocabulary for the feature(s) {', '.join(missing)}\n"
            "Without one, AOT compilation drops a feature and clang never reads it.",
            "compiler-opt vocab TRACE --out DIR",
        )
