"""Writes a policy's network as the plain C++ that LLVM's EmitC model runner takes.

LLVM includes the file inside a namespace. It makes a `Model`, finds each feature's buffer in
its `reflectionMap`, and calls it for the decision.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from compiler_opt.export.deployment.layout import signature_features
from compiler_opt.export.deployment.native import SOURCES
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Scaling

_FLOAT_TYPES = {"float32": "float", "float64": "double"}
_PER_LINE = 6


@dataclass(frozen=True)
class _Input:
    index: int
    name: str
    c_type: str
    width: int
    offset: int  # of its values among the first layer's inputs
    scaling: Scaling | None  # None if it is declared unused


def write_emitc(policy: Policy, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(SOURCES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["floats"] = _floats
    text = environment.get_template("emitc_model.inc.jinja").render(
        operations=(SOURCES / "emitc_operations.h").read_text(),
        inputs=list(_inputs(policy)),
        layers=policy.layers,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _inputs(policy: Policy) -> Iterator[_Input]:
    offset = 0
    for index, feature in enumerate(signature_features(policy)):
        scaling = policy.scalings.get(feature.name)
        c_type = _FLOAT_TYPES.get(feature.dtype, f"{feature.dtype}_t")
        yield _Input(index, feature.name, c_type, feature.width, offset, scaling)
        offset += 2 * feature.width if scaling else 0


def _floats(values: ArrayLike) -> str:
    """C++ literals. Nine digits give back the same float32."""
    literals = [f"{value:#.9g}f," for value in np.asarray(values, np.float32).ravel().tolist()]
    starts = range(0, len(literals), _PER_LINE)
    return "\n".join("    " + " ".join(literals[i : i + _PER_LINE]) for i in starts)
