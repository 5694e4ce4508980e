"""Link-time inlining and other processors, each in its own bytes."""

from __future__ import annotations

from benchmarks.bench import Bench, table

_BUILDS = 16
_NEWLIB = "--flags=-isystem/usr/include/newlib"


def measure(bench: Bench) -> str:
    rows = []
    for name, project, modules, flags in (
        ("ThinLTO", "marisa", 9, ["--lto", "thin"]),
        ("full LTO", "marisa", 1, ["--lto", "full"]),
        ("aarch64-linux-gnu", "marisa", 9, ["--target", "aarch64-linux-gnu"]),
        ("thumbv7em-none-eabi", "cmark", 34, ["--target", "thumbv7em-none-eabi", _NEWLIB]),
    ):
        label = f"{project}-{flags[1]}"
        corpus = bench.corpus(label, project, *flags)
        run = bench.train(label, corpus, "--features", "extended", "--compiles", _BUILDS * modules)
        total = run["evaluation"]["total"]
        sizes = [f"{total[key]:,}" for key in ("heuristic_linked", "policy_linked")]
        rows.append([name, project, run["compiles"], *sizes, f"{total['linked_percent']:.2f}"])
    return table(["build", "project", "compiles", "heuristic", "policy", "saved"], rows)
