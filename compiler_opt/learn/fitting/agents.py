"""What the tf-agents learners share: the library, imported quietly, and adapters to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from compiler_opt.quiet_tf import keras, silenced, tf

with silenced():
    import tensorflow_probability as tfp
    from tf_agents.agents.behavioral_cloning.behavioral_cloning_agent import BehavioralCloningAgent
    from tf_agents.agents.ppo.ppo_agent import PPOAgent
    from tf_agents.networks.network import Network
    from tf_agents.specs import BoundedTensorSpec
    from tf_agents.trajectories import StepType, Trajectory, time_step_spec

__all__ = ["BehavioralCloningAgent", "PPOAgent", "tfp"]  # besides what is defined here


class StackNetwork(Network):
    """A dense stack whose one output, for each decision, goes through `head`."""

    def __init__(self, stack: keras.Sequential, head: Callable[[tf.Tensor], Any]) -> None:
        super().__init__(name=f"{stack.name}_agent")
        self._stack, self._head = stack, head

    def call(
        self,
        observation: tf.Tensor,
        step_type: tf.Tensor | None = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[Any, Any]:
        # Dense layers are much slower on anything but a matrix.
        scores = self._stack(tf.reshape(observation, [-1, observation.shape[-1]]))
        return self._head(tf.reshape(scores, tf.shape(observation)[:-1])), network_state


class ZeroValue(Network):
    """The critic of an agent whose advantages are worked out beforehand."""

    def call(self, observation: tf.Tensor, step_type: Any = None, network_state: Any = ()) -> Any:
        return tf.zeros(tf.shape(observation)[:-1]), network_state


def two_logits(scores: tf.Tensor) -> tf.Tensor:
    """The logits of keeping and of inlining a call. Their softmax gives sigmoid(score)."""
    return tf.stack([tf.zeros_like(scores), scores], -1)


def specs(stack: keras.Sequential) -> tuple[Any, Any]:
    """The time step, whose observation is the preprocessed inputs, and the action."""
    observation = tf.TensorSpec(stack.input_shape[1:], tf.float32)
    return time_step_spec(observation), BoundedTensorSpec((), tf.int32, 0, 1)


def one_step(observation: tf.Tensor, action: tf.Tensor, policy_info: Any = ()) -> Trajectory:
    """A batch of unrelated decisions, as the trajectory of length one that an agent takes."""
    middle = tf.fill(tf.shape(action), StepType.MID)
    zeros = tf.zeros_like(action, tf.float32)
    return Trajectory(middle, observation, action, policy_info, middle, zeros, zeros + 1)
