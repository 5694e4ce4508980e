"""How `run` divides its budget among training, the release-mode policy and tuning."""

import random
from pathlib import Path

import pytest

from compiler_opt.corpus.format import Project
from compiler_opt.learn.run.division import FEWEST_TUNING_BUILDS, Division, divide
from compiler_opt.learn.run.schedule import count_modules, make_plan
from compiler_opt.toolchain.module import Module


def test_a_usual_budget_trains_for_twelve_builds_and_a_large_one_leaves_tuning_forty():
    assert divide(2000, 100) == Division(training=1200, release_builds=2)
    assert divide(5000, 100) == Division(training=2000, release_builds=2)
    assert divide(10_000, 100) == Division(training=5800, release_builds=2)


def test_a_budget_too_small_to_tune_goes_to_training():
    assert divide(1500, 100) == Division(training=1400, release_builds=1)


def test_release_builds_are_counted_in_validation_modules():
    assert divide(5000, 10, validation=200) == Division(training=4600, release_builds=2)


@pytest.mark.parametrize("seed", range(200))
def test_the_parts_fit_and_tuning_gets_enough_or_nothing(seed):
    chance = random.Random(seed)
    build, validation = chance.randint(1, 300), chance.choice([0, chance.randint(1, 300)])
    selecting = validation or build
    compiles = chance.randint(5, 60) * selecting
    division = divide(compiles, build, validation)
    tuning = compiles - division.training - division.release_builds * selecting
    assert division.training > 0 and division.release_builds > 0
    assert tuning == 0 or (not validation and tuning >= FEWEST_TUNING_BUILDS * build)


@pytest.mark.parametrize("seed", range(60))
def test_what_training_leaves_pays_for_the_release_builds(seed):
    chance = random.Random(seed)
    training, validation = chance.randint(1, 20), chance.randint(1, 300)
    compiles = chance.randint(10, 3000)
    division = divide(compiles, training, validation)
    projects = [
        [Project("p", (Module("m", Path("m.bc"), ()),) * modules)]
        for modules in (training, validation)
    ]
    selecting = count_modules(make_plan(*projects, division.training, seed).judged)
    assert division.training + division.release_builds * selecting <= compiles
