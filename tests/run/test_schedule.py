"""How one budget is divided among the stages."""

import random
from pathlib import Path

import pytest

from compiler_opt.corpus.format import Project
from compiler_opt.learn.sampling import make_plan
from compiler_opt.rollout.linking import count_modules
from compiler_opt.run.schedule import (
    Claim,
    Standing,
    default_compiles,
    next_stage,
    release_compiles,
)
from compiler_opt.toolchain.module import Module

CLAIMS = {"train": Claim(20, trial=30), "once": Claim(10, once=True), "tune": Claim(11)}
NEW, DONE = Standing(), Standing(steps=1, spent=10)


def tried(rate, **more):
    return Standing(steps=2, spent=40, rate=rate, **more)


@pytest.mark.parametrize(
    ("train", "once", "tune", "left", "chosen"),
    [
        (NEW, NEW, NEW, 100, "train"),
        (Standing(1, 20), NEW, NEW, 100, "train"),  # its trial is not over
        (tried(500), NEW, NEW, 100, "once"),
        (tried(500), DONE, NEW, 100, "tune"),
        (tried(500), DONE, tried(400), 100, "train"),
        (tried(300), DONE, tried(400), 100, "tune"),
        (tried(500), DONE, tried(400), 19, "tune"),  # all that is still affordable
        (tried(500), DONE, tried(400), 10, None),
        (tried(500, idle=8), DONE, tried(0), 100, "tune"),
        (tried(500, idle=8), DONE, tried(9, idle=8), 100, None),
        (tried(0), DONE, tried(9, starved=True), 100, "train"),
        (tried(0.9, idle=3), DONE, tried(0.1, idle=2), 100, "tune"),  # they take turns
    ],
)
def test_the_next_stage(train, once, tune, left, chosen):
    standings = {"train": train, "once": once, "tune": tune}
    assert next_stage(CLAIMS, standings, left, patience=8) == chosen


def test_a_rate_is_in_bytes_for_a_build_and_halves_without_a_gain():
    first = NEW.after(gain=600, compiles=30, build=10)
    second = first.after(gain=0, compiles=30, build=10)
    assert (first.rate, first.idle, second.rate, second.idle) == (200, 0, 100, 1)


@pytest.mark.parametrize("seed", range(60))
def test_what_is_kept_for_release_mode_pays_for_a_build(seed):
    chance = random.Random(seed)
    training, validation = chance.randint(1, 20), chance.randint(1, 300)
    compiles = chance.randint(10, 3000)
    kept = release_compiles(compiles, validation)
    projects = [
        [Project("p", (Module("m", Path("m.bc"), ()),) * modules)]
        for modules in (training, validation)
    ]
    assert count_modules(make_plan(*projects, compiles - kept, seed).judged) <= kept < compiles / 2


@pytest.mark.parametrize(("size", "builds"), [(0, 150), (800_000, 50), (10**9, 30)])
def test_a_small_program_gets_more_builds_by_default(size, builds):
    assert default_compiles(7, size) == 7 * builds
