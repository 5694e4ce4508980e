import dataclasses
import itertools

import numpy as np
import pytest

from compiler_opt.corpus.format import load_projects
from compiler_opt.evaluate import evaluate
from compiler_opt.features.quantiles import split_columns, vocabulary_of
from compiler_opt.features.spec import Feature
from compiler_opt.hyperparameters import configured
from compiler_opt.learn.fitting.groups import Groups, fewest_macs, macs
from compiler_opt.learn.fitting.morph import group_norms, prune
from compiler_opt.learn.shrink import _Search, fine_tune
from compiler_opt.policy.policy import new_policy
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.workers import Workers

FEATURES = (Feature("a"), Feature("b"), Feature("noise"), Feature("vector", shape=(3,)))
QUICK = ("Shrinking.fine_tuning_steps=400", "Shrinking.strength=0.1", "Shrinking.ramp=1.5")
FLAGS = [part for binding in QUICK for part in ("--gin_bindings", binding)]


def synthetic(seed=0, hidden=(12, 8)):
    values = np.random.default_rng(seed).normal(size=(2000, 6)).astype(np.float32)
    return new_policy(FEATURES, vocabulary_of(FEATURES, values), seed, hidden), values


def values_for(policy, values):
    return np.hstack([split_columns(FEATURES, values)[name] for name in policy.used_names])


@pytest.fixture(scope="module")
def original(random_policy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    save_policy(random_policy("llvm"), folder)
    return folder


def test_a_budget_is_met_and_the_result_is_real(cli, original, corpus, tmp_path):
    before = load_policy(original)
    budget = macs(before) // 40
    flags = (*FLAGS, "--gin_bindings", "Shrinking.ratio=7", "--max-macs", budget, "--json")
    result = cli("shrink", original, "--corpus", corpus, "--out", tmp_path / "s", *flags).json
    small = load_policy(tmp_path / "s")
    assert result["chosen"]["macs"] == macs(small) <= budget < result["candidates"][0]["macs"]
    assert result["dropped"]
    assert small.unused == before.unused | set(result["dropped"])
    assert min(result["compile_time"].values()) > 0

    measured = evaluate(corpus, [original, tmp_path / "s"]).evaluations.values()
    for row, evaluation in zip(("original", "chosen"), measured, strict=True):
        assert result[row]["linked_percent"] == evaluation.total.linked_percent
    checked = cli("check", tmp_path / "s")
    assert checked.status == 0, checked.err


def test_savings_count_from_the_plain_build_for_a_policy_with_passes(llvm, corpus):
    policy, projects = load_policy("pretrained"), load_projects([corpus], llvm)
    with open_pool(Workers(clang=llvm.clang)) as pool:
        search = _Search(Builder(pool, 1), policy, projects, np.random.default_rng(0))
        percent = search.measure(policy).linked_percent
    (evaluation,) = evaluate(corpus, policy).evaluations.values()
    assert policy.passes and percent == evaluation.total.linked_percent


def test_a_tolerated_loss_picks_the_smallest_within_it(cli, original, corpus, tmp_path):
    flags = (*FLAGS, "--gin_bindings", "Shrinking.ratio=12", "--cost", "params", "--max-loss", 1)
    outcome = cli("shrink", original, "--corpus", corpus, "--out", tmp_path / "s", *flags)
    assert outcome.status == 0, outcome.err
    rows = [line.split() for line in outcome.out.splitlines() if line.rstrip().endswith("%")]
    saving = {int(row[-6].replace(",", "")): float(row[-2].rstrip("%")) for row in rows}
    within = [size for size in saving if saving[max(saving)] - saving[size] <= 1]
    assert macs(load_policy(tmp_path / "s")) == min(within) < max(saving) / 10
    assert "processor time" in outcome.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--max-macs", 1), "a number from 4 to"),
        (("--max-macs", 10**9), "a number from 4 to"),
        (("--max-loss", "nan"), "from 0 to 100"),
        (("--gin_bindings", "Optimiser.learning_rate=1e30"), "the loss was not finite"),
    ],
)
def test_what_cannot_be_done_is_refused(cli, original, corpus, tmp_path, flags, message):
    outcome = cli("shrink", original, "--corpus", corpus, "--out", tmp_path / "s", *flags)
    assert (outcome.status, (tmp_path / "s").exists()) == (1, False)
    assert message in outcome.err


def test_a_policy_that_follows_the_heuristic_is_refused(cli, random_policy, corpus, tmp_path):
    save_policy(dataclasses.replace(random_policy(), follows_heuristic=True), tmp_path / "p")
    outcome = cli("shrink", tmp_path / "p", "--corpus", corpus, "--out", tmp_path / "s")
    assert "nothing to shrink" in outcome.err


@pytest.mark.parametrize("cost", ["flops", "params"])
def test_the_penalty_finds_the_features_that_matter(cost):
    policy, values = synthetic()
    wanted = values[:, 0] > values[:, 1]
    targets, random = wanted.astype(np.float32), np.random.default_rng(0)
    with configured(gin_bindings=["Shrinking.fine_tuning_steps=400"]):
        small = prune(policy, values, targets, 14, cost, random)
        small = fine_tune(small, values_for(small, values), targets, random)
    assert (small.used_names, macs(small) <= 14) == (["a", "b"], True)
    assert np.mean((small.scores(values_for(small, values)) > 0) == wanted) > 0.97


@pytest.mark.parametrize("hidden", [(), (12, 8)])
def test_even_a_frozen_network_reaches_its_budget(hidden):
    policy, values = synthetic(hidden=hidden)
    with configured(gin_bindings=["Optimiser.learning_rate=0", "Shrinking.ramp=100"]):
        small = prune(policy, values, values[:, 0] * 0, 1, "flops", np.random.default_rng(0))
    assert [len(layer.bias) for layer in small.layers] == [1] * len(policy.layers)
    assert macs(small) == fewest_macs(small)


@pytest.mark.parametrize("seed", range(5))
def test_removing_groups_is_the_same_as_zeroing_them(seed):
    policy, values = synthetic(seed)
    groups, random = Groups(policy), np.random.default_rng(seed)
    for alive in groups.alive:
        alive[random.permutation(len(alive))[: len(alive) // 2]] = False
    small = groups.without_dead(policy)
    for layer, mask in zip(policy.layers, groups.masks(), strict=True):
        layer.kernel[~mask] = 0
    assert macs(small) == groups.macs
    np.testing.assert_allclose(
        small.scores(values_for(small, values)), policy.scores(values), atol=1e-5
    )

    for level, weights in enumerate(groups.weights()):
        index, before = np.flatnonzero(groups.alive[level])[0], groups.macs
        groups.alive[level][index] = False
        assert before - groups.macs == weights[index]
        groups.alive[level][index] = True


def test_group_norms_against_numpy():
    policy, _ = synthetic()
    kernels = [layer.kernel for layer in policy.layers]
    features, *units = group_norms(kernels, Groups(policy).feature_of_row)
    expected = [np.linalg.norm(rows) for rows in np.split(kernels[0], [2, 4, 6])]
    np.testing.assert_allclose(features, expected, rtol=1e-5)
    for found, (into, out) in zip(units, itertools.pairwise(kernels), strict=True):
        np.testing.assert_allclose(
            found, np.linalg.norm(np.hstack([into.T, out]), axis=1), rtol=1e-5
        )
