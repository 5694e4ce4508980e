"""Which inputs can affect the decision, and where the path of each other one ends.

Every element of every tensor gets the set of inputs that it may depend on: a boolean array with
the tensor's shape and one more axis, for the inputs. Where elements cannot be told apart, the
array has that last axis alone. Doubt always counts as dependence, so a dead input is truly dead.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from compiler_opt.export.graph import rules
from compiler_opt.export.graph.nodes import Edge, Graph, Node
from compiler_opt.features.spec import DECISION
from compiler_opt.graphs import reachable

Marks = NDArray[np.bool_]
_MAX_MARKS = 1 << 22  # for one tensor


@dataclass(frozen=True)
class Reach:
    # disconnected: no path, so AOT prunes it. dead: a path, along which its value is lost.
    status: Literal["live", "dead", "disconnected"]
    ends_at: str | None = None  # the last op that its value gets to
    reason: str | None = None


def reach(graph: Graph) -> dict[str, Reach]:
    """For each input, whether it can affect the decision.

    A model without the output `inlining_decision` is judged by all its outputs.
    """
    decision = graph.outputs.get(DECISION.name)
    results = [decision] if decision else list(graph.outputs.values())
    connected = _connections(graph)
    nothing = np.zeros(len(graph.inputs), bool)
    marks = dict(zip(graph.inputs.values(), np.eye(len(nothing), dtype=bool), strict=True))
    arrives: dict[Node, Marks] = {}
    for node in graph.nodes:
        # What comes back round a cycle has no marks yet.
        given = [marks.get(edge.node, connected[edge.node]) for edge in node.inputs]
        arrives[node] = functools.reduce(np.logical_or, map(_anywhere, given), nothing)
        if node not in marks:
            marks[node] = _through(node, given, arrives[node])

    live = functools.reduce(np.logical_or, (_anywhere(marks[e.node]) for e in results), nothing)
    joined = functools.reduce(np.logical_or, (connected[e.node] for e in results), nothing)
    found = {}
    for index, name in enumerate(graph.inputs):
        last = next((node for node in reversed(graph.nodes) if arrives[node][index]), None)
        if live[index]:
            found[name] = Reach("live")
        elif last is None:
            found[name] = Reach("disconnected", name, "no op reads it")
        else:
            lost = not _anywhere(marks[last])[index]
            why = _why_lost(last) if lost else "whose result does not lead to the decision"
            status: Literal["dead", "disconnected"] = "dead" if joined[index] else "disconnected"
            found[name] = Reach(status, last.name, f"it ends at {last.name} ({last.kind}), {why}")
    return found


def _connections(graph: Graph) -> dict[Node, Marks]:
    """By op: the inputs that have any path to it. An op is visited once for each input."""
    users: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node in graph.nodes:
        for edge in node.inputs if node.rule not in rules.SHAPE_ONLY else ():
            users[edge.node].append(node)
    connected = {node: np.zeros(len(graph.inputs), bool) for node in graph.nodes}
    for index, source in enumerate(graph.inputs.values()):
        for node in reachable([source], users.__getitem__):
            connected[node][index] = True
    return connected


def _through(node: Node, given: Sequence[Marks], arriving: Marks) -> Marks:
    if node.rule in rules.SHAPE_ONLY or _has_constant_vocabulary(node) or _is_empty(node):
        return np.zeros_like(arriving)
    sizes = [t.elements() for t in (*node.outputs, *(edge.tensor for edge in node.inputs))]
    if arriving.any() and len(node.outputs) == 1 and max(sizes) * len(arriving) <= _MAX_MARKS:
        with contextlib.suppress(ValueError, IndexError):  # shapes that are unknown, or at odds
            return _by_element(node, given, arriving)
    return arriving


def _by_element(node: Node, given: Sequence[Marks], arriving: Marks) -> Marks:
    shape = (*_shape(Edge(node)), len(arriving))
    values = [edge.node.value for edge in node.inputs]

    def spread(index: int) -> Marks:
        return np.broadcast_to(given[index], (*_shape(node.inputs[index]), len(arriving)))

    if node.rule in rules.ELEMENTWISE:
        result = functools.reduce(np.logical_or, given)
        for factor in values if node.rule == "mul" else ():
            result = result if factor is None else result & (factor != 0)[..., None]
        return np.broadcast_to(result, shape)
    if node.rule in rules.RESHAPES:
        return spread(0).reshape(shape)
    if node.rule in rules.CONCATENATIONS or node.rule == "pack":
        count = len(given) - (node.rule == "concatv2")
        axis = node.attributes["axis"] if count == len(given) else values[-1]
        if axis is not None:
            join = np.stack if node.rule == "pack" else np.concatenate
            return join([spread(i) for i in range(count)], int(axis) % (len(shape) - 1))
    if node.rule in rules.GATHERS and values[0] is not None and values[0].ndim == 1:
        return spread(1).reshape(shape)
    if node.rule in rules.PRODUCTS and values[1] is not None and values[1].ndim == 2:
        kernel = values[1].T if node.attributes["transpose_b"] else values[1]
        if not node.attributes["transpose_a"]:
            rows = spread(0).reshape(-1, len(kernel), len(arriving)).astype(np.float32)
            result = ((kernel.T != 0).astype(np.float32) @ rows > 0).reshape(shape)
            return functools.reduce(np.logical_or, given[2:], result)
    return arriving


def _shape(edge: Edge) -> tuple[int, ...]:
    shape = edge.tensor.known_shape()
    if shape is None:
        raise ValueError("the shape is not known")
    return shape


def _anywhere(marks: Marks) -> Marks:
    return np.asarray(marks.any(axis=tuple(range(marks.ndim - 1))))


def _has_constant_vocabulary(node: Node) -> bool:
    """One boundary is a threshold; the same one repeated is a feature that never varied."""
    if node.rule != "bucketize":
        return False
    boundaries = node.attributes["boundaries"]
    return boundaries is None or (len(boundaries) != 1 and len(set(boundaries)) <= 1)


def _is_empty(node: Node) -> bool:
    return bool(node.outputs) and all(tensor.elements() == 0 for tensor in node.outputs)


def _why_lost(node: Node) -> str:
    if node.rule in rules.SHAPE_ONLY:
        return "which uses only its shape"
    if _has_constant_vocabulary(node):
        return "whose vocabulary is constant"
    return "whose result is empty" if _is_empty(node) else "where all its weights are zero"
