"""Runs real inputs through programs built with a trained policy, beside plain -Oz."""

from __future__ import annotations

import hashlib
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, table
from benchmarks.sources import compile_variants, cpu_seconds
from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.llvm import find_llvm

_REPEATS = 5
# The files of Lua's own test suite whose output has no times, addresses or random seeds.
_LUA_TESTS = ("strings", "pm", "utf8", "tpack", "closure", "events", "goto", "vararg", "calls")
_FASTTEXT_FLAGS = ("-thread", "1", "-seed", "1", "-epoch", "4", "-bucket", "20000", "-verbose", "0")


def measure(bench: Bench) -> str:
    rows = []
    for name, split, workload in (("lua", "test", _lua), ("fasttext", "train", _fasttext)):
        found = bench.remember(
            f"runtime-{name}", lambda n=name, s=split, w=workload: _compare(n, bench.plugin(s), w)
        )
        plain, policy = found["plain"], found["policy"]
        if plain["output"] != policy["output"]:
            raise SystemExit(f"{name} gives different output when built with the policy")
        rows.append(
            [
                name,
                f"{plain['bytes']:,}",
                f"{policy['bytes']:,} ({100 * (policy['bytes'] / plain['bytes'] - 1):+.2f}%)",
                f"{plain['seconds']:.2f} s",
                f"{policy['seconds']:.2f} s ({policy['seconds'] / plain['seconds'] - 1:+.0%})",
                "identical",
            ]
        )
    return table(["program", "-Oz bytes", "policy", "-Oz CPU time", "policy", "output"], rows)


def _compare(name: str, plugin: Path, workload: Callable[[Path, Path], float]) -> Any:
    (project,) = public_projects([name])
    variants = {"plain": [], "policy": [f"-fpass-plugin={plugin}"]}
    with tempfile.TemporaryDirectory() as folder:
        scratch, llvm = Path(folder), find_llvm()
        for variant, objects in compile_variants(project, variants, scratch).items():
            linker = [f"--ld-path={llvm.tool('ld.lld')}", "-Wl,--icf=all", "-Wl,--gc-sections"]
            command = [llvm.tool("clang++"), *linker, *objects.paths, "-o", scratch / variant]
            subprocess.run([*map(str, command), "-pthread"], check=True)
        turns = [
            {v: workload(scratch / v, scratch / f"{v}.vec") for v in variants}
            for _ in range(_REPEATS)
        ]
        return {
            variant: {
                "bytes": Elf((scratch / variant).read_bytes()).text_bytes(),
                "seconds": statistics.median(turn[variant] for turn in turns),
                "output": hashlib.sha256((scratch / f"{variant}.vec").read_bytes()).hexdigest(),
            }
            for variant in variants
        }


def _lua_folder() -> Path:
    return public_projects(["lua"])[0].folder / "third-party" / "lua54"


def _lua(program: Path, output: Path) -> float:
    """Lua's tests, which assert their own results, then its manual turned into HTML."""
    folder = _lua_folder()
    with output.open("wb") as sink, (folder / "manual" / "manual.of").open("rb") as manual:
        seconds = sum(
            cpu_seconds([program, f"{test}.lua"], cwd=folder / "testes", stdout=sink)
            for test in _LUA_TESTS
        )
        convert = [program, "-e", "os.date = function() return '' end", folder / "manual" / "2html"]
        return seconds + cpu_seconds(convert, stdin=manual, stdout=sink, stderr=subprocess.DEVNULL)


def _fasttext(program: Path, output: Path) -> float:
    """Word vectors learned from Lua's manual."""
    text = _lua_folder() / "manual" / "manual.of"
    return cpu_seconds(
        [program, "skipgram", "-input", text, "-output", output.with_suffix(""), *_FASTTEXT_FLAGS]
    )
