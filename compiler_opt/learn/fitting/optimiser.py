"""The optimiser of every learner: schedules, regularisers, clipping and constraints, from gin."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt import hyperparameters
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.settings import (
    ClippingSettings,
    ConstraintSettings,
    OptimiserSettings,
    RegulariserSettings,
)
from compiler_opt.quiet_tf import keras, tf

# Keras's legacy classes update a variable in one fused op; its newer ones take a dozen.
_RULES = {
    "adam": keras.optimizers.legacy.Adam,
    "adamax": keras.optimizers.legacy.Adamax,
    "nadam": keras.optimizers.legacy.Nadam,
    "rmsprop": keras.optimizers.legacy.RMSprop,
    "adagrad": keras.optimizers.legacy.Adagrad,
    "sgd": keras.optimizers.legacy.SGD,
}
_NORMS = ("gradient_norm", "clipped_gradient_norm")
_LEAST_PARAMETER_NORM = 1e-3  # or a bias that starts at zero could never move


class Optimiser:
    """Steps the variables of a `dense_stack`, under the settings in force when it is made.

    `learning_rate` is the learner's own, and so is a cosine fall to zero over `decay_steps`; gin
    overrides both.
    """

    def __init__(
        self, stack: keras.Sequential, learning_rate: float, *, decay_steps: int | None = None
    ) -> None:
        self._regulariser = RegulariserSettings()
        self._constraint = ConstraintSettings()
        self._clipping = ClippingSettings()
        overrides = hyperparameters.in_scopes(OptimiserSettings)
        require_known_layers([layer.name for layer in stack.layers])

        self._kernels = [(layer.name, layer.kernel) for layer in stack.layers]
        self._owners = [layer.name for layer in stack.layers for _ in layer.trainable_variables]
        self.variables = list(stack.trainable_variables)

        groups: dict[str, list[int]] = {}
        for index, owner in enumerate(self._owners):
            groups.setdefault(owner if owner in overrides else "", []).append(index)
        self._rules = []
        for scope, indices in groups.items():
            settings = overrides.get(scope) or OptimiserSettings()
            rule = _keras_rule(settings, _schedule(settings, learning_rate, decay_steps))
            # Slots cannot be created inside a graph's loop, and `restore` needs them at once.
            rule._create_all_weights([self.variables[index] for index in indices])
            self._rules.append((rule, indices))
        self._latest = tf.Variable(tf.zeros(len(_NORMS)), trainable=False)

    def penalty(self) -> tf.Tensor:
        """The regularisers' term, to add to the loss."""
        settings = self._regulariser
        terms = []
        for kernel in self._regularised:
            if settings.l1 or settings.l2:
                terms.append(keras.regularizers.L1L2(settings.l1, settings.l2)(kernel))
            if settings.group_lasso:
                terms.append(settings.group_lasso * tf.reduce_sum(_unit_norms(kernel)))
        return tf.add_n(terms) if terms else tf.constant(0.0)

    def apply(self, gradients: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Clips, steps and constrains. `gradients` are in the order of `variables`.

        Gives their global L2 norm before and after clipping.
        """
        gradients = list(gradients)
        chosen = [i for i, owner in enumerate(self._owners) if self._clipping.covers(owner)]
        before = after = _global_norm(gradients)
        limited = clip(
            [gradients[i] for i in chosen], [self.variables[i] for i in chosen], self._clipping
        )
        if any(gradients[i] is not gradient for i, gradient in zip(chosen, limited, strict=True)):
            for index, gradient in zip(chosen, limited, strict=True):
                gradients[index] = gradient
            after = _global_norm(gradients)
        for rule, indices in self._rules:
            rule.apply_gradients([(gradients[i], self.variables[i]) for i in indices])
        if self._constraint.max_norm is not None:
            constrain = keras.constraints.MaxNorm(self._constraint.max_norm, axis=0)
            for name, kernel in self._kernels:
                if self._constraint.covers(name):
                    kernel.assign(constrain(kernel))
        self._latest.assign([before, after], read_value=False)
        return dict(zip(_NORMS, (before, after), strict=True))

    def apply_gradients(self, pairs: Iterable[tuple[tf.Tensor, tf.Variable]]) -> None:
        """The same for a tf-agents agent, whose own loss lacks the penalty."""
        by_variable = {variable.ref(): gradient for gradient, variable in pairs}
        with tf.GradientTape() as tape:
            penalty = self.penalty()
        for kernel, extra in zip(
            self._regularised, tape.gradient(penalty, self._regularised), strict=True
        ):
            by_variable[kernel.ref()] += extra
        self.apply([by_variable[variable.ref()] for variable in self.variables])

    def norms(self) -> dict[str, float]:
        """For the log: the latest step's gradient norms, and each layer's kernel norm."""
        norms = dict(zip(_NORMS, self._latest.numpy().tolist(), strict=True))
        for name, kernel in self._kernels:
            norms[f"weight_norm/{name}"] = float(np.linalg.norm(kernel.numpy()))
        return norms

    def state(self) -> dict[str, NDArray[Any]]:
        """Step counts and moments. With the weights, they decide every later step."""
        return {name: np.array(variable.numpy()) for name, variable in self._slots().items()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Takes back `state()`. Entries under other names are ignored."""
        slots = self._slots()
        if any(n not in state or state[n].shape != tuple(v.shape) for n, v in slots.items()):
            raise CompilerOptError(
                "the saved optimiser is not the one that the gin settings describe",
                "resume with the settings that the run began with, or give a new --out",
            )
        for name, variable in slots.items():
            variable.assign(state[name])

    @property
    def _regularised(self) -> list[tf.Variable]:
        settings = self._regulariser
        if not (settings.l1 or settings.l2 or settings.group_lasso):
            return []
        return [kernel for name, kernel in self._kernels if settings.covers(name)]

    def _slots(self) -> dict[str, tf.Variable]:
        return {
            f"optimiser/{group}/{index}": variable
            for group, (rule, _) in enumerate(self._rules)
            for index, variable in enumerate(rule.weights)
        }


def require_known_layers(layers: Sequence[str]) -> None:
    """Refuses settings that name a layer that the network does not have."""
    named = {"an Optimiser scope": tuple(hyperparameters.in_scopes(OptimiserSettings))}
    for name, choice in (
        ("Regulariser", RegulariserSettings()),
        ("Constraint", ConstraintSettings()),
        ("Clipping", ClippingSettings()),
    ):
        named |= {f"{name}.include": choice.include, f"{name}.exclude": choice.exclude}
    for place, names in named.items():
        for unknown in set(names).difference(layers):
            raise CompilerOptError(
                f"{place} names the layer {unknown!r}, which the network does not have",
                f"use one of {', '.join(layers)}",
            )


def clip(
    gradients: Sequence[tf.Tensor], parameters: Sequence[tf.Variable], limits: ClippingSettings
) -> list[tf.Tensor]:
    """The gradients within `limits`; the very same tensors if there are none."""
    clipped = []
    for gradient, parameter in zip(gradients, parameters, strict=True):
        if limits.value is not None:
            gradient = tf.clip_by_value(gradient, -limits.value, limits.value)
        if limits.l1_norm is not None:
            gradient *= limits.l1_norm / tf.maximum(tf.norm(gradient, ord=1), limits.l1_norm)
        if limits.l2_norm is not None:
            gradient = tf.clip_by_norm(gradient, limits.l2_norm)
        if limits.relative is not None:
            scale = tf.maximum(tf.norm(parameter), _LEAST_PARAMETER_NORM)
            gradient = tf.clip_by_norm(gradient, limits.relative * scale)
        clipped.append(gradient)
    if limits.global_norm is not None and clipped:
        clipped, _ = tf.clip_by_global_norm(clipped, limits.global_norm)
    return clipped


def _unit_norms(kernel: tf.Tensor) -> tf.Tensor:
    """The L2 norm of each unit's incoming weights, with a finite gradient at zero."""
    return tf.sqrt(tf.reduce_sum(tf.square(kernel), 0) + 1e-16)


def _global_norm(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(tensor) for tensor in tensors]))


def _keras_rule(settings: OptimiserSettings, schedule: Any) -> Any:
    rule = _RULES[settings.name]
    known = set(inspect.signature(rule).parameters) - {"learning_rate", "name", "kwargs"}
    for option in sorted(settings.options.keys() - known):
        raise CompilerOptError(
            f"Optimiser.options has {option!r}, which {settings.name} does not take",
            f"use any of {', '.join(sorted(known))}",
        )
    try:
        return rule(learning_rate=schedule, **settings.options)
    except ValueError as error:
        raise CompilerOptError(
            f"Keras's {settings.name} refuses the Optimiser settings: {error}",
            "change Optimiser.options or Optimiser.schedule",
        ) from None


def _schedule(settings: OptimiserSettings, own_rate: float, own_steps: int | None) -> Any:
    schedules = keras.optimizers.schedules
    rate = own_rate if settings.learning_rate is None else settings.learning_rate
    steps, end = settings.decay_steps, settings.final_fraction
    match settings.schedule:
        case "linear":
            return schedules.PolynomialDecay(rate, steps, rate * end)
        case "cosine":
            return schedules.CosineDecay(rate, steps, alpha=end)
        case "exponential":
            return schedules.ExponentialDecay(rate, steps, end)
        case None if own_steps and settings.name != "nadam":  # which takes no schedule
            return schedules.CosineDecay(rate, own_steps)
    return rate
