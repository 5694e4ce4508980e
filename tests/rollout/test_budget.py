"""The budget, against a plain model of it."""

import contextlib
import random

import pytest

from compiler_opt.rollout.budget import Budget, Clock, Overdrawn


@pytest.mark.parametrize("seed", range(30))
def test_it_grants_exactly_what_is_neither_spent_nor_reserved(seed):
    chance = random.Random(seed)
    total = chance.randrange(300)
    budget, granted, reserves = Budget(total), 0, []
    for _ in range(100):
        action, amount = chance.choice(["spend", "reserve", "release"]), chance.randrange(40)
        free = max(total - granted - sum(size for size, _ in reserves), 0)
        assert budget.left == free
        if action == "reserve":
            reserves.append((amount, block := contextlib.ExitStack()))
            block.enter_context(budget.reserving(amount))
        elif action == "release" and reserves:
            reserves.pop()[1].close()
        elif amount > free:
            with pytest.raises(Overdrawn):
                budget.spend(amount)
        else:
            budget.spend(amount)
            granted += amount
        assert budget.spent == granted <= total


def test_a_block_that_fails_leaves_the_budget_as_it_was():
    budget = Budget(10)
    with pytest.raises(Overdrawn), budget.reserving(8):
        budget.spend(3)
    with pytest.raises(KeyboardInterrupt), budget.uncounted():
        budget.spend(50)
        raise KeyboardInterrupt
    assert (budget.total, budget.spent, budget.left) == (10, 0, 10)


def test_a_limit_on_time_becomes_compiles_at_the_measured_pace(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    budget = Budget(10_000, Clock(minutes=2))
    budget.clock.kept = 45
    with budget.timing():
        budget.spend(40)
        now[0] += 20
    assert budget.left == 9960, "nothing changes under a stage's feet"
    budget.review()
    assert 95 <= budget.left <= 110, "55 seconds, at two compiles each, less a margin"
    now[0] += 60
    budget.review()
    assert (budget.left, budget.reach) == (0, 40)
    with budget.uncounted():
        assert budget.left > 10_000
