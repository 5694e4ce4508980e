"""Reads a TFLite file's flat buffer, without running any of it."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.errors import CompilerOptError
from compiler_opt.export.graph.flatten import Function, Reference, Step, flatten
from compiler_opt.export.graph.nodes import CONSTANT, Graph, Node, Tensor
from compiler_opt.policy.foreign import REWRITE
from compiler_opt.policy.foreign_loading import feature_name
from compiler_opt.quiet_tf import tf  # noqa: F401 - before anything else of TensorFlow's

# isort: split
from tensorflow.lite.python import schema_py_generated as schema

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def read_tflite(file: Path) -> Graph:
    """The graph of the first subgraph, which is the one that LLVM runs."""
    data = file.read_bytes()
    if data[4:8] != b"TFL3":
        raise CompilerOptError(f"{file} is not a TFLite model", REWRITE)
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    library = functools.cache(lambda index: _function(model, int(index)))
    main, subgraph = library("0"), model.subgraphs[0]
    names = {i: _name(subgraph.tensors[i], i) for i in (*subgraph.inputs, *subgraph.outputs)}
    for signature in model.signatureDefs or ():
        if signature.subgraphIndex == 0:
            names |= {t.tensorIndex: t.name.decode() for t in signature.outputs or ()}
    parameters = [
        Step(key, Node(key, "Parameter", [_tensor(subgraph.tensors[index])]), ())
        for index, (key, _) in zip(subgraph.inputs, main.parameters, strict=True)
    ]
    inputs = {
        feature_name(_name(subgraph.tensors[index], index)): parameter
        for index, parameter in zip(subgraph.inputs, main.parameters, strict=True)
    }
    outputs = {names[i]: result for i, result in zip(subgraph.outputs, main.results, strict=True)}
    return flatten([*parameters, *main.steps], inputs, outputs, library)


def _function(model: Any, index: int) -> Function:
    subgraph = model.subgraphs[index]
    tensors, operators = subgraph.tensors, subgraph.operators or []
    places: dict[int, Reference] = {i: (f"tensor{i}", 0) for i in _indices(subgraph.inputs)}
    parameters = list(places.values())
    for number, operator in enumerate(operators):
        places |= {i: (f"op{number}", port) for port, i in enumerate(_indices(operator.outputs))}
    steps = []

    def place(i: int) -> Reference:
        if i not in places:
            node = Node(_name(tensors[i], i), CONSTANT, [_tensor(tensors[i])])
            with contextlib.suppress(TypeError, ValueError):  # strings, sparse and packed data
                raw = bytes(model.buffers[tensors[i].buffer].data)
                node.value = np.frombuffer(raw, node.outputs[0].dtype)
                node.value = node.value.reshape(node.outputs[0].known_shape() or ())
            steps.append(Step(f"tensor{i}", node, ()))
            places[i] = (f"tensor{i}", 0)
        return places[i]

    for number, operator in enumerate(operators):
        code, options = model.operatorCodes[operator.opcodeIndex], operator.builtinOptions
        builtin = max(code.builtinCode, code.deprecatedBuiltinCode)
        kind = (code.customCode or b"").decode() or _OPERATORS.get(builtin, f"BUILTIN_{builtin}")
        outputs = _indices(operator.outputs)
        name = _name(tensors[outputs[0]], outputs[0]) if outputs else kind
        node = Node(name, kind, [_tensor(tensors[i]) for i in outputs])
        node.attributes = {
            "axis": getattr(options, "axis", 0),
            "boundaries": getattr(options, "boundaries", None),
            "transpose_a": getattr(options, "adjX", False),
            "transpose_b": getattr(options, "adjY", kind == "FULLY_CONNECTED"),
        }
        key, arguments = f"op{number}", [place(i) for i in _indices(operator.inputs)]
        if kind == "IF":
            branches = [str(options.thenSubgraphIndex), str(options.elseSubgraphIndex)]
            steps.append(Step(key, node, arguments, "branch", branches))
        elif kind == "WHILE":
            parts = [str(options.condSubgraphIndex), str(options.bodySubgraphIndex)]
            steps.append(Step(key, node, arguments, "loop", parts))
        else:
            steps.append(Step(key, node, arguments))
    return Function(parameters, steps, [place(i) for i in _indices(subgraph.outputs)])


def _indices(array: Any) -> list[int]:
    """Without the -1 of an operand that is left out."""
    return [] if array is None else [int(index) for index in array if index >= 0]


def _name(tensor: Any, index: int) -> str:
    """A fused op lists the names of all its parts; the first will do."""
    return (tensor.name or b"").decode(errors="replace").split(";")[0] or f"tensor{index}"


def _tensor(tensor: Any) -> Tensor:
    sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    shape = tuple(int(n) if n >= 0 else None for n in (() if sizes is None else sizes))
    return Tensor(_TYPES.get(tensor.type), shape)
