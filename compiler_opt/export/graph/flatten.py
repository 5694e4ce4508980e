"""Inlines function calls, branches and loops, then orders and names the ops.

Generated function names are dropped, so a model that is saved again keeps its names. A repeated
name gets `#2`, `#3` and so on. A call is not followed if it is recursive, is nested more than 100
deep, or leads to a function that was already inlined 256 times.
"""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from compiler_opt.export.graph.nodes import BRANCH, INPUT, LOOP, Edge, Graph, Node, Tensor

# Past these a call stays one opaque op, so that nesting cannot multiply the work without bound.
MAX_COPIES = 256  # of one function
MAX_DEPTH = 100

Reference = tuple[str, int]  # a step's key and one of its outputs
_Place = tuple[int, str, int]  # the same, in one copy of a function
_CALL_NAME = re.compile(r"(Stateful)?PartitionedCall(_\d+)?$")


@dataclass(frozen=True)
class Step:
    """An op as a function's body has it."""

    key: str
    node: Node  # without inputs
    arguments: Sequence[Reference]
    # copy: each output is its argument. branch: the first argument picks a function.
    # loop: the functions are the condition and the body.
    role: Literal["op", "copy", "call", "branch", "loop"] = "op"
    functions: Sequence[str] = ()


@dataclass(frozen=True)
class Function:
    parameters: Sequence[Reference]
    steps: Sequence[Step]
    results: Sequence[Reference]


def flatten(
    steps: Sequence[Step],
    inputs: Mapping[str, Reference],
    outputs: Mapping[str, Reference],
    library: Callable[[str], Function],
) -> Graph:
    """The graph of `steps`. Those that `inputs` name become its inputs."""
    inliner = _Inliner(library)
    scope = inliner.expand(Function((), steps, ()), [], "", ())
    sources = {}
    for name, (key, port) in sorted(inputs.items()):
        tensor = Edge(inliner.nodes[scope, key], port).tensor
        sources[name] = inliner.add((-1, name), Node(name, INPUT, [tensor]), [])
        inliner.aliases[scope, key, port] = (-1, name, 0)
    for key, _ in inputs.values():
        inliner.nodes.pop((scope, key), None)
    inliner.connect()
    results = {name: inliner.edge((scope, *place)) for name, place in sorted(outputs.items())}
    rest = sorted(inliner.nodes.values(), key=lambda node: node.name)
    nodes = list(_in_order([*sources.values(), *(e.node for e in results.values()), *rest]))
    _make_names_unique(nodes)
    return Graph(nodes, sources, results)


class _Inliner:
    def __init__(self, library: Callable[[str], Function]) -> None:
        self.nodes: dict[tuple[int, str], Node] = {}
        self.aliases: dict[_Place, _Place] = {}
        self._arguments: dict[Node, list[_Place]] = {}
        self._library = library
        self._copies: collections.Counter[str] = collections.Counter()
        self._scopes = 0

    def add(self, key: tuple[int, str], node: Node, arguments: list[_Place]) -> Node:
        self.nodes[key], self._arguments[node] = node, arguments
        return node

    def expand(
        self, function: Function, arguments: Sequence[_Place], prefix: str, stack: tuple[str, ...]
    ) -> int:
        """Adds a copy of the function's body, and gives the number of that copy."""
        scope = self._scopes = self._scopes + 1
        for parameter, argument in zip(function.parameters, arguments, strict=False):
            self.aliases[scope, *parameter] = argument
        for step in function.steps:
            self._add_step(scope, step, prefix + step.node.name, stack)
        return scope

    def _add_step(self, scope: int, step: Step, name: str, stack: tuple[str, ...]) -> None:
        arguments = [(scope, *reference) for reference in step.arguments]

        def call(function: str, given: Sequence[_Place], prefix: str) -> list[_Place]:
            self._copies[function] += 1
            body = self._library(function)
            inner = self.expand(body, given, prefix, (*stack, function))
            return [(inner, *result) for result in body.results]

        def joins(kind: str, groups: Iterable[Sequence[_Place]]) -> list[_Place]:
            places = []
            for port, group in enumerate(groups):
                node = Node(name, kind, [Edge(step.node, port).tensor])
                self.add((scope, f"{step.key}:{port}"), node, list(group))
                places.append((scope, f"{step.key}:{port}", 0))
            return places

        opaque = any(f in stack or self._copies[f] >= MAX_COPIES for f in step.functions)
        if step.role == "op" or opaque or (step.functions and len(stack) >= MAX_DEPTH):
            kind = step.node.kind if step.role == "op" else f"{step.node.kind} (not followed)"
            node = dataclasses.replace(step.node, name=name, kind=kind)
            self.add((scope, step.key), node, arguments)
            return
        if step.role == "copy":
            results = arguments
        elif step.role == "call":
            prefix, found = _CALL_NAME.subn("", name)
            results = call(step.functions[0], arguments, prefix if found else f"{name}/")
        elif step.role == "branch":
            branches = [
                call(function, arguments[1:], f"{name}/branch_{index}/")
                for index, function in enumerate(step.functions)
            ]
            results = joins(BRANCH, zip(*branches, [arguments[0]] * len(branches[0]), strict=True))
        else:
            state = [(scope, f"{step.key}:{port}", 0) for port in range(len(arguments))]
            test = call(step.functions[0], state, f"{name}/condition/")
            after = call(step.functions[1], state, f"{name}/body/")
            results = joins(LOOP, ([*pair, *test] for pair in zip(arguments, after, strict=True)))
            for first, now, then in zip(arguments, state, after, strict=True):
                if self._resolve(then) == now:  # the loop never changes it
                    del self.nodes[now[:2]]
                    self.aliases[now] = first
        for port, result in enumerate(results):
            self.aliases[scope, step.key, port] = result

    def connect(self) -> None:
        for node in list(self.nodes.values()):
            node.inputs = [self.edge(place) for place in self._arguments[node]]

    def edge(self, place: _Place) -> Edge:
        scope, key, port = self._resolve(place)
        if (scope, key) not in self.nodes:  # a damaged graph, or a cycle of nothing but copies
            self.add((scope, key), Node(key, "Undefined", [Tensor()]), [])
        return Edge(self.nodes[scope, key], port)

    def _resolve(self, place: _Place) -> _Place:
        seen = set()
        while place in self.aliases and place not in seen:
            seen.add(place)
            place = self.aliases[place]
        self.aliases.update(dict.fromkeys(seen - {place}, place))
        return place


def _in_order(roots: Sequence[Node]) -> Iterator[Node]:
    """Depth first, each node after its inputs. A loop's edges back to its start come last."""
    seen: set[Node] = set()
    pending = collections.deque(roots)
    while pending:
        stack = [(pending.popleft(), False)]
        carried: list[Node] = []
        while stack:
            node, ready = stack.pop()
            if ready:
                yield node
            elif node not in seen:
                seen.add(node)
                stack.append((node, True))
                for index, edge in reversed(list(enumerate(node.inputs))):
                    if (node.kind == LOOP and index > 0) or edge.node.kind == "NextIteration":
                        carried.append(edge.node)
                    else:
                        stack.append((edge.node, False))
        pending.extendleft(carried)


def _make_names_unique(nodes: Sequence[Node]) -> None:
    counts: collections.Counter[str] = collections.Counter()
    taken: set[str] = set()
    for node in nodes:
        base = node.name
        while node.name in taken:
            counts[base] += 1
            node.name = f"{base}#{counts[base] + 1}"
        taken.add(node.name)
