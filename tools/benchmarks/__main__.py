"""Runs the chosen parts of the benchmark, and prints their tables."""

from __future__ import annotations

import argparse
import importlib
from pathlib import Path

from benchmarks import fast_builds, second_day, shipped
from benchmarks.bench import Bench

PARTS = {
    "shipped": "`run` on programs, a shared library and firmware, with and without LTO",
    "second-day": "the same `run` again after an edit to one file; wants an idle machine",
    "learning": "bytes saved against compiles, for each learner; writes curve.svg",
    "learners": "each learner on fastText alone, with 300 compiles",
    "speed": "training time, peak memory and the plugin's cost; wants an idle machine",
    "launcher": "the launcher against the plugin: build time, equal objects, bytes",
    "runtime": "output and run time of Lua and fastText built with a trained policy",
    "fast_builds": "size and run time at -O2 with a profile, with and without --cold-only",
    "targets": "ThinLTO, full LTO, AArch64 and Cortex-M",
    "scale": "memory and time of training on ten times the train split",
    "opcodes": "whether the callee's opcode histogram helps",
    "pretrained": "the shipped policies on the test split",
    "kinds": "`pretrained` at -Os, in shared libraries, in firmware and in Wasm",
    "passes": "the search for passes, by the network and in a fixed order; writes passes.svg",
    "tuning": "`run` with 5,000 compiles",
    "lasting": "how much of a `run`'s saving is left in a release of about a year later",
    "breadth": "savings on unseen projects against the number of training projects; breadth.svg",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="tools/benchmark",
        epilog="\n".join(f"  {name:11} {what}" for name, what in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: learning and speed")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("out/benchmark"),
        help="holds corpora and runs, which are resumed; delete it to measure anew",
    )
    parser.add_argument(
        "--pretrained-in",
        type=Path,
        default=Path("out/pretrain"),
        help="for breadth: the folder of tools/pretrain",
    )
    for module in (shipped, second_day, fast_builds):
        module.add_arguments(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no part is called {', '.join(unknown)}; use {', '.join(PARTS)}")
    bench = Bench(arguments.out.absolute(), arguments)
    for part in arguments.parts or ["learning", "speed"]:
        text = importlib.import_module(f"benchmarks.{part.replace('-', '_')}").measure(bench)
        (bench.out / f"{part}.md").write_text(text)
        print(f"## {part}\n\n{text}", flush=True)


main()
