"""Each learner on one project, at equal compiles. It is quick beside `learning`."""

from __future__ import annotations

from benchmarks.bench import Bench, linked, table

_COMPILES = 300
_PROJECT = "fasttext"


def measure(bench: Bench) -> str:
    def saving(algorithm: str, name: str, *start: object) -> str:
        flags = ["--algorithm", algorithm, "--features", "llvm", "--compiles", _COMPILES, *start]
        run = bench.train(f"learners-{algorithm}-{name}", bench.corpus(_PROJECT), *flags)
        return f"{linked(run['evaluation']):.2f} ({run['compiles']})"

    first = {name: saving(name, "first") for name in ("es", "counterfactual", "ppo")}
    trained = bench.run_folder("learners-counterfactual-first")
    rows = [
        [f"`{name}`", cell, "" if name == "ppo" else saving(name, "more", "--from", trained)]
        for name, cell in first.items()
    ]
    return table(["algorithm", "from nothing", "from `counterfactual`'s result"], rows)
