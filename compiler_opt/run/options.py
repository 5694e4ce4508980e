"""What the user asks of `adapt`, `run`, `train` or `tune`, checked once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from compiler_opt import install
from compiler_opt.errors import CompilerOptError, require_choice
from compiler_opt.features.spec import FeatureSet
from compiler_opt.files import StrPath
from compiler_opt.learn.learners.registry import ALGORITHMS, DEFAULT_ALGORITHM
from compiler_opt.policy.policy import Policy, require_frame_growth
from compiler_opt.rollout.objective import OBJECTIVES, ObjectiveName
from compiler_opt.toolchain.link.partial import Icf
from compiler_opt.toolchain.workers import Workers


@dataclass(frozen=True)
class Options:
    """The arguments of the functions in commands.py, which describe them."""

    command: Literal["adapt", "run", "train", "tune"]
    source: Any  # a build or a corpus; for `train` and `tune`, one corpus or several
    out: StrPath
    algorithm: str = DEFAULT_ALGORITHM
    features: FeatureSet | None = None  # None is the set of `start`
    compiles: int | None = None  # None goes by the size of the corpus
    minutes: float | None = None
    start: StrPath | Policy | None = None
    pretrained: bool = False  # whether to try the shipped policy, if there is no `start`
    validate: StrPath | Sequence[StrPath] = ()
    vocab: StrPath | None = None
    icf: Icf = "all"
    objective: ObjectiveName = "linked"
    seed: int = 0
    max_frame_growth: int | None = None
    link_round: bool = True
    passes: bool = True
    release: bool = False
    cold_only: bool = False
    extraction: Mapping[str, Any] | None = None
    force: bool = False
    workers: Workers = Workers()
    gin_files: Sequence[StrPath] = ()
    gin_bindings: Sequence[str] = ()
    # The build's own clang, if it loads no plugin. `run` sets this, and ends with a launcher.
    launcher_for: StrPath | None = None

    def __post_init__(self) -> None:
        require_choice("algorithm", self.algorithm, ALGORITHMS)
        require_choice("features", self.features or "llvm", FeatureSet)
        require_choice("icf", self.icf, Icf)
        require_choice("objective", self.objective, OBJECTIVES)
        require_frame_growth(self.max_frame_growth or 0)
        if self.compiles is not None and self.compiles < 1:
            raise CompilerOptError(f"compiles is {self.compiles}", "give a number above zero")
        if self.trains:
            install.require_full()

    @property
    def trains(self) -> bool:
        return self.command in ("run", "train")

    @property
    def is_whole(self) -> bool:
        """Whether the command goes all the way from a build to a plugin or a launcher."""
        return self.command in ("adapt", "run")
