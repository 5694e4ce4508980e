"""A policy as plain data, and its decisions in NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import Vocabulary
from compiler_opt.features.spec import Feature, Source
from compiler_opt.policy.census import Census
from compiler_opt.policy.dense import Network, new_network
from compiler_opt.policy.passes import Passes
from compiler_opt.policy.scaling import Floats
from compiler_opt.toolchain.decisions import PHASES, Phase

HIDDEN_UNITS = (96, 48)
LLVM_GROWTH_LIMIT = 2
MAX_FRAME_GROWTH = 256  # bytes
NO_FRAME_BOUND = (1 << 31) - 1  # as `max_frame_growth`, it switches the stack rule off

# Who decides in a phase. "defer" inlines only what it must, and leaves the rest to the link.
Mode = Literal["network", "heuristic", "defer"]


@dataclass(frozen=True)
class Override:
    """A decision fixed by name."""

    caller: str | None  # None for every caller
    callee: str
    inline: bool
    fingerprint: int = 0  # of the callee when this was measured; zero matches any


@dataclass(frozen=True, eq=False)
class Policy(Network):
    """Inlines a call when its network scores it above zero, and may choose functions' passes."""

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
    passes: Passes | None = None  # None leaves LLVM's pipeline as it is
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
        self.require_outputs(1)

    def mode(self, phase: Phase) -> Mode | None:
        """Who decides in `phase`. None is LLVM's heuristic, without even the overrides."""
        mode = "network" if self.phases is None else self.phases.get(phase)
        return "heuristic" if mode == "network" and self.follows_heuristic else mode

    def without_choices(self) -> Policy:
        """The policy, leaving every choice to LLVM. It keeps its network, which is not asked."""
        return replace(self, follows_heuristic=True, overrides={}, link_round=False, passes=None)

    def in_release_mode(self) -> Policy:
        """The policy as a release-mode clang runs its export: the network alone, with no rules."""
        return replace(
            self,
            follows_heuristic=False,
            phases=dict.fromkeys(PHASES, "network"),
            link_round=False,
            max_frame_growth=NO_FRAME_BOUND,
            passes=None,
            rules=False,
        )

    @property
    def needs_plugin(self) -> bool:
        """Whether it uses anything that clang's release mode cannot give it."""
        return (
            bool(self.overrides)
            or self.cold_only
            or self.passes is not None
            or self.growth_limit != LLVM_GROWTH_LIMIT
            or any(feature.source is not Source.LLVM for feature in self.used)
        )

    def forward(self, inputs: Floats) -> Floats:
        """The score of each row of preprocessed inputs."""
        return self.outputs(inputs)[:, 0]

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
    return Policy(**vars(new_network(features, vocabulary, seed, [*hidden, 1])))


def require_frame_growth(bound: int) -> None:
    if not 0 <= bound <= NO_FRAME_BOUND:
        raise CompilerOptError(
            f"a frame cannot grow by {bound} bytes",
            f"give --max-frame-growth a number from 0 to {NO_FRAME_BOUND}",
        )
