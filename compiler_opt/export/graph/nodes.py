"""The graph that both model formats are read into."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

INPUT, CONSTANT, VARIABLE = "Input", "Const", "Variable"
BRANCH, LOOP = "If", "While"


@dataclass(frozen=True)
class Tensor:
    dtype: str | None = None  # None wherever something is not known
    shape: tuple[int | None, ...] | None = None

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"{self.dtype or '?'}[{','.join(map(str, sizes))}]"

    def known_shape(self) -> tuple[int, ...] | None:
        if self.shape is None or None in self.shape:
            return None
        return tuple(size or 0 for size in self.shape)

    def elements(self) -> int:
        """An open dimension, such as the batch, counts as 1."""
        return math.prod(1 if size is None else size for size in self.shape or ())


@dataclass(eq=False)
class Node:
    name: str
    kind: str
    outputs: list[Tensor]
    inputs: list[Edge] = field(default_factory=list, repr=False)
    value: NDArray[Any] | None = None  # of a constant or a variable
    attributes: dict[str, Any] = field(default_factory=dict)
    definition: Any = None  # the format's own record

    @property
    def rule(self) -> str:
        """The kind, spelt alike for TensorFlow's `ArgMax` and TFLite's `ARG_MAX`."""
        return self.kind.lower().replace("_", "")


@dataclass(frozen=True)
class Edge:
    node: Node
    port: int = 0

    @property
    def tensor(self) -> Tensor:
        outputs = self.node.outputs
        return outputs[self.port] if self.port < len(outputs) else Tensor()


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: list[Node]  # each after its inputs, except along a cycle; the names are unique
    inputs: dict[str, Node]  # by name in the signature
    outputs: dict[str, Edge]
