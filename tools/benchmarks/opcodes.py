"""Whether a histogram of the callee's opcodes helps."""

from __future__ import annotations

from benchmarks.bench import SEEDS, Bench, linked, table

_COMPILES = 140
_PROJECT = "fasttext"


def measure(bench: Bench) -> str:
    corpus, rows = bench.corpus(_PROJECT), []
    for name, optional in (("extended", []), ("extended and `callee_opcodes`", ["callee_opcodes"])):
        flags = ["--features", "extended", "--compiles", _COMPILES]
        flags += ["--gin_bindings", f"Features.optional = {optional}"]
        runs = [
            bench.train(f"opcodes-{len(optional)}-{seed}", corpus, *flags, "--seed", seed)
            for seed in SEEDS[:2]
        ]
        rows.append([name, ", ".join(f"{linked(run['evaluation']):.2f}" for run in runs)])
    return table(["features", f"{_PROJECT}, {_COMPILES} compiles, each seed"], rows)
