"""What training and the deployed plugin cost, each as a ratio within one run."""

from __future__ import annotations

import shlex
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks import plain
from benchmarks.bench import COMPILES, SEEDS, Bench, run_name, table
from benchmarks.sources import compile_variants
from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.plugin_build import training_plugin


def measure(bench: Bench) -> str:
    training = bench.remember("speed-training", lambda: _training(bench))
    plugin = bench.remember("speed-plugin", lambda: _plugin(bench))
    return table(
        ["what", "measured", "against", "ratio"],
        [
            *(
                [
                    f"training, {training['compiles']:,} compiles, wall time",
                    f"{training['seconds']:.0f} s",
                    f"{training[key]:.0f} s of plain compiles of {what}",
                    f"{training['seconds'] / training[key]:.2f}",
                ]
                for key, what in (("same", "the same modules"), ("average", "average modules"))
            ),
            [
                "building from source with the plugin, CPU time",
                f"{plugin['plugin']:.1f} s",
                f"{plugin['plain']:.1f} s of plain -Oz",
                f"{plugin['plugin'] / plugin['plain']:.3f}",
            ],
            ["peak memory of training", f"{training['peak_bytes'] / 1e9:.2f} GB", "", ""],
        ],
    )


def _training(bench: Bench) -> dict[str, float]:
    """Makes one headline run anew, so that `learning` need not."""
    corpus, seed = bench.corpus("train"), SEEDS[1]
    out = bench.run_folder(run_name("train", "extended", seed))
    shutil.rmtree(out, ignore_errors=True)
    training_plugin(find_llvm())  # which is built once for each machine
    with tempfile.TemporaryDirectory() as scratch:
        clang = Path(scratch, "clang")  # notes which modules training compiles
        real = shlex.quote(str(find_llvm().clang))
        clang.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >>"$0.log"\nexec {real} "$@"\n')
        clang.chmod(0o755)
        before = plain.seconds_by_module(corpus)
        flags = ["--features", "extended", "--compiles", COMPILES, "--seed", seed]
        watched = bench.watch("train", corpus, "--out", out, "--clang", clang, *flags)
        after = plain.seconds_by_module(corpus)
        arguments = Path(scratch, "clang.log").read_text().splitlines()
    seconds = {path: (before[path] + after[path]) / 2 for path in before}
    return {
        "compiles": watched.result["compiles"],
        "seconds": watched.seconds,
        "peak_bytes": watched.peak_bytes,
        "same": sum(seconds.get(argument, 0) for argument in arguments),
        "average": watched.result["compiles"] * statistics.mean(seconds.values()),
    }


def _plugin(bench: Bench) -> dict[str, float]:
    variants = {"plain": [], "plugin": [f"-fpass-plugin={bench.plugin('train')}"]}
    with tempfile.TemporaryDirectory() as scratch:
        built = [compile_variants(p, variants, Path(scratch)) for p in public_projects(["train"])]
    return {name: sum(project[name].cpu_seconds for project in built) for name in variants}
