"""The values of `--algorithm`. A new learner is a file in this folder and a line here."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from compiler_opt.learn.learners.protocol import Learner


@dataclass(frozen=True)
class Algorithm:
    learner: str  # MODULE:CLASS, imported only when it is used, as it loads TensorFlow
    needs_plugin: bool = False  # to force decisions by name
    starts_from_shipped: bool = False  # whether `run` gives it a shipped policy to improve

    def load(self) -> type[Learner]:
        return pkgutil.resolve_name(f"{__package__}.{self.learner}")


DEFAULT_ALGORITHM = "counterfactual"
ALGORITHMS = {
    "counterfactual": Algorithm(
        "counterfactual:CounterfactualLearner", needs_plugin=True, starts_from_shipped=True
    ),
    "ppo": Algorithm("ppo:PpoLearner"),
    "es": Algorithm("evolution:EvolutionLearner"),
}
