"""A network of dense layers over quantile features, as plain data that NumPy can run."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import Vocabulary, is_constant, split_columns
from compiler_opt.features.spec import Feature, require_inputs
from compiler_opt.policy.scaling import Floats, Scaling


@dataclass(frozen=True, eq=False)
class Layer:
    kernel: Floats  # [inputs, outputs]
    bias: Floats


@dataclass(frozen=True, eq=False)
class Network:
    """All layers but the last are rectified.

    The first layer has two rows, quantile then logarithm, for each column of each used feature.
    """

    features: tuple[Feature, ...]
    vocabulary: Vocabulary
    layers: tuple[Layer, ...]
    unused: frozenset[str] = frozenset()  # declared to have no effect

    def require_outputs(self, outputs: int) -> None:
        """Raises unless the features, the layers and this many outputs fit together."""
        require_inputs(self.features)
        _require_vocabulary(self.used, self.vocabulary)
        width = 2 * sum(feature.width for feature in self.used)
        for layer in self.layers:
            if layer.bias.ndim != 1 or layer.kernel.shape != (width, len(layer.bias)):
                raise ValueError(f"a layer of shape {layer.kernel.shape} is given {width} inputs")
            width = len(layer.bias)
        if width != outputs:
            raise ValueError(f"the last layer must have {outputs} output(s)")

    @functools.cached_property
    def used(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.name not in self.unused)

    @property
    def used_names(self) -> list[str]:
        return [feature.name for feature in self.used]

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

    def outputs(self, inputs: Floats) -> Floats:
        """[rows of preprocessed inputs] -> [rows, outputs]."""
        for layer in self.layers[:-1]:
            inputs = np.maximum(inputs @ layer.kernel + layer.bias, 0)
        return inputs @ self.layers[-1].kernel + self.layers[-1].bias


def new_network(
    features: Sequence[Feature], vocabulary: Vocabulary, seed: int, widths: Sequence[int]
) -> Network:
    """An untrained network with layers of these widths. Features that never varied are unused."""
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
        for rows, columns in itertools.pairwise([inputs, *widths])
    )
    return Network(tuple(features), {f.name: vocabulary[f.name] for f in features}, layers, unused)


def _require_vocabulary(features: Sequence[Feature], vocabulary: Vocabulary) -> None:
    if missing := [feature.name for feature in features if feature.name not in vocabulary]:
        raise CompilerOptError(
            f"no vocabulary for the feature(s) {', '.join(missing)}\n"
            "Without one, AOT compilation drops a feature and clang never reads it.",
            "compiler-opt vocab TRACE --out DIR",
        )
