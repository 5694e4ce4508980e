"""The plain progress line, and the totals of bars."""

import math
import re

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


@pytest.mark.parametrize(
    "command", [("adapt",), ("tune", "--policy", "pretrained", "--compiles", 40)], ids=str
)
def test_no_bar_passes_its_total_or_comes_back_with_another(
    cli, corpus, tmp_path, monkeypatch, command
):
    monkeypatch.setattr(progress, "_PLAIN_LINE_SECONDS", 0)
    outcome = cli(*command, corpus, "--out", tmp_path / "run")
    counts = re.findall(r"(?m)^([a-z ]+): (\d+)/(\d+)", outcome.err)
    assert outcome.status == 0 and counts
    assert [(name, done) for name, done, total in counts if int(done) > int(total)] == []
    bars = {(name, total) for name, _, total in counts}
    assert len(bars) == len(dict(bars))
