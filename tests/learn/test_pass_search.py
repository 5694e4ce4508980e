"""The search for passes: its credit, its planning, what it learns, and the network's fit."""

import random

import numpy as np
import pytest

from compiler_opt.attribution.pass_credit import Sizes, clusters
from compiler_opt.features.functions import FUNCTION_FEATURES, INSTRUCTIONS
from compiler_opt.features.quantiles import vocabulary_of
from compiler_opt.features.vocab import vocab
from compiler_opt.features.vocabulary import load_vocabulary
from compiler_opt.learn.passes.fit import Fitting, fit_passes
from compiler_opt.learn.passes.planning import Subject, offers_of, plan
from compiler_opt.learn.passes.prospects import Experience, prospects_of
from compiler_opt.learn.passes.samples import read_samples, write_samples
from compiler_opt.learn.passes.trials import Measured
from compiler_opt.policy.passes import Function
from compiler_opt.toolchain.knobs import families, parse_knob
from compiler_opt.toolchain.survey import Visit

KNOBS = (*families("code", "skip"), *families("code", "set"))
COLUMNS = [feature.name for feature in FUNCTION_FEATURES]


def prospects(name, knobs=KNOBS, loops=0, targets=()):
    features = np.zeros(len(FUNCTION_FEATURES), np.float32)
    features[[INSTRUCTIONS, COLUMNS.index("loops")]] = 100, loops
    features[[COLUMNS.index(target) for target in targets]] = 1
    return list(prospects_of(Visit("code", name, 1, features, knobs), frozenset(), {}))


def offers(own, experience, count, reach=(), modules=()):
    first = own[0]
    reach = frozenset([first.key, *reach])
    subject = Subject(Function.of(first.visit), first.key, reach, frozenset(modules))
    return list(offers_of(subject, [(p, experience.outlook(p, 0)) for p in own], count))


def test_a_function_is_credited_with_the_callers_that_it_moved_into():
    before = Sizes({1: 100, 2: 40, 3: 50, 4: 70}, {}, {1: 8})
    after = Sizes({1: 130, 3: 44, 4: 90}, {1: [2]}, {1: 16})
    reach = {2: frozenset([2]), 3: frozenset([3])}
    found = clusters(before, after, reach, before.holders())
    assert [(c.tried, c.gain, c.deepens) for c in found] == [((2,), 10, True), ((3,), 6, False)]


@pytest.mark.parametrize("seed", range(10))
def test_no_two_functions_in_a_trial_bear_on_one_symbol(seed):
    chance, experience = random.Random(seed), Experience()
    given = [
        offer
        for name in "abcdefghijkl"
        for offer in offers(
            prospects(name), experience, 3, chance.sample(range(9), 2), [(0, chance.randrange(3))]
        )
    ]
    trials = plan(given, 3, chance.randrange(4))
    assert len(trials) == 3
    for trial in trials:
        reached = [key for offer in trial.offers for key in offer.subject.reach]
        assert len(reached) == len(set(reached)) > 0
        for offer in trial.offers:
            topics = [parse_knob(prospect.knob).topic for prospect in offer.prospects]
            assert len(topics) == len(set(topics)) > 1


def test_trying_knobs_together_finds_the_good_one_in_far_fewer_trials():
    needed = []
    for seed in range(20):
        good, *bad = random.Random(seed).sample(KNOBS, 3)
        worth, own, experience = {good: 6, **dict.fromkeys(bad, -4)}, prospects("f"), Experience()
        for count in range(1, len(KNOBS)):
            tried = offers(own, experience, 1)[0].prospects
            gain = sum(worth.get(prospect.knob, 0) for prospect in tried)
            if gain > 0:
                needed.append(count)
                break
            experience.note(tried, 0, gain)
            experience, saved = Experience(), experience.saved()
            experience.restore(saved)
    assert len(needed) == 20 and np.mean(needed) < len(KNOBS) / 2 / 3


def test_the_network_learns_from_traces_which_functions_a_knob_helps(tmp_path):
    good, bad = "code:skip:early-machinelicm", "code:skip:machine-cse"
    chance, paths = random.Random(0), [tmp_path / f"{name}.tfrecord" for name in "abcd"]
    for path in paths:
        measured = []
        for _ in range(200):
            loops = chance.randrange(2)
            tried = prospects("f", chance.sample([good, bad, *KNOBS[:4]], 2), loops)
            worth = {good: 8 if loops else -6, bad: -4}
            gain = sum(worth.get(prospect.knob, 0) for prospect in tried)
            measured.append(Measured(tuple(tried), frozenset(), gain))
        write_samples(path, measured)
    vocab(paths, tmp_path / "vocab")
    vocabulary = load_vocabulary(tmp_path / "vocab", FUNCTION_FEATURES)
    fitting = Fitting(steps=200, batch=128, learning_rate=0.05, decay=0.5)
    network = fit_passes(read_samples(paths), [*"abcd"], vocabulary, fitting)

    values = np.stack([prospects("f", loops=loops)[0].visit.features for loops in (0, 1)])
    assert bad not in network.chooses
    assert (network.scores(values)[:, network.chooses.index(good)] > 0).tolist() == [False, True]
    rates = dict(zip(network.ranks, network.rates(values)[1], strict=True))
    assert max(rates, key=lambda knob: rates[knob][0]) == good
    assert rates[bad][1] > 5 * rates[KNOBS[0]][1]


def test_a_knob_is_chosen_only_for_the_targets_where_it_pays_steadily(tmp_path):
    knob, paths = "code:skip:machine-cse", []
    # By target: what it saves in each of five projects. RISC-V gains on the mean, by luck.
    worth = {("arm",): [6] * 5, ("arm", "thumb1"): [-6] * 5, ("riscv",): [9, 9, 9, -8, -8]}
    for targets, gains in worth.items():
        for gain in gains:
            paths.append(tmp_path / f"{len(paths)}.tfrecord")
            tried = (tuple(prospects("f", [knob], n % 2, targets)) for n in range(30))
            write_samples(paths[-1], [Measured(own, frozenset(), gain) for own in tried])
    samples, fitting = read_samples(paths), Fitting(steps=150, batch=64, learning_rate=0.1)
    vocabulary = vocabulary_of(FUNCTION_FEATURES, samples.values)
    network = fit_passes(samples, [*"abcde"] * 3, vocabulary, fitting)
    values = np.stack([prospects("f", targets=t)[0].visit.features for t in [*worth, ("wasm",)]])
    assert (network.scores(values)[:, 0] > 0).tolist() == [True, False, False, False]
    assert network.chooses == (knob,)
