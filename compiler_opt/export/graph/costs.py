"""Parameters and multiply-accumulates, by layer.

A layer is a matrix product or a 2-D convolution with its bias, or any other op that reads a
variable. Multiply-accumulates are for one decision, with an open dimension taken as 1; a loop's
body counts once, and so do shared weights. Vocabularies are not parameters. The TFLite converter
drops a bias that is all zero, so that file can have fewer parameters than its SavedModel.
"""

from __future__ import annotations

from dataclasses import dataclass

from compiler_opt.export.graph import rules
from compiler_opt.export.graph.nodes import CONSTANT, VARIABLE, Edge, Graph, Node


@dataclass(frozen=True)
class LayerCost:
    name: str
    ops: tuple[str, ...]
    parameters: int
    macs: int  # for one decision


def layer_costs(graph: Graph) -> tuple[LayerCost, ...]:
    """A layer is a matrix product or a convolution with its bias, or any other op that reads a
    variable. Shared weights count once, and a lone scalar variable is no layer."""
    layers: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        products = [e.node for e in node.inputs if _is_product(e.node)]
        if node.rule in rules.ADDITIONS and products and _weights(node):
            layers.setdefault(products[0], [products[0]]).append(node)
        elif _is_product(node) or any(w.kind == VARIABLE and _size(w) > 1 for w in _weights(node)):
            layers.setdefault(node, [node])
    scopes = [node.name.rpartition("/")[0] for node in layers]
    repeated = {a for a, b in zip(sorted(scopes), sorted(scopes)[1:], strict=False) if a == b}
    counted: set[Node] = set()
    costs = []
    for (node, members), scope in zip(layers.items(), scopes, strict=True):
        weights = {weight for member in members for weight in _weights(member)} - counted
        counted |= weights
        costs.append(
            LayerCost(
                scope if scope and scope not in repeated else node.name,
                tuple(member.name for member in members),
                sum(map(_size, weights)),
                macs(node),
            )
        )
    return tuple(costs)


def macs(node: Node) -> int:
    if not _is_product(node) or len(node.inputs) < 2:
        return 0
    kernel, results = node.inputs[1].tensor, Edge(node).tensor
    if not kernel.shape or len(kernel.shape) < 2 or not results.shape:
        return 0
    if node.rule in rules.CONVOLUTIONS:
        return results.elements() * kernel.elements() // (results.shape[-1] or 1)
    return results.elements() * (kernel.shape[-1 if node.attributes["transpose_b"] else -2] or 1)


def _is_product(node: Node) -> bool:
    return node.rule in rules.PRODUCTS or node.rule in rules.CONVOLUTIONS


def _weights(node: Node) -> list[Node]:
    kinds = (
        (VARIABLE, CONSTANT) if _is_product(node) or node.rule in rules.ADDITIONS else (VARIABLE,)
    )
    return [edge.node for edge in node.inputs if edge.node.kind in kinds]


def _size(node: Node) -> int:
    return Edge(node).tensor.elements()
