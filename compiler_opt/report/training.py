"""The result of training or tuning, on the terminal."""

from __future__ import annotations

from pathlib import Path

from compiler_opt.files import StrPath
from compiler_opt.report.result import TrainResult
from compiler_opt.report.tables import show, show_evaluations

_STOPS = {
    "compiles": "it reached --compiles",
    "minutes": "it reached --minutes",
    "plateau": "it had stopped improving",
    "non-finite loss": "its loss was not finite",
    "adapted": "`adapt` does not train; `run` goes on in the same folder",
    "running": "it was interrupted",
}


def show_training(result: TrainResult, run: StrPath) -> None:
    show_evaluations({"": result.evaluation})
    minutes, seconds = divmod(round(result.seconds), 60)
    lines = [
        "",
        f"Stopped after {result.compiles:,} compiles and {minutes}:{seconds:02} minutes, "
        f"because {_STOPS[result.stopped]}.",
    ]
    if result.evaluation.set_aside:
        lines.append(
            "It did not learn from the modules that were set aside, so more may be gained. "
            "Run the same command again to retry them."
        )
    measured = result.evaluation.total.modules
    if measured + len(result.evaluation.set_aside) < result.corpus_modules:
        lines.append(
            f"The figures are for a sample, {measured:,} of {result.corpus_modules:,} modules. "
            "`compiler-opt evaluate` measures all."
        )
    if not result.beats_heuristic:
        follows = "" if result.algorithm == "tune" else " The policy therefore follows it."
        lines.append(f"Nothing beat LLVM's heuristic.{follows}")
    show(*lines, f"The policy is in {Path(run, 'policy')}")
