"""`run` with a larger budget, and how much of a tuning survives a later release."""

from __future__ import annotations

import dataclasses

from benchmarks.bench import Bench, by_project, linked, table
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.corpus.download import Archive
from compiler_opt.corpus.extract import extract_units
from compiler_opt.toolchain.llvm import find_llvm

_COMPILES = 5000
_LATER = Archive(
    "marisa-trie",
    "marisa_trie-1.3.1.tar.gz",
    "97107fd12f30e4f8fea97790343a2d2d9a79d93697fe14e1b6f6363c984ff85b",
)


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
    runs = table(["split", "compiles", "plugin", "by project", "release mode"], rows)
    return f"{runs}\n{survival(bench)}"


def survival(bench: Bench) -> str:
    tuned_on, later = bench.corpus("marisa"), bench.out / "corpora" / "marisa-later"
    if not later.exists():
        project = dataclasses.replace(public_projects(["marisa"])[0], archive=_LATER)
        clang = str(find_llvm().clang)
        commands = project.commands().items()
        extract_units([Unit(project.folder, (clang, *c), "marisa", s) for s, c in commands], later)
    bench.train(
        "tune-marisa", tuned_on, "--policy", "pretrained", "--compiles", 300, command="tune"
    )
    policies = ["pretrained", bench.run_folder("tune-marisa")]
    rows = []
    for label, corpus in (("1.2.1, which was tuned", tuned_on), ("1.3.1", later)):
        before, after = map(linked, bench.evaluate(f"survival-{corpus.name}", corpus, policies))
        rows.append([label, f"{before:.2f}", f"{after:.2f}", f"{after - before:+.2f}"])
    return table(["marisa-trie", "`pretrained`", "tuned, 300 compiles", "gain"], rows)
