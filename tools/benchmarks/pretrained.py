"""The shipped policies on the test split, which took no part in making them."""

from __future__ import annotations

from benchmarks.bench import Bench, by_project, linked, table

POLICIES = ("pretrained", "pretrained-llvm")


def measure(bench: Bench) -> str:
    rows = []
    for label, name, fetch_flags, flags in (
        ("clang 22", "test", [], []),
        ("`--icf none`", "test", [], ["--icf", "none"]),
        ("clang 19", "test-19", ["--clang", "clang-19"], ["--clang", "clang-19"]),
        ("AArch64", "test-aarch64", ["--target", "aarch64-linux-gnu"], []),
    ):
        corpus = bench.corpus(name, "test", *fetch_flags)
        found = bench.evaluate("-".join(["pretrained", name, *flags[1:]]), corpus, POLICIES, *flags)
        rows += [
            [label, f"`{policy}`", f"{linked(evaluation):.2f}", by_project(evaluation)]
            for policy, evaluation in zip(POLICIES, found, strict=True)
        ]
    return table(["build", "policy", "linked", "by project"], rows)
