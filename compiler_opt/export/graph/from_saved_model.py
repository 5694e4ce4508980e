"""Reads a SavedModel's protocol buffer, without running any of it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.errors import CompilerOptError
from compiler_opt.export.graph.flatten import Function, Reference, Step, flatten
from compiler_opt.export.graph.nodes import (
    BRANCH,
    CONSTANT,
    INPUT,
    LOOP,
    VARIABLE,
    Graph,
    Node,
    Tensor,
)
from compiler_opt.graphs import reachable
from compiler_opt.policy.foreign import REWRITE, SAVED_MODEL, SIGNATURE
from compiler_opt.policy.foreign_loading import no_signature
from compiler_opt.quiet_tf import tf

# isort: split
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import op_def_registry

_COPIES = ("Identity", "IdentityN", "ReadVariableOp", "StopGradient", "Snapshot")
_KINDS = {"VarHandleOp": VARIABLE, "VariableV2": VARIABLE}


def read_meta_graph(folder: Path) -> Any:
    saved = saved_model_pb2.SavedModel.FromString((folder / SAVED_MODEL).read_bytes())
    for meta_graph in saved.meta_graphs:
        if list(meta_graph.meta_info_def.tags) == ["serve"]:
            return meta_graph
    raise CompilerOptError(f"{folder / SAVED_MODEL} has no graph with the tag 'serve'", REWRITE)


def read_saved_model(folder: Path) -> Graph:
    """The graph of the signature `action`, or else of the default or the first one."""
    meta_graph = read_meta_graph(folder)
    names = sorted(name for name in meta_graph.signature_def if not name.startswith("__"))
    if not names:
        raise no_signature(folder / SAVED_MODEL, names)
    chosen = next(name for name in (SIGNATURE, "serving_default", *names) if name in names)
    signature = meta_graph.signature_def[chosen]
    reader = _Reader(meta_graph)
    inputs = {name: _reference(info.name) for name, info in signature.inputs.items()}
    outputs = {name: _reference(info.name) for name, info in signature.outputs.items()}
    graph = reader.graph(inputs, outputs)
    for name, info in signature.inputs.items():
        graph.inputs[name].outputs = [Tensor(_dtype(info.dtype), _shape(info.tensor_shape))]
    if variables := [node for node in graph.nodes if node.kind == VARIABLE]:
        keys = reader.checkpoint_keys(meta_graph.saver_def.restore_op_name)
        checkpoint = tf.train.load_checkpoint(str(folder / "variables/variables"))
        for node in variables:
            node.outputs = [_declared_variable(node.definition)]
            if key := keys.get(node.definition.name):
                node.value = np.asarray(checkpoint.get_tensor(key))
    _infer(graph)
    return graph


class _Reader:
    def __init__(self, meta_graph: Any) -> None:
        self._functions = {f.signature.name: f for f in meta_graph.graph_def.library.function}
        self._op_defs = {op.name: op for op in meta_graph.meta_info_def.stripped_op_list.op}
        self._op_defs |= {name: f.signature for name, f in self._functions.items()}
        self._nodes = {node.name: node for node in meta_graph.graph_def.node}
        self._function = functools.cache(self._read_function)

    def graph(self, inputs: Mapping[str, Reference], outputs: Mapping[str, Reference]) -> Graph:
        """What the outputs need, and what uses the inputs; not the code that saves the model."""
        before = {n: [_reference(i)[0] for i in node.input] for n, node in self._nodes.items()}
        after: dict[str, list[str]] = {}
        for name, sources in before.items():
            for source in sources:
                after.setdefault(source, []).append(name)
        users = reachable((key for key, _ in inputs.values()), lambda name: after.get(name, ()))
        ends = [*users, *(key for key, _ in outputs.values())]
        wanted = reachable(ends, lambda name: before.get(name, ()))
        steps = [
            self._step(node, [_reference(i) for i in node.input if i[0] != "^"])
            for name, node in self._nodes.items()
            if name in wanted and node.op != "NoOp"
        ]
        return flatten(steps, inputs, outputs, self._function)

    def checkpoint_keys(self, restore_op: str) -> dict[str, str]:
        """By variable: its key, as the model's own restoring code has it."""
        keys = {}
        for node in self.graph({}, {"restore": _reference(restore_op)}).nodes:
            if node.kind in ("AssignVariableOp", "Assign"):
                variable, source = node.inputs
                if source.node.kind == "RestoreV2":
                    listed = source.node.inputs[1].node.value
                    assert listed is not None
                    keys[variable.node.definition.name] = listed[source.port].decode()
        return keys

    def _read_function(self, name: str) -> Function:
        function = self._functions[name]
        nodes = {node.name: node for node in function.node_def}

        def reference(text: str) -> Reference:
            key, *rest = text.split(":")  # node:output:index, or the name of a parameter
            if not rest:
                return f":{key}", 0
            labels = [label for label, _ in self._outputs(nodes[key])] if key in nodes else []
            return key, int(rest[-1]) + (labels.index(rest[0]) if rest[0] in labels else 0)

        return Function(
            [(f":{argument.name}", 0) for argument in function.signature.input_arg],
            [
                self._step(node, [reference(i) for i in node.input if i[0] != "^"])
                for node in function.node_def
                if node.op != "NoOp"
            ],
            [reference(function.ret[result.name]) for result in function.signature.output_arg],
        )

    def _outputs(self, node: Any) -> list[tuple[str, int]]:
        """The label and the type of each output."""
        op_def = self._op_defs.get(node.op) or op_def_registry.get(node.op)
        if op_def is None:
            return [("", 0)]
        values = {a.name: a.default_value for a in op_def.attr} | dict(node.attr)
        outputs = []
        for out in op_def.output_arg:
            if out.type_list_attr:
                types = list(values[out.type_list_attr].list.type)
            else:
                types = [values[out.type_attr].type if out.type_attr else out.type]
                types *= values[out.number_attr].i if out.number_attr else 1
            outputs += [(out.name, code) for code in types]
        return outputs

    def _step(self, definition: Any, arguments: list[Reference]) -> Step:
        op, attr = definition.op, dict(definition.attr)
        stored = attr.get("_output_shapes") or attr.get("output_shapes")
        shapes = dict(enumerate(map(_shape, stored.list.shape))) if stored else {}
        outputs = [
            Tensor(_dtype(code), shapes.get(port))
            for port, (_, code) in enumerate(self._outputs(definition))
        ]
        node = Node(definition.name, _KINDS.get(op, op), outputs, definition=definition)
        if op == CONSTANT:
            node.value = tf.make_ndarray(attr["value"].tensor)
        elif op == "Bucketize":
            node.attributes["boundaries"] = list(attr["boundaries"].list.f)
        elif op == "Pack":
            node.attributes["axis"] = attr["axis"].i if "axis" in attr else 0
        for name, aliases in (("transpose_a", "adj_x"), ("transpose_b", "adj_y")):
            node.attributes[name] = any(attr[a].b for a in (name, aliases) if a in attr)

        key = definition.name
        if op in _COPIES:
            return Step(key, node, arguments, "copy")
        if op in self._functions:
            return Step(key, node, arguments, "call", [op])
        if op.endswith("PartitionedCall"):
            return Step(key, node, arguments, "call", [attr["f"].func.name])
        if op in ("If", "StatelessIf"):
            functions = [attr[name].func.name for name in ("then_branch", "else_branch")]
            return Step(key, node, arguments, "branch", functions)
        if op in ("Case", "StatelessCase"):
            return Step(
                key, node, arguments, "branch", [f.name for f in attr["branches"].list.func]
            )
        if op in ("While", "StatelessWhile"):
            return Step(key, node, arguments, "loop", [attr[n].func.name for n in ("cond", "body")])
        return Step(key, node, arguments)


def _infer(graph: Graph) -> None:
    """Rebuilds the ops one by one in a scratch graph, so that TensorFlow's own rules give the
    shapes for the arguments of this call. Where they cannot, what the file declares stands."""
    built: dict[Node, list[tf.Tensor]] = {}

    def stand_in(tensor: Tensor) -> tf.Tensor:
        return tf.compat.v1.placeholder(tensor.dtype or "variant", tensor.shape)

    with tf.Graph().as_default() as scratch:
        for node in graph.nodes:
            if node.kind in (BRANCH, LOOP) and node.outputs[0].shape is None:
                node.outputs = [Tensor(node.inputs[0].tensor.dtype)]
            if node.kind in (INPUT, VARIABLE, BRANCH, LOOP) or not op_def_registry.get(node.kind):
                continue
            definition = tf.compat.v1.NodeDef(name=f"op{len(built)}", op=node.kind)
            for name, value in node.definition.attr.items():
                if not name.startswith("_"):
                    definition.attr[name].CopyFrom(value)
            built[node] = []
            with contextlib.suppress(ValueError, TypeError, IndexError, tf.errors.OpError):
                arguments = [
                    built[e.node][e.port] if built.get(e.node) else stand_in(e.tensor)
                    for e in node.inputs
                ]
                built[node] = tf.Operation.from_node_def(definition, scratch, arguments).outputs
            for port, tensor in enumerate(built[node]):
                with contextlib.suppress(ValueError):
                    tensor.set_shape(node.outputs[port].shape)
                node.outputs[port] = Tensor(tensor.dtype.name, _shape(tensor.shape.as_proto()))


def _reference(text: str) -> Reference:
    name, _, port = text.removeprefix("^").partition(":")
    return name, int(port or 0)


def _declared_variable(definition: Any) -> Tensor:
    return Tensor(_dtype(definition.attr["dtype"].type), _shape(definition.attr["shape"].shape))


def _dtype(code: int) -> str | None:
    return tf.as_dtype(code).base_dtype.name if code else None


def _shape(proto: Any) -> tuple[int | None, ...] | None:
    return None if proto.unknown_rank else tuple(d.size if d.size >= 0 else None for d in proto.dim)
