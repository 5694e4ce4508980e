"""The plain progress line."""

import math

import pytest

from compiler_opt import progress


@pytest.mark.parametrize(("within", "left"), [(math.inf, "33:00"), (80, "1:00"), (5, "0:00")])
def test_the_time_left_is_at_most_the_limit(monkeypatch, capsys, within, left):
    now = [0.0]
    monkeypatch.setattr(progress, "_enabled", True)
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.stage("tuning", 100, within=within) as stage:
        now[0] = 20.0
        stage.advance()
    assert capsys.readouterr().err.splitlines()[-1] == f"tuning: 1/100, {left} left"
