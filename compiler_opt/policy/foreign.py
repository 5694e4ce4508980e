"""A policy that is only a SavedModel or a TFLite file, such as ml-compiler-opt writes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import DECISION, Feature
from compiler_opt.toolchain.channel import require_fields

SAVED_MODEL = "saved_model.pb"
TFLITE = "model.tflite"
OUTPUT_SPEC = "output_spec.json"
SIGNATURE = "action"
# Inputs of every tf-agents policy. They are no features, and LLVM does not set them.
TIME_STEP = {"discount": "float32", "reward": "float32", "step_type": "int32"}
REWRITE = "export the model again, or restore it from a copy"

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class ForeignPolicy:
    """Decides by running the model in TensorFlow, so clang is steered through the channel."""

    path: Path
    inputs: tuple[Feature, ...]  # all of the signature; an open dimension counts as 1
    outputs: tuple[Feature, ...]
    run: Callable[[Arrays], Arrays] = field(repr=False)
    decision_tensor: str | None = None  # its name in a TFLite file

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.inputs if feature.name not in TIME_STEP)

    @property
    def logits(self) -> str | None:
        """The output with the odds of each action, which a policy that samples has."""
        found = [f.name for f in self.outputs if f.dtype == "float32" and f.shape == (1, 2)]
        return found[0] if len(found) == 1 else None

    def score(self, observation: np.void) -> float:
        """The log odds of inlining. They are infinite if the model tells only its decision."""
        require_fields(observation, {f.name: f.width for f in self.features})
        feed = {f.name: np.zeros(f.shape, f.dtype) for f in self.inputs}
        for feature in self.features:
            feed[feature.name].flat[:] = observation[feature.name]
        results = self.run(feed)
        if logits := self.logits:
            return float(results[logits][0, 1] - results[logits][0, 0])
        return math.inf if results[DECISION.name].item() else -math.inf

    def __reduce__(self) -> Any:
        raise CompilerOptError(
            f"{self.path} runs in TensorFlow, so it cannot be sent to other processes",
            "leave out --scheduler",
        )


def model_file(path: Path) -> Path | None:
    """The SavedModel's or TFLite file that `path` stands for."""
    if path.is_dir():
        return next((path / n for n in (SAVED_MODEL, TFLITE) if (path / n).is_file()), None)
    known = path.name == SAVED_MODEL or path.suffix == ".tflite"
    return path if known and path.is_file() else None
