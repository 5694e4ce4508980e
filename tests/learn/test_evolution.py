import numpy as np
import pytest
from rounds import ONE_CALL_EACH, round_of
from support import constant_policy, make_corpus, sample_sources

from compiler_opt.hyperparameters import configured
from compiler_opt.learn.learners.evolution import (
    EvolutionLearner,
    pair_weights,
    perturbed,
    sigma_for,
)
from compiler_opt.run.commands import train


def test_it_learns_to_inline_what_saves_bytes(builder, llvm, random_policy, tmp_path):
    corpus = make_corpus(tmp_path, llvm, {"p": {"a.c": ONE_CALL_EACH}})
    policy = constant_policy(random_policy(), -0.5)
    with configured(gin_bindings=["Es.pairs = 8"]):
        learner = EvolutionLearner(policy)
    before = round_of(builder, corpus, policy, 0).builds[0]
    for seed in range(3):
        policy, _ = learner.improve(round_of(builder, corpus, policy, 6, seed))
    after = round_of(builder, corpus, policy, 0).builds[0]
    assert after.compiled[0].decisions.sites["inline"].all()
    assert after.linked_bytes < before.linked_bytes


def test_it_keeps_to_the_budget_and_to_the_optimisers_controls(builder, corpus, random_policy):
    start = random_policy()
    with configured(gin_bindings=["hidden_1/Optimiser.learning_rate = 0", "Es.exploration = 0.3"]):
        learner = EvolutionLearner(start)
    # Too little for a pair of any whole project.
    policy, figures = learner.improve(round_of(builder, corpus, start, 3))
    assert figures["es/pairs"] >= 1 and builder.budget.left <= 1
    np.testing.assert_array_equal(policy.layers[1].kernel, start.layers[1].kernel)
    moved = np.abs(policy.layers[0].kernel - start.layers[0].kernel).max()
    assert moved == pytest.approx(0.5 * figures["es/sigma"], rel=0.01), "Adam's first step"
    assert learner.improve(round_of(builder, corpus, start, 0))[1] == {}


def test_an_interrupted_run_resumes_exactly(llvm, random_policy, tmp_path, monkeypatch):
    sources = {"parse.c": sample_sources("calc")["parse.c"]}
    corpus = make_corpus(tmp_path / "corpus", llvm, {"calc": sources})

    def trained(name):
        train(corpus, tmp_path / name, algorithm="es", start=random_policy(), compiles=14)
        with np.load(tmp_path / name / "state/checkpoint.npz") as state:
            return {k: state[k].tobytes() for k in state if k.startswith(("policy/", "learner/"))}

    def stop_after_one_iteration(self, round_):
        if self.state()["optimiser/0/0"]:
            raise KeyboardInterrupt
        return improve(self, round_)

    whole, improve = trained("whole"), EvolutionLearner.improve
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EvolutionLearner, "improve", stop_after_one_iteration)
        trained("parts")
    assert trained("parts") == whole


@pytest.mark.parametrize("share", [0.02, 0.2])
def test_the_noise_changes_the_wanted_share(random_policy, heuristic_decisions, share):
    policy, random = random_policy(), np.random.default_rng(0)
    values = np.concatenate([log.select(policy.used_names) for log in heuristic_decisions])
    sigma = sigma_for(policy, policy.preprocess(values), share, random)
    shapes = [array.shape for layer in policy.layers for array in (layer.kernel, layer.bias)]
    changed = [
        (perturbed(policy, noise, sigma).scores(values) > 0) != (policy.scores(values) > 0)
        for noise in ([random.standard_normal(s, np.float32) for s in shapes] for _ in range(40))
    ]
    assert share / 3 < np.mean(changed) < share * 3


def test_pairs_are_weighed_by_their_difference_and_a_failed_link_is_the_worst():
    np.testing.assert_allclose(pair_weights(np.array([[103.0, 100], [50, 54]])), [0.6, -0.8])
    assert not pair_weights(np.array([[7.0, 7]])).any()
    failures = np.array([[np.inf, 9], [9, np.inf], [np.inf, np.inf], [10, 30], [30, 10]])
    np.testing.assert_allclose(pair_weights(failures), [0.5, -0.5, 0, -0.5, 0.5])
