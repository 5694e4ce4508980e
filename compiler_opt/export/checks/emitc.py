"""Compiles an EmitC model, and runs it for the checks on pruning and agreement."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from compiler_opt.errors import CompilerOptError
from compiler_opt.export.checks.compiles import Compiles
from compiler_opt.export.checks.decisions import Recording
from compiler_opt.export.checks.findings import Finding, by_faults
from compiler_opt.export.deployment import native
from compiler_opt.features.spec import Feature
from compiler_opt.policy.foreign import REWRITE


class EmitCModel:
    """Starts to compile `source` at once, beside TensorFlow's work."""

    def __init__(self, compiles: Compiles, source: Path) -> None:
        self._source = source
        self._replayer = compiles.start(
            lambda: native.emitc_replayer(compiles.llvm, source, compiles.scratch)
        )

    def pruning(self, aot: Finding, features: Sequence[Feature]) -> Finding:
        """Extends the finding on the AOT object to this model."""
        if aot.status != "passed":
            return aot
        try:
            missing = native.missing_inputs(self._replayer.result(), [f.name for f in features])
        except CompilerOptError as error:
            return Finding("pruning", "failed", error.message, fix=REWRITE)
        return by_faults(
            "pruning",
            dict.fromkeys(missing, "its reflectionMap has no such name"),
            f"{aot.detail}, and the EmitC model has a buffer for each",
            f"{self._source} lacks these inputs, so it would never be given them",
            REWRITE,
        )

    def decisions(self, recording: Recording, features: Sequence[Feature]) -> NDArray[np.bool_]:
        feed = recording.feed(features)
        return native.replay(self._replayer.result(), feed, len(recording.sites))
