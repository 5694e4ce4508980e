"""Models as other people write them: by tf-agents' PolicySaver, or by hand in TensorFlow."""

import json

import numpy as np

from compiler_opt.features.spec import LLVM_FEATURES, NEWER_THAN_ML_COMPILER_OPT
from compiler_opt.quiet_tf import keras, silenced, tf

NAMES = [f.name for f in LLVM_FEATURES if f.name not in NEWER_THAN_ML_COMPILER_OPT]
BOUNDARIES = [0.5, 1.5, 2.5, 4.5, 9.5, 19.5, 49.5, 99.5]


def save_agent_policy(folder, vocabularies, balance_on=None):
    """As ml-compiler-opt does: a layer for each feature, discarding one with no vocabulary."""
    with silenced():
        from tf_agents import policies, specs, trajectories
        from tf_agents.networks import actor_distribution_network

        def layer(boundaries):
            def preprocess(value):
                value = tf.expand_dims(value, -1)
                if boundaries is None:
                    return tf.zeros([*tf.unstack(tf.shape(value)[:-1]), 0])
                rank = tf.raw_ops.Bucketize(input=value, boundaries=boundaries)
                rank = tf.cast(rank, tf.float32) / len(boundaries) - 0.2
                return tf.concat([rank, rank * rank], -1)

            return keras.layers.Lambda(preprocess)

        keras.utils.set_random_seed(3)
        observations = {name: tf.TensorSpec((), tf.int64, name) for name in vocabularies}
        action = specs.BoundedTensorSpec((), tf.int64, 0, 1, "inlining_decision")
        network = actor_distribution_network.ActorDistributionNetwork(
            observations,
            action,
            preprocessing_layers={name: layer(b) for name, b in vocabularies.items()},
            preprocessing_combiner=keras.layers.Concatenate(),
            fc_layer_params=(8,),
        )
        policy = policies.ActorPolicy(trajectories.time_step_spec(observations), action, network)
        if balance_on:  # so that it inlines about half of these decisions
            rows = {name: np.int64(balance_on.select([name])[:, 0]) for name in vocabularies}
            logits = network(rows, None, ())[0].logits.numpy()
            network.variables[-1].assign([0, np.median(logits[:, 0] - logits[:, 1]) + 1e-4])
        policy = policies.GreedyPolicy(policy)
        policies.PolicySaver(policy, batch_size=1, use_nest_path_signatures=False).save(str(folder))
    return folder


def add_tflite(folder):
    with silenced():
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), ["action"])
        (folder / "model.tflite").write_bytes(converter.convert())
    tensor = {"name": "StatefulPartitionedCall", "port": 0, "type": "int64_t", "shape": [1]}
    spec = [{"logging_name": "inlining_decision", "tensor_spec": tensor}]
    (folder / "output_spec.json").write_text(json.dumps(spec))
    return folder


def save_function(folder, function, inputs, signature="action", **variables):
    """A SavedModel of `function(inputs, **variables)`. An input given as a name is int64[1]."""
    specs = [tf.TensorSpec((1,), tf.int64, i) if isinstance(i, str) else i for i in inputs]
    module = tf.Module()
    with silenced():
        held = {name: tf.Variable(np.float32(v), name=name) for name, v in variables.items()}
        module.held = held

        @tf.function(autograph=False)
        def action(values):
            result = function(values, **held)
            return result if isinstance(result, dict) else {"inlining_decision": result}

        concrete = action.get_concrete_function({spec.name: spec for spec in specs})
        tf.saved_model.save(module, str(folder), {signature: concrete})
    return folder


def decide(score):
    return tf.cast(tf.reshape(score, [1]) > 0, tf.int64)


def floats(values, *names):
    return tf.stack([tf.cast(values[name], tf.float32) for name in names], 1)
