"""Which modules a run builds, for corpora and budgets of every size."""

from pathlib import Path

import numpy as np
import pytest

from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.sampling import make_plan
from compiler_opt.rollout.linking import count_modules
from compiler_opt.toolchain.module import Module


def projects(*sizes):
    return [
        Project(f"p{p}", tuple(Module(f"{p}/{m}", Path(f"{p}/{m}.bc"), ()) for m in range(size)))
        for p, size in enumerate(sizes)
    ]


def names(batch):
    return [module.name for project in batch for module in project.modules]


def test_a_corpus_that_fits_is_built_whole():
    plan = make_plan(projects(40, 70), [], 2000, 0)
    assert plan.judges_its_batch
    assert plan.batch(3) == list(plan.judged) == projects(40, 70)


@pytest.mark.parametrize("seed", range(20))
def test_sampled_batches_are_bounded_and_cover_the_corpus(seed):
    random = np.random.default_rng(seed)
    corpus = projects(*random.integers(30, 400, random.integers(2, 9)))
    compiles = int(random.integers(40, 8 * count_modules(corpus) // 2))
    plan = make_plan(corpus, [], compiles, seed)
    assert count_modules(plan.judged) <= plan.batch_size <= compiles / 4
    seen, iteration = [], 0
    while len(seen) < count_modules(corpus):
        iteration += 1
        batch = plan.batch(iteration)
        assert 0 < count_modules(batch) <= plan.batch_size
        seen += names(batch)
    assert sorted(seen) == sorted(names(corpus))


def test_a_huge_corpus_costs_no_more_memory_with_a_huge_budget():
    assert make_plan(projects(5000), [], 10**6, 0).batch_size == 200


def test_a_budget_that_measures_nothing_is_refused():
    with pytest.raises(CompilerOptError, match="too few"):
        make_plan(projects(3), [], 3, 0)
