"""The shipped policy in each kind of build, on test projects, linked as pretraining links them."""

from __future__ import annotations

from benchmarks.bench import Bench, table
from compiler_opt.learn.pretraining.corpus import builds_of
from compiler_opt.learn.pretraining.workspace import Workspace
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.llvm import find_llvm

POLICIES = ("pretrained-1", "pretrained")
_PROJECTS = {
    "Os": "jsonnet marisa lua",
    "library": "jsonnet marisa lua",
    "thumb": "jsonnet lua",
    "riscv": "jsonnet lua",
    "wasm": "marisa",  # jsonnet needs file streams, and Lua setjmp
}


def measure(bench: Bench) -> str:
    llvm, folder, lines = find_llvm(), bench.out / "kinds", []
    for kind, names in _PROJECTS.items():
        projects = builds_of(llvm, folder / "corpora", {kind: names})
        workspace = Workspace(folder / kind, [], projects)
        found = [workspace.evaluate(load_policy(name), projects) for name in POLICIES]
        growth = max((frame.policy - frame.heuristic for frame in found[-1].frames), default=0)
        lines.append([kind, *map(_savings, found), growth])
    return table(["kind", *(f"`{name}`" for name in POLICIES), "largest growth of a frame"], lines)


def _savings(evaluation: Evaluation) -> str:
    if evaluation.link_errors or evaluation.set_aside:
        raise SystemExit(f"a build failed: {evaluation.link_errors or evaluation.set_aside}")
    return ", ".join(
        f"{project.name.rpartition('-')[0]} {project.linked_percent:.2f}"
        for project in evaluation.projects
    )
