"""Bytes saved against compiles, for the heuristic, a raised threshold, and each learner."""

from __future__ import annotations

import statistics
from typing import Any

from benchmarks import plain
from benchmarks.bench import SEEDS, Bench, by_project, linked, table
from benchmarks.plot import Series, plot

THRESHOLD = ("-mllvm", "-inline-threshold=15")
_MARKS = (500, 1000, 2000)


def measure(bench: Bench) -> str:
    rows, lines = [], []
    for split, features, algorithm, seeds in (
        ("train", "extended", "counterfactual", SEEDS),
        ("train", "llvm", "counterfactual", SEEDS),
        ("train", "llvm", "ppo", SEEDS[:1]),
        ("train", "llvm", "es", SEEDS[:1]),
        ("test", "extended", "counterfactual", SEEDS),
    ):
        runs = [bench.learn(split, features, seed, algorithm) for seed in seeds]
        median = sorted(runs, key=lambda run: linked(run["evaluation"]))[len(runs) // 2]
        name = f"{algorithm.replace('ppo', 'PPO')}, {features}"
        worst = min(p["linked_percent"] for run in runs for p in run["evaluation"]["projects"])
        rows.append(
            [
                split,
                name,
                *(f"{statistics.median(best_by(run, n) for run in runs):.2f}" for n in _MARKS),
                ", ".join(f"{linked(run['evaluation']):.2f}" for run in runs),
                f"{median['evaluation']['total']['object_percent']:.2f}",
                f"{worst:.2f}",
                by_project(median["evaluation"]),
            ]
        )
        if split == "train":
            counts = [0, *(point["compiles"] for point in median["curve"]), _MARKS[-1]]
            lines.append(Series(name, [(n, best_by(median, n)) for n in counts]))
    for split in ("train", "test"):
        saved, saved_objects = _threshold_saving(bench, split)
        cells = [*[f"{saved:.2f}"] * len(_MARKS), "", f"{saved_objects:.2f}", "", ""]
        rows.append([split, f"`{THRESHOLD[1]}`", *cells])
        if split == "train":
            lines.append(Series(THRESHOLD[1], [(0, saved), (_MARKS[-1], saved)], dashed=True))
    lines.append(Series("heuristic (plain -Oz)", [(0, 0), (_MARKS[-1], 0)], dashed=True))
    (bench.out / "curve.svg").write_text(plot(lines, "compiles", "linked bytes saved, train split"))
    headings = ["split", "policy", *(f"at {n:,}" for n in _MARKS), "each seed", "object"]
    rows.sort(key=lambda row: row[0] != "train")
    return table([*headings, "worst project", "median seed, by project"], rows)


def best_by(run: Any, compiles: int) -> float:
    """The saving of the policy that a run would have delivered after this many compiles."""
    bests = [p["linked_percent"] for p in run["curve"] if p["best"] and p["compiles"] <= compiles]
    return bests[-1] if bests else 0.0


def _threshold_saving(bench: Bench, split: str) -> list[float]:
    corpus = bench.corpus(split)
    before, after = bench.remember(
        f"{split}-threshold", lambda: [plain.sizes(corpus), plain.sizes(corpus, THRESHOLD)]
    )
    return [100 * (1 - new / old) for old, new in zip(before, after, strict=True)]
