"""Each learner on one project, at equal compiles. It is quick beside `learning`."""

from __future__ import annotations

from benchmarks.bench import Bench, table
from benchmarks.learning import best_by

_COMPILES = 300
_MARKS = (100, 200)
_PROJECT = "fasttext"


def measure(bench: Bench) -> str:
    rows = []
    for algorithm in ("counterfactual", "ppo", "es"):
        flags = ["--algorithm", algorithm, "--features", "llvm", "--compiles", _COMPILES]
        run = bench.train(f"learners-{algorithm}", bench.corpus(_PROJECT), *flags)
        rows.append([f"`{algorithm}`", *(f"{best_by(run, n):.2f}" for n in _MARKS)])
    return table(["algorithm", *(f"at {n}" for n in _MARKS)], rows)
