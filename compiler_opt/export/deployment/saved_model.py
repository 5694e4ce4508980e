"""Writes a policy's network as the SavedModel and the TFLite file that LLVM takes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from compiler_opt import files
from compiler_opt.export.deployment.layout import signature_features
from compiler_opt.features.spec import DECISION
from compiler_opt.policy.foreign import OUTPUT_SPEC, SIGNATURE, TFLITE, TIME_STEP
from compiler_opt.policy.network import Preprocessing, layer_names
from compiler_opt.policy.policy import Policy
from compiler_opt.quiet_tf import silenced, tf


def write_saved_model(policy: Policy, folder: Path) -> None:
    """With the signatures of tf-agents' PolicySaver, which is what LLVM was written for."""
    features = signature_features(policy)
    specs = {f.name: tf.TensorSpec(f.shape, f.dtype, f.name) for f in features}
    specs |= {name: tf.TensorSpec((1,), dtype, name) for name, dtype in TIME_STEP.items()}
    with silenced():
        network = _Network(policy)
        signatures = {
            SIGNATURE: tf.function(network.decider(), autograph=False).get_concrete_function(specs),
            "get_initial_state": _without_inputs(dict),
            "get_train_step": _without_inputs(lambda: {"int64": network.step.read_value()}),
            "get_metadata": _without_inputs(dict),
        }
        tf.saved_model.save(network, str(folder), signatures)


def write_tflite(folder: Path) -> None:
    """Converts the SavedModel in `folder`, and says which output is the decision."""
    with silenced():
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), [SIGNATURE])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        model = converter.convert()
        (output,) = tf.lite.Interpreter(model_content=model).get_output_details()
    (folder / TFLITE).write_bytes(model)
    name, _, port = output["name"].partition(":")
    spec = {"name": name, "port": int(port), "type": "int64_t", "shape": [1]}
    files.write_json(folder / OUTPUT_SPEC, [{"logging_name": DECISION.name, "tensor_spec": spec}])


def _without_inputs(function: Any) -> Any:
    return tf.function(lambda: function(), autograph=False).get_concrete_function()


class _Network(tf.Module):
    """Weights are variables: AOT freezes those after it has pruned, so zeros stay connected."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.weights = [
            (tf.Variable(x.kernel, name=f"{name}/kernel"), tf.Variable(x.bias, name=f"{name}/bias"))
            for name, x in zip(layer_names(policy), policy.layers, strict=True)
        ]
        self.zero = tf.Variable(0.0, trainable=False, name="unused/zero")
        self.step = tf.Variable(0, trainable=False, dtype=tf.int64, name="train_step")
        self._policy = policy

    def decider(self) -> Any:
        policy = self._policy
        unused = [f for f in signature_features(policy) if f.name in policy.unused]

        def action(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            def row(features: Any) -> tf.Tensor:
                parts = []
                for f in features:
                    with tf.name_scope(f.name):
                        part = tf.cast(inputs[f.name], tf.float32)
                        parts.append(part if len(f.shape) == 1 else tf.reshape(part, [f.width]))
                return tf.reshape(tf.concat(parts, 0), [1, -1])

            with tf.name_scope("preprocessing"):
                x = Preprocessing(policy).call(row(policy.used)) if policy.used else None
            for name, (kernel, bias) in zip(layer_names(policy), self.weights, strict=True):
                with tf.name_scope(name):
                    x = bias[None] if x is None else tf.nn.bias_add(tf.matmul(x, kernel), bias)
                    x = x if name == "score" else tf.nn.relu(x)
            if unused:
                with tf.name_scope("unused"):
                    # Compared first, because zero times an infinite value is not zero.
                    x += tf.reduce_sum(tf.cast(row(unused) > 0, tf.float32)) * self.zero
            with tf.name_scope("decision"):
                return {DECISION.name: tf.cast(tf.reshape(x, [1]) > 0, tf.int64)}

        return action
