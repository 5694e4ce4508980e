"""Each control of the optimiser, against NumPy."""

import math

import numpy as np
import pytest

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import Feature
from compiler_opt.hyperparameters import configured
from compiler_opt.learn.fitting.optimiser import Optimiser
from compiler_opt.policy.network import dense_stack
from compiler_opt.policy.policy import new_policy
from compiler_opt.quiet_tf import tf

SGD = "Optimiser.name = 'sgd'"
norm = np.linalg.norm


def make(*bindings, rate=1.0):
    policy = new_policy(
        [Feature("a"), Feature("b")], dict.fromkeys("ab", np.arange(3.0)), 0, (5, 3)
    )
    stack = dense_stack(policy)
    with configured(gin_bindings=bindings):
        return stack, Optimiser(stack, rate)


def random_gradients(stack, seed=1):
    random = np.random.default_rng(seed)
    return [random.normal(size=w.shape).astype(np.float32) for w in stack.get_weights()]


def step(stack, optimiser, gradients):
    """How far each variable moved against its gradient."""
    before = stack.get_weights()
    optimiser.apply([tf.constant(g) for g in gradients])
    return [old - new for old, new in zip(before, stack.get_weights(), strict=True)]


def assert_close(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-6)


def global_norm(arrays):
    return math.sqrt(sum(norm(array) ** 2 for array in arrays))


def test_the_default_is_adam_at_the_learners_rate():
    stack, optimiser = make(rate=0.01)
    first, second = [0] * 6, [0] * 6
    for t in (1, 2, 3):
        gradients = random_gradients(stack, t)
        first = [0.9 * m + 0.1 * g for m, g in zip(first, gradients, strict=True)]
        second = [0.999 * v + 0.001 * g * g for v, g in zip(second, gradients, strict=True)]
        rate = 0.01 * math.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        expected = [rate * m / (np.sqrt(v) + 1e-7) for m, v in zip(first, second, strict=True)]
        assert_close(step(stack, optimiser, gradients), expected)
    assert optimiser.penalty() == 0


def test_options_reach_keras():
    stack, optimiser = make(SGD, "Optimiser.options = {'momentum': 0.5}")
    gradients = random_gradients(stack)
    step(stack, optimiser, gradients)
    assert_close(step(stack, optimiser, gradients), [1.5 * g for g in gradients])


@pytest.mark.parametrize(
    ("schedule", "fraction"),
    [
        ("constant", lambda x: 1),
        ("linear", lambda x: 1 - 0.75 * min(x, 1)),
        ("cosine", lambda x: 0.25 + 0.75 * (1 + math.cos(math.pi * min(x, 1))) / 2),
        ("exponential", lambda x: 0.25**x),
    ],
)
def test_schedules(schedule, fraction):
    stack, optimiser = make(
        SGD,
        f"Optimiser.schedule = '{schedule}'",
        "Optimiser.learning_rate = 0.5",
        "Optimiser.decay_steps = 3",
        "Optimiser.final_fraction = 0.25",
    )
    gradients = random_gradients(stack)
    for t in range(5):
        expected = [0.5 * fraction(t / 3) * g for g in gradients]
        assert_close(step(stack, optimiser, gradients), expected)


def test_a_scope_overrides_one_layer_and_inherits_the_rest():
    stack, optimiser = make(
        SGD,
        "hidden_0/Optimiser.learning_rate = 0",
        "score/Optimiser.name = 'adam'",
        "Optimiser.learning_rate = 0.5",
    )
    g = random_gradients(stack)
    expected = [0 * g[0], 0 * g[1], g[2] / 2, g[3] / 2, np.sign(g[4]) / 2, np.sign(g[5]) / 2]
    assert_close(step(stack, optimiser, g), expected)


@pytest.mark.parametrize(
    ("name", "value", "gradient"),
    [
        ("l1", lambda k: np.abs(k).sum(), np.sign),
        ("l2", lambda k: np.square(k).sum(), lambda k: 2 * k),
        ("group_lasso", lambda k: norm(k, axis=0).sum(), lambda k: k / norm(k, axis=0)),
    ],
)
def test_regularisers_in_the_loss_and_inside_an_agent(name, value, gradient):
    stack, optimiser = make(SGD, f"Regulariser.{name} = 0.1", "Regulariser.exclude = ['hidden_1']")
    expected = stack.get_weights()
    assert float(optimiser.penalty()) == pytest.approx(
        0.1 * (value(expected[0]) + value(expected[4])), rel=1e-5
    )
    for index in (0, 4):
        expected[index] -= 0.1 * gradient(expected[index])
    optimiser.apply_gradients((tf.zeros_like(v), v) for v in reversed(stack.trainable_variables))
    assert_close(stack.get_weights(), expected)


def test_max_norm_is_applied_after_the_step():
    stack, optimiser = make(SGD, "Constraint.max_norm = 1.5", "Constraint.include = 'hidden_0'")
    gradients = random_gradients(stack)
    expected = [w - g for w, g in zip(stack.get_weights(), gradients, strict=True)]
    lengths = norm(expected[0], axis=0)
    assert lengths.min() < 1.5 < lengths.max()
    expected[0] *= np.minimum(1, 1.5 / lengths)
    step(stack, optimiser, gradients)
    assert_close(stack.get_weights(), expected)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("value", lambda g, w, chosen: np.clip(g, -0.5, 0.5)),
        ("l1_norm", lambda g, w, chosen: g * min(1, 0.5 / np.abs(g).sum())),
        ("l2_norm", lambda g, w, chosen: g * min(1, 0.5 / norm(g))),
        ("relative", lambda g, w, chosen: g * min(1, 0.5 * max(norm(w), 1e-3) / norm(g))),
        ("global_norm", lambda g, w, chosen: g * min(1, 0.5 / global_norm(chosen))),
    ],
)
def test_clipping_and_the_logged_norms(name, reference):
    stack, optimiser = make(SGD, f"Clipping.{name} = 0.5", "Clipping.exclude = ['score']")
    gradients, weights = random_gradients(stack), stack.get_weights()
    expected = [reference(gradients[i], weights[i], gradients[:4]) for i in range(4)] + gradients[
        4:
    ]
    assert_close(step(stack, optimiser, gradients), expected)
    norms = optimiser.norms()
    assert norms["gradient_norm"] == pytest.approx(global_norm(gradients), rel=1e-5)
    assert norms["clipped_gradient_norm"] == pytest.approx(global_norm(expected), rel=1e-5)
    assert norms["weight_norm/score"] == pytest.approx(norm(stack.get_weights()[4]))


@pytest.mark.parametrize("name", ["adam", "adamax", "nadam", "rmsprop", "adagrad", "sgd"])
def test_a_restored_optimiser_goes_on_exactly_in_a_graph_loop(name):
    bindings = (f"Optimiser.name = '{name}'", "score/Optimiser.learning_rate = 0.1")

    def descend(stack, optimiser):
        @tf.function
        def loop():
            for _ in tf.range(3):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum((stack(tf.eye(4)) - 1) ** 2) + optimiser.penalty()
                optimiser.apply(tape.gradient(loss, stack.trainable_variables))

        loop()
        return stack.get_weights()

    stack, optimiser = make(*bindings, rate=0.01)
    step(stack, optimiser, random_gradients(stack))
    other_stack, other = make(*bindings, rate=0.01)
    other_stack.set_weights(stack.get_weights())
    other.restore(optimiser.state())
    for one, two in zip(descend(stack, optimiser), descend(other_stack, other), strict=True):
        np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize(
    ("binding", "named"),
    [
        ("hidden_7/Optimiser.learning_rate = 1", "'hidden_7'"),
        ("Clipping.include = ['hiden_0']", "Clipping.include names the layer 'hiden_0'"),
        ("Regulariser.exclude = ['out']", "hidden_0, hidden_1, score"),
        ("Constraint.include = ['out']", "Constraint.include"),
        ("Optimiser.options = {'momentum': 0.9}", "adam does not take"),
    ],
)
def test_unknown_names_are_errors(binding, named):
    with pytest.raises(CompilerOptError, match=named):
        make(binding)


def test_the_state_of_another_optimiser_is_refused():
    with pytest.raises(CompilerOptError, match="saved optimiser"):
        make()[1].restore(make(SGD)[1].state())
