import numpy as np
import pytest
from rounds import ONE_CALL_EACH, round_of
from support import constant_policy, make_corpus

from compiler_opt.attribution.module_cost import ModuleCost
from compiler_opt.hyperparameters import configured
from compiler_opt.learn.learners.ppo import PpoLearner, advantages, soften
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.rollout.objective import LINKED, OBJECT, OBJECTIVES


def test_it_learns_to_inline_what_saves_bytes(builder, llvm, random_policy, tmp_path):
    corpus = make_corpus(tmp_path, llvm, {"p": {"a.c": ONE_CALL_EACH}})
    policy = constant_policy(random_policy(), -0.5)
    learner, sizes = PpoLearner(policy), []
    for seed in range(4):
        round_ = round_of(builder, corpus, policy, 12, seed)
        sizes.append(round_.builds[0].linked_bytes)
        policy, _ = learner.improve(round_)
        assert builder.budget.left == 0
    final = round_of(builder, corpus, policy, 0).builds[0]
    assert final.compiled[0].decisions.sites["inline"].all()
    assert final.linked_bytes < sizes[0]


def test_a_restored_learner_goes_on_exactly_under_the_optimisers_controls(
    builder, corpus, random_policy
):
    start = random_policy()
    with configured(gin_bindings=["hidden_1/Optimiser.learning_rate=0", "Clipping.l2_norm=1e-3"]):
        learner, resumed = PpoLearner(start), PpoLearner(start)
    policy, figures = learner.improve(round_of(builder, corpus, start, 8))
    np.testing.assert_array_equal(policy.layers[1].kernel, start.layers[1].kernel)
    assert 0 < figures["clipped_gradient_norm"] < 3e-3 < figures["gradient_norm"]
    assert 0 < figures["ppo/explored"] < 0.7

    resumed.restore(learner.state())
    one, other = (x.improve(round_of(builder, corpus, policy, 9, 1)) for x in (learner, resumed))
    assert builder.budget.left == 1
    assert one[1] == other[1]
    np.testing.assert_array_equal(one[0].layers[0].kernel, other[0].layers[0].kernel)
    assert not np.array_equal(one[0].layers[0].kernel, policy.layers[0].kernel)
    assert learner.improve(round_of(builder, corpus, policy, 1)) == (policy, {})


def test_a_loss_that_is_not_finite_keeps_the_last_good_policy(cli, corpus, random_policy, tmp_path):
    save_policy(random_policy(), tmp_path / "start")
    flags = ("--algorithm", "ppo", "--from", tmp_path / "start", "--compiles", 40)
    explode = ("--gin_bindings", "Optimiser.learning_rate = 1e30")
    outcome = cli("train", corpus, *flags, *explode, "--out", tmp_path / "run")
    assert outcome.status != 0
    assert "finite" in outcome.out + outcome.err
    assert load_policy(tmp_path / "run").is_finite


def test_softening_explores_enough_and_changes_no_choice(random_policy, heuristic_decisions):
    policy = random_policy()
    policy.layers[-1].kernel[:] *= 1000
    values = np.concatenate([log.select(policy.used_names) for log in heuristic_decisions])
    before = policy.scores(values)
    after = soften(policy, before, 0.2).scores(values)
    np.testing.assert_array_equal(after > 0, before > 0)
    assert 0.2 <= np.mean(1 / (1 + np.exp(np.abs(after)))) < 0.25


def test_a_rollout_is_compared_with_the_others():
    assert advantages([100, 106, 112], 9) == [3, 0, -3]


def test_a_shared_function_is_charged_once_over_its_modules(builder, corpus, random_policy):
    shop = round_of(builder, corpus, constant_policy(random_policy(), -1), 0).builds[0]

    def charged(objective):
        cost = ModuleCost(shop, OBJECTIVES[objective], {})
        return sum(cost(index, module) for index, module in enumerate(shop.compiled))

    assert charged("object") == shop.object_bytes
    merged = sum(OBJECT.costs(shop).values()) - sum(LINKED.costs(shop).values())
    assert merged > 0
    assert shop.object_bytes - charged("linked") == pytest.approx(merged, rel=0.05)
