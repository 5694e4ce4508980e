"""`run` with a larger budget."""

from __future__ import annotations

from benchmarks.bench import Bench, by_project, linked, table

_COMPILES = 5000


def measure(bench: Bench) -> str:
    rows = []
    for split in ("train", "test"):
        run = bench.train(
            f"run-{split}", bench.corpus(split), "--compiles", _COMPILES, command="run"
        )
        evaluation = run["training"]["evaluation"]
        saved = [
            f"{linked(evaluation):.2f}",
            by_project(evaluation),
            f"{linked(run['release']):.2f}",
        ]
        rows.append([split, f"{run['training']['compiles']:,}", *saved])
    return table(["split", "compiles", "plugin", "by project", "release mode"], rows)
