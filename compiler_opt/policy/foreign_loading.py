"""Loads a SavedModel or a TFLite file as a ForeignPolicy. Only that imports TensorFlow."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import DECISION, Feature
from compiler_opt.files import StrPath
from compiler_opt.policy.foreign import (
    REWRITE,
    SAVED_MODEL,
    SIGNATURE,
    Arrays,
    ForeignPolicy,
    model_file,
)
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import is_policy, load_policy
from compiler_opt.toolchain import process


def load_any_policy(path: StrPath | Policy) -> Policy | ForeignPolicy:
    """A policy folder, a shipped policy, a SavedModel or a TFLite file."""
    file = None if isinstance(path, Policy) or is_policy(path) else model_file(Path(path))
    return load_foreign(file) if file else load_policy(path)


def load_foreign(file: Path) -> ForeignPolicy:
    """Loads what `model_file` found."""
    with reading(file):
        policy = _load_saved_model(file.parent) if file.name == SAVED_MODEL else _load_tflite(file)
    if not any(f.name == DECISION.name and f.width == 1 for f in policy.outputs):
        names = ", ".join(f"{f.name} {list(f.shape)}" for f in policy.outputs)
        raise CompilerOptError(
            f"{file} is not an inlining policy: LLVM reads one value from the output "
            f"'{DECISION.name}', and the outputs are: {names}",
            "give a policy for LLVM's inliner",
        )
    return policy


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    """Keeps TensorFlow quiet, and words its many kinds of error for a bad file."""
    from compiler_opt.quiet_tf import silenced

    try:
        with silenced():
            yield
    except CompilerOptError:
        raise
    except Exception as error:
        raise CompilerOptError(f"cannot read {file}: {_cause(error)}", REWRITE) from None


def no_signature(file: Path, names: list[str]) -> CompilerOptError:
    return CompilerOptError(
        f"{file} has no signature '{SIGNATURE}', which LLVM needs; it has: "
        + (", ".join(sorted(names)) or "none"),
        f"save the model with signatures={{'{SIGNATURE}': ...}}",
    )


def feature_name(tensor_name: str) -> str:
    """The feature that development mode feeds into a TFLite input."""
    return tensor_name.removeprefix(f"{SIGNATURE}_").removesuffix(":0")


def _cause(error: Exception) -> str:
    return process.excerpt(str(error), 2) or type(error).__name__


def _load_saved_model(folder: Path) -> ForeignPolicy:
    """Loads the model into a TF1 session, whose calls cost far less than eager ones."""
    from compiler_opt.quiet_tf import tf

    # isort: split
    from tensorflow.core.protobuf import config_pb2

    in_calling_thread = tf.compat.v1.ConfigProto(
        inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1
    )
    session = tf.compat.v1.Session(graph=tf.Graph(), config=in_calling_thread)
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def
    if SIGNATURE not in signatures:
        raise no_signature(folder / SAVED_MODEL, [n for n in signatures if not n.startswith("__")])
    inputs = dict(sorted(signatures[SIGNATURE].inputs.items()))
    outputs = dict(sorted(signatures[SIGNATURE].outputs.items()))
    call = session._make_callable_from_options(
        config_pb2.CallableOptions(
            feed=[tensor.name for tensor in inputs.values()],
            fetch=[tensor.name for tensor in outputs.values()],
        )
    )

    def describe(tensors: Mapping[str, Any]) -> tuple[Feature, ...]:
        return tuple(
            Feature(
                name,
                dtype=tf.as_dtype(tensor.dtype).name,
                shape=tuple(max(dimension.size, 1) for dimension in tensor.tensor_shape.dim),
            )
            for name, tensor in tensors.items()
        )

    def run(feed: Arrays) -> Arrays:
        try:
            return dict(zip(outputs, call(*(feed[name] for name in inputs)), strict=True))
        except tf.errors.OpError as error:
            raise CompilerOptError(f"cannot run {folder}: {_cause(error)}", REWRITE) from None

    return ForeignPolicy(folder, describe(inputs), describe(outputs), run)


def _load_tflite(file: Path) -> ForeignPolicy:
    from compiler_opt.quiet_tf import tf

    builtin_only = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = tf.lite.Interpreter(
        model_content=file.read_bytes(), experimental_op_resolver_type=builtin_only
    )
    interpreter.allocate_tensors()
    # As LLVM does: the first subgraph, with inputs found by the names of their tensors.
    inputs = {feature_name(d["name"]): d for d in interpreter.get_input_details()}
    outputs = {
        DECISION.name if np.issubdtype(d["dtype"], np.integer) else d["name"]: d
        for d in reversed(interpreter.get_output_details())
    }
    lock = threading.Lock()

    def describe(details: Mapping[str, Any]) -> tuple[Feature, ...]:
        return tuple(
            Feature(name, dtype=np.dtype(d["dtype"]).name, shape=tuple(d["shape"].tolist()))
            for name, d in sorted(details.items())
        )

    def run(feed: Arrays) -> Arrays:
        with lock:
            for name, detail in inputs.items():
                interpreter.set_tensor(detail["index"], feed[name])
            try:
                interpreter.invoke()
            except RuntimeError as error:
                raise CompilerOptError(f"cannot run {file}: {_cause(error)}", REWRITE) from None
            return {name: interpreter.get_tensor(d["index"]) for name, d in outputs.items()}

    decision = outputs[DECISION.name]["name"] if DECISION.name in outputs else None
    return ForeignPolicy(file, describe(inputs), describe(outputs), run, decision)
