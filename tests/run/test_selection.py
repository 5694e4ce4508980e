"""The score by which checkpoints are chosen."""

import pytest

from compiler_opt import hyperparameters
from compiler_opt.rollout.objective import LINKED, OBJECT
from compiler_opt.rollout.savings import Evaluation, Saving
from compiler_opt.run.best import selection_score


def score(*linked, objective=LINKED):
    """For projects of 10,000 linked bytes that now have these, and whose objects lost 7 each."""
    projects = tuple(Saving("p", 1, 20_000, 19_993, 10_000, size) for size in linked)
    return selection_score(Evaluation(projects), objective)


def test_without_growth_it_is_the_bytes_saved():
    assert score(10_000, 10_000) == 0
    assert score(9_000, 9_900) == pytest.approx(1_100)
    assert score(9_000, 12_000, objective=OBJECT) == pytest.approx(14)


def test_growth_counts_once_within_the_tolerance_and_fifty_times_more_beyond():
    assert score(10_010) == pytest.approx(-10)
    assert score(10_030) == pytest.approx(-30 - 50 * 20)
    with hyperparameters.configured([], ["Training.growth_tolerance = 0.3"]):
        assert score(10_030) == pytest.approx(-30)


def test_the_smallest_total_loses_if_it_makes_a_project_grow():
    assert score(8_000, 10_100) < 0 < score(9_900, 10_000)
