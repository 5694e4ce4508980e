"""Describes a model: its ops, shapes and costs, and which inputs reach the decision.

Nothing is run. A policy is shown as the graph that `export` writes. Of a SavedModel the signature
`action` is read, or else `serving_default`, or else the first; of a TFLite file, the first
subgraph. Ops are in topological order, and `?` is an open dimension. An input is one of:

    live          Its value can reach `inlining_decision`, or any output of a model without one.
    dead          It has a path there, but its value is lost on the way: at zero weights, a constant
                  vocabulary or an empty tensor. AOT compilation usually keeps it.
    disconnected  No op reads it, only its shape is used, or its path leads elsewhere. AOT
                  compilation prunes it.

For an input that is not live, `ends_at` is the last op that its value gets to, and `reason` says
why. An op without a rule is listed as not understood: it counts as costing nothing, and its results
as depending on all its operands.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Literal

from compiler_opt import files, progress
from compiler_opt.export.deployment import layout
from compiler_opt.export.graph import rules
from compiler_opt.export.graph.costs import LayerCost, layer_costs
from compiler_opt.export.graph.nodes import Graph, Node, Tensor
from compiler_opt.export.graph.reach import Reach, reach
from compiler_opt.features.quantiles import is_constant
from compiler_opt.policy.foreign import SAVED_MODEL
from compiler_opt.policy.policy import Policy


@dataclass(frozen=True)
class Op:
    name: str
    kind: str
    outputs: tuple[Tensor, ...]
    predecessors: tuple[str, ...]
    successors: tuple[str, ...]


@dataclass(frozen=True)
class Input:
    name: str
    tensor: Tensor
    status: Literal["live", "dead", "disconnected"]
    ends_at: str | None  # unless live: the last op that its value gets to
    reason: str | None
    declared_unused: bool

    @property
    def reaches_decision(self) -> bool:
        return self.status == "live"


@dataclass(frozen=True)
class Inspection:
    model: str
    ops: tuple[Op, ...]  # in topological order
    layers: tuple[LayerCost, ...]
    inputs: tuple[Input, ...]
    outputs: dict[str, str]  # the op behind each
    not_understood: tuple[str, ...]  # names of ops

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def macs(self) -> int:
        """Multiply-accumulates for one decision."""
        return sum(layer.macs for layer in self.layers)


def inspect(path: files.StrPath | Policy) -> Inspection:
    """Describes a SavedModel, a TFLite file, or the graph that a policy is exported as."""
    subject = layout.find_subject(path)
    with progress.stage("reading the model"), files.scratch_folder() as scratch:
        from compiler_opt.export.deployment.saved_model import write_saved_model
        from compiler_opt.export.graph.read import read_graph

        if subject.file is None:
            assert subject.policy is not None
            write_saved_model(subject.policy, scratch)
        graph = read_graph(subject.file or scratch / SAVED_MODEL)
    return Inspection(
        model=subject.label,
        ops=_ops(graph),
        layers=layer_costs(graph),
        inputs=_inputs(graph, subject.policy),
        outputs={name: edge.node.name for name, edge in graph.outputs.items()},
        not_understood=tuple(node.name for node in graph.nodes if not rules.is_understood(node)),
    )


def _ops(graph: Graph) -> tuple[Op, ...]:
    before = {node: dict.fromkeys(edge.node for edge in node.inputs) for node in graph.nodes}
    after: dict[Node, list[str]] = {node: [] for node in graph.nodes}
    for node, sources in before.items():
        for source in sources:
            after[source].append(node.name)
    return tuple(
        Op(n.name, n.kind, tuple(n.outputs), tuple(s.name for s in before[n]), tuple(after[n]))
        for n in graph.nodes
    )


def _inputs(graph: Graph, policy: Policy | None) -> tuple[Input, ...]:
    paths = reach(graph)
    # The fused preprocessing hides which vocabulary is whose, but the policy knows.
    for name in policy.used_names if policy else ():
        if policy and name in paths and is_constant(policy.vocabulary[name]):
            end = next((n.name for n in graph.nodes if n.rule == "bucketize"), name)
            paths[name] = Reach("dead", end, f"it ends at {end}: its vocabulary is constant")
    unused = policy.unused if policy else frozenset()
    return tuple(
        Input(
            name, node.outputs[0], **dataclasses.asdict(paths[name]), declared_unused=name in unused
        )
        for name, node in graph.inputs.items()
    )
