"""What a training run reports, and its place on disk: RUN/result.json.

The file has `format_version` (1) and the fields of `TrainResult`. `algorithm` is a learner, `adapt`
or `tune`. After the sources were edited, `compiles` starts from the part of the earlier run's that
still holds.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from compiler_opt import files
from compiler_opt.corpus.free_bytes import Row
from compiler_opt.rollout.objective import ObjectiveName
from compiler_opt.rollout.savings import Evaluation

FORMAT_VERSION = 1
FILE = "result.json"

Stop = Literal["compiles", "minutes", "plateau", "non-finite loss", "adapted", "running"]


@dataclass(frozen=True)
class Point:
    """One checkpoint, measured by a real link. Savings are in percent."""

    compiles: int
    linked_percent: float
    object_percent: float
    best: bool  # whether it was the best so far
    seconds: float = dataclasses.field(default=0.0, compare=False)  # since the command began


@dataclass(frozen=True)
class TrainResult:
    algorithm: str
    features: str
    objective: ObjectiveName
    stopped: Stop
    compiles: int
    seconds: float
    beats_heuristic: bool  # if not, the delivered policy follows the heuristic
    evaluation: Evaluation  # of the delivered policy, on the projects that selected it
    corpus_modules: int  # more than the evaluation's when the corpus was sampled
    curve: tuple[Point, ...]
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    sizes: tuple[Row, ...] = ()  # the build as it is, with ordinary flags, and with the policy


def save_result(result: TrainResult, run: Path) -> None:
    files.write_json(run / FILE, {"format_version": FORMAT_VERSION, **dataclasses.asdict(result)})


def load_result(run: Path) -> TrainResult:
    fix = "give the --out folder of `compiler-opt train` or `run`"
    return files.load(run / FILE, TrainResult, fix, FORMAT_VERSION)
