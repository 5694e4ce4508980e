"""The product on real builds, each then rebuilt with policy.cmake, measured and run again."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Watched, file_name, table
from benchmarks.rows import LTO, ROWS, Built, Program
from compiler_opt.rollout.savings import mean_saving

_POLICIES = ("pretrained", "pretrained-llvm")
_WAYS = (*_POLICIES, "adapt", "run")
_LARGE = ("sbml",)  # measured only on request, and shown against time
_UNSEEN = ("astyle", "patchelf", "quickjs", "primer3")  # only on request, of final weights
_APART = ("library", "firmware", "wasm", *_LARGE)  # from the mean over programs
_GAINS = ("link_round", "start", "training", "tuning", "passes")
_TIME_STEPS = 12


@dataclass(frozen=True)
class Measured:
    """One way on one row. The sizes are those of real builds."""

    row: str
    lto: str
    way: str
    modules: int
    plain: Built
    rebuilt: Built
    watched: Watched
    resumed: bool  # if so, the times are those of the last part alone

    @property
    def heuristic(self) -> int:
        return self.plain.shipped_bytes

    @property
    def policy(self) -> int:
        return self.rebuilt.shipped_bytes

    @property
    def label(self) -> list[str]:
        return [self.row, self.lto, self.way]

    @property
    def training(self) -> Any:
        return self.watched.result.get("training") or {}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("shipped").add_argument
    usual = [name for name in ROWS if name not in (*_LARGE, *_UNSEEN)]
    add("--rows", nargs="+", choices=ROWS, default=usual, help=f"default: {' '.join(usual)}")
    add("--lto", nargs="+", choices=LTO, default=list(LTO), help="default: all")
    add("--ways", nargs="+", choices=_WAYS, default=["run"], help="default: run")
    add(
        "--per-module",
        type=int,
        default=30,
        metavar="N",
        help="compiles, also in second-day; 0 leaves the budget to `run` (default: 30)",
    )
    add(
        "--run-flag",
        action="append",
        default=[],
        metavar="FLAG",
        help="one more for `run`, also in second-day",
    )


def budget(bench: Bench, modules: int) -> tuple[object, ...]:
    """The flag that `--per-module` stands for."""
    per_module = bench.options.per_module
    return ("--compiles", per_module * modules) if per_module else ()


def saved(heuristic: int, policy: int) -> float:
    return 100 - 100 * policy / heuristic


def measure(bench: Bench) -> str:
    options = bench.options
    found = [
        _measure(bench, Program(bench.out, name, lto), way)
        for lto in options.lto
        for name in options.rows
        for way in options.ways
    ]
    curves = [_against_time(m) for m in found if m.row in _LARGE and m.training.get("curve")]
    return "\n".join([_sizes(found), _gains(found), _running(found), _costs(found), *curves])


def _prepare(bench: Bench, program: Program) -> tuple[Built, Any]:
    """The plain build and its corpus, which every way shares."""
    key = file_name(program.name, program.lto)
    build, corpus = bench.out / "builds" / key, bench.out / "corpora" / f"shipped-{key}"
    plain = bench.remember(f"plain-{key}", lambda: dataclasses.asdict(program.build(build)))
    arguments = ("extract", build, "--out", corpus, *program.selection)
    return Built(**plain), bench.remember(f"extract-{key}", lambda: bench.command(*arguments))


def _measure(bench: Bench, program: Program, way: str) -> Measured:
    plain, extracted = _prepare(bench, program)
    options, modules = bench.options, extracted["modules"]
    variant = [options.per_module, *options.run_flag] if way == "run" else []
    key = file_name("shipped", program.name, program.lto, way, *variant)
    out = bench.run_folder(key)

    def apply() -> dict[str, Any]:
        resumed = way not in _POLICIES and out.exists()
        flags = [*budget(bench, modules), *options.run_flag] if way == "run" else []
        watched = _apply(bench, way, extracted["corpus"], out, flags)
        return {"watched": dataclasses.asdict(watched), "resumed": resumed}

    # Remembered apart, so that a rebuild that fails does not cost the run.
    applied = bench.remember(key, apply)
    watched = Watched(**applied["watched"])
    (reported,) = watched.result["artefacts"]
    rebuilt = bench.remember(
        f"{key}-rebuilt",
        lambda: dataclasses.asdict(program.check(plain, out / "policy.cmake", reported)),
    )
    builds = (plain, Built(**rebuilt))
    return Measured(program.name, program.lto, way, modules, *builds, watched, applied["resumed"])


def _apply(bench: Bench, way: str, corpus: str, out: Path, flags: Sequence[object]) -> Watched:
    """Writes `out`/policy.cmake. The result has the product's own figures, as `artefacts`."""
    bench.warm_up()
    if way not in _POLICIES:
        return bench.watch(way, corpus, "--out", out, *flags)
    bench.command("plugin", way, "--out", out / "policy.so")
    watched = bench.watch("evaluate", corpus, "--policy", way)
    return dataclasses.replace(watched, result=watched.result["evaluations"][way])


def _sizes(found: Sequence[Measured]) -> str:
    lines = [
        [
            *m.label,
            m.modules,
            m.training.get("compiles", 0),
            f"{m.watched.seconds:.0f}" + " (resumed)" * m.resumed,
            f"{m.heuristic:,}",
            f"{m.policy:,}",
            f"{saved(m.heuristic, m.policy):.2f}%",
        ]
        for m in found
    ]
    for lto, way in dict.fromkeys((m.lto, m.way) for m in found):
        programs = [m for m in found if (m.lto, m.way) == (lto, way) and m.row not in _APART]
        if len(programs) > 1:
            mean = mean_saving(saved(m.heuristic, m.policy) for m in programs)
            lines.append(["geometric mean", lto, way, *[""] * 5, f"{mean:.2f}%"])
    headings = ["row", "LTO", "way", "modules", "compiles", "seconds", "-Oz", "policy", "saved"]
    return table(headings, lines)


def _gains(found: Sequence[Measured]) -> str:
    """The points of the saving that each stage gave."""
    lines = [
        [*m.label, *(f"{100 * gains[stage] / m.heuristic:.2f}" for stage in _GAINS)]
        for m in found
        if m.training and (gains := m.training["evaluation"]["gains"])
    ]
    return table(["row", "LTO", "way", *_GAINS], lines) if lines else ""


def _running(found: Sequence[Measured]) -> str:
    lines = [
        [
            *m.label,
            f"{m.plain.instructions:,}",
            f"{m.rebuilt.instructions / m.plain.instructions - 1:+.2%}",
            f"{m.plain.peak_stack:,}",
            f"{m.rebuilt.peak_stack:,}",
        ]
        for m in found
        if m.plain.instructions
    ]
    return table(["row", "LTO", "way", "instructions", "policy", "peak stack", "policy"], lines)


def _costs(found: Sequence[Measured]) -> str:
    lines = [
        [
            *m.label,
            f"{m.watched.peak_bytes / 1e9:.2f} GB",
            f"{m.watched.own_cpu_seconds:.0f} s",
            f"{m.watched.children_cpu_seconds:.0f} s",
            f"{m.watched.serial_share:.1%}",
            f"{m.watched.cores_fed:.1f}",
            f"{m.watched.cores_busy:.2f}",
        ]
        for m in found
    ]
    costs = ["peak memory", "coordinator's CPU", "children's CPU", "serial share", "cores fed"]
    return table(["row", "LTO", "way", *costs, "cores busy"], lines)


def _against_time(measured: Measured) -> str:
    """The best checkpoint so far, at the first one and at even steps of the time."""
    curve = [point for point in measured.training["curve"] if point["best"]]
    step = measured.watched.seconds / _TIME_STEPS
    last_of_step = {point["seconds"] // step: point for point in curve[1:]}
    lines = [
        [f"{p['seconds'] / 60:.1f}", f"{p['compiles']:,}", f"{p['linked_percent']:.2f}%"]
        for p in [*curve[:1], *last_of_step.values()]
    ]
    return table([f"minutes ({', '.join(measured.label)})", "compiles", "saved"], lines)
