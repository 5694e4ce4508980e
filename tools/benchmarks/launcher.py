"""The launcher against the plugin, with the same policy: build time, objects and bytes."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path

from benchmarks.bench import Bench, table
from benchmarks.sources import compile_variants
from compiler_opt.corpus.catalogue import PublicProject, public_projects
from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.link.partial import partial_link
from compiler_opt.toolchain.link.replay import run_link
from compiler_opt.toolchain.llvm import find_llvm

_POLICY = "pretrained-llvm-1"
_PROJECTS = ("fasttext", "cmark")  # C++ and C, from the train split
_VARIANTS = ("plain", "plugin", "launcher")


def measure(bench: Bench) -> str:
    rows = {
        project.name: bench.remember(
            f"launcher-{project.name}", functools.partial(_project, bench, project)
        )
        for project in public_projects(_PROJECTS)
    }
    rows["all"] = {key: sum(row[key] for row in rows.values()) for key in next(iter(rows.values()))}
    return table(
        [
            *("project", "plugin, CPU s", "launcher, CPU s", "ratio", "equal objects"),
            *("saved by the plugin", "by the launcher"),
        ],
        [
            [
                name,
                *(f"{row[f'{variant} seconds']:.1f}" for variant in _VARIANTS[1:]),
                f"{row['launcher seconds'] / row['plugin seconds']:.3f}",
                f"{row['equal']} of {row['objects']}",
                *(f"{1 - row[f'{v} bytes'] / row['plain bytes']:.2%}" for v in _VARIANTS[1:]),
            ]
            for name, row in rows.items()
        ],
    )


def _project(bench: Bench, project: PublicProject) -> dict[str, float]:
    plugin = bench.command("plugin", _POLICY, "--out", bench.out / "plugins" / f"{_POLICY}.so")
    launcher = bench.command("launcher", _POLICY, "--out", bench.out / "plugins" / "policy-cc")
    flags = {"plain": [], "plugin": [f"-fpass-plugin={plugin['path']}"], "launcher": []}
    with tempfile.TemporaryDirectory() as scratch:
        built = compile_variants(project, flags, Path(scratch), {"launcher": launcher["path"]})
        pairs = zip(built["plugin"].paths, built["launcher"].paths, strict=True)
        equal = [ours.read_bytes() == theirs.read_bytes() for ours, theirs in pairs]
        row: dict[str, float] = {"equal": sum(equal), "objects": len(equal)}
        for name, objects in built.items():
            row[f"{name} seconds"] = objects.cpu_seconds
            inputs = {path.name: path.read_bytes() for path in objects.paths}
            linked = run_link(find_llvm(), partial_link(name, list(inputs), "all"), inputs, {})
            row[f"{name} bytes"] = Elf(linked.binary).text_bytes()
    return row
