import shutil

import numpy as np
import pytest

from compiler_opt.features.spec import NOT_INPUTS, Feature, feature_set
from compiler_opt.features.trace import Episode, TraceReader, write_trace
from compiler_opt.features.vocab import vocab
from compiler_opt.hyperparameters import configured
from compiler_opt.learn.fitting.cloning import DivergedError, clone
from compiler_opt.learn.trace import trace
from compiler_opt.learn.warmstart import _sample, warmstart
from compiler_opt.policy.storage import load_policy

QUICK = ("--gin_bindings", "Cloning.steps = 10")
# Each step multiplies every kernel by -1.1, so they overflow only after some hundred steps.
SLOW_EXPLOSION = (
    "Optimiser.name = 'sgd'",
    "Optimiser.schedule = 'constant'",
    "Optimiser.learning_rate = 1e-30",
    "Regulariser.l2 = 1.05e30",
    "Cloning.steps = 2000",
)


@pytest.fixture(scope="module")
def traced(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")
    trace(corpus, folder / "trace", features="extended")
    vocab(folder / "trace", folder / "vocab")
    return folder / "trace", folder / "vocab"


@pytest.fixture
def examples(random_policy, heuristic_decisions):
    policy = random_policy()
    values = np.concatenate([log.select(policy.used_names) for log in heuristic_decisions])
    labels = np.concatenate([log.sites["inline"] for log in heuristic_decisions])
    return policy, policy.preprocess(values), labels


def test_the_clone_is_the_size_of_plain_oz(cli, corpus, traced, tmp_path):
    outcome = cli("warmstart", traced[0], "--features", "llvm", "--out", tmp_path / "p", "--json")
    assert outcome.json["agreement"] == 1
    assert "warning" not in outcome.err.lower()
    policy = load_policy(tmp_path / "p")
    assert policy.features == feature_set("llvm")
    assert "nested_inlines" in policy.unused  # it varies in the shipped vocabulary, but not here
    assert policy.provenance["cloning"]["gradient_norm"] > 0
    result = cli("evaluate", corpus, "--policy", tmp_path / "p", "--json").json
    (evaluation,) = result["evaluations"].values()
    assert abs(evaluation["total"]["linked_percent"]) <= 0.3


def test_stray_label_buckets_change_nothing(cli, traced, tmp_path):
    shutil.copytree(traced[1], tmp_path / "stray")
    for name, text in zip(NOT_INPUTS, ("0\n1\n", "0\n1\n", "nan\n"), strict=True):
        (tmp_path / "stray" / f"{name}.buckets").write_text(text)
    policies = []
    for folder in (traced[1], tmp_path / "stray"):
        flags = ("--vocab", folder, "--out", tmp_path / "p", "--gin_bindings", "Network.hidden=[7]")
        assert cli("warmstart", traced[0], *flags, *QUICK).status == 0
        policies.append(load_policy(tmp_path / "p"))
    assert policies[1].features == feature_set("extended")
    assert policies[1].layers[0].bias.shape == (7,)
    np.testing.assert_array_equal(policies[0].layers[0].kernel, policies[1].layers[0].kernel)


@pytest.mark.parametrize("name", ["callee_users", "is_caller_avail_external", "callee_loads"])
def test_a_missing_vocabulary_stops_at_once_and_is_named(cli, traced, tmp_path, name):
    shutil.copytree(traced[1], tmp_path / "v")
    (tmp_path / "v" / f"{name}.buckets").unlink()
    outcome = cli("warmstart", traced[0], "--vocab", tmp_path / "v", "--out", tmp_path / "p")
    assert (outcome.status, (tmp_path / "p").exists()) == (1, False)
    assert outcome.err.startswith(f"error: feature '{name}' has no vocabulary")


def test_features_that_the_trace_lacks_are_named(cli, corpus, tmp_path):
    trace(corpus, tmp_path / "t")
    outcome = cli("warmstart", tmp_path / "t", "--features", "extended", "--out", tmp_path / "p")
    assert outcome.status == 1
    assert "callee_loads" in outcome.err
    assert "trace CORPUS --features extended" in outcome.err


def test_a_loss_that_is_not_finite_keeps_the_last_good_policy(cli, traced, tmp_path):
    flags = [part for binding in SLOW_EXPLOSION for part in ("--gin_bindings", binding)]
    outcome = cli("warmstart", traced[0], "--out", tmp_path / "p", *flags)
    assert outcome.status == 1
    assert "the loss was not finite" in outcome.err
    assert "The last good policy is in" in outcome.err
    assert load_policy(tmp_path / "p").is_finite

    before = (tmp_path / "p" / "arrays.npz").read_bytes()
    with configured(gin_bindings=SLOW_EXPLOSION), pytest.raises(DivergedError, match="is kept"):
        warmstart(traced[0], tmp_path / "p", seed=1)
    assert (tmp_path / "p" / "arrays.npz").read_bytes() == before


def test_the_optimisers_controls_apply_inside_the_agent(examples):
    policy, inputs, labels = examples
    bindings = [
        "Cloning.steps = 20",
        "hidden_1/Optimiser.learning_rate = 0",
        "Constraint.max_norm = 0.5",
        "Constraint.include = ['hidden_0']",
        "Clipping.global_norm = 0.001",
    ]
    with configured(gin_bindings=bindings):
        cloned = clone(policy, inputs, labels, 0)
    np.testing.assert_array_equal(cloned.layers[1].kernel, policy.layers[1].kernel)
    assert np.linalg.norm(cloned.layers[0].kernel, axis=0).max() <= 0.5001
    assert cloned.provenance["cloning"]["clipped_gradient_norm"] == pytest.approx(0.001, rel=1e-3)


def test_a_long_trace_is_sampled_evenly(tmp_path):
    rows = np.arange(20_000, dtype=np.float32).reshape(40, 500, 1)
    episodes = [Episode("m", r, r[:, 0] % 2 > 0, r[:, 0] % 2 > 0) for r in rows]
    write_trace(tmp_path / "t", [Feature("a")], episodes)
    values, labels = _sample(TraceReader(tmp_path / "t"), [Feature("a")], 2000, 0)
    assert len(np.unique(values)) == len(values) == 2000
    np.testing.assert_array_equal(labels, values[:, 0] % 2 > 0)
    assert np.histogram(values, 4, (0, 20_000))[0].min() > 430
