"""What the plugin says of a module's passes when it is asked for a survey (cpp/steering.cpp)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from compiler_opt.toolchain import allowed
from compiler_opt.toolchain.decisions import Decisions
from compiler_opt.toolchain.knobs import STAGES, families

_BY_CLASS = {llvm: name for name, (llvm, _) in allowed.IR_PASSES.items()}


@dataclass(frozen=True, eq=False)
class Visit:
    """A function that may have knobs, as one stage of the pipeline found it."""

    stage: str
    name: str
    fingerprint: int
    features: NDArray[np.float32]  # as in `feature_names`
    possible: tuple[str, ...]  # the knobs that could change it in this stage
    chosen: tuple[str, ...] = ()  # in the stage `code`: the knobs that it has now


def feature_names(log: Decisions) -> list[str]:
    return next((rest[0].split() for kind, *rest in _lines(log) if kind == "features"), [])


def visits(log: Decisions) -> Iterator[Visit]:
    lines = list(_lines(log))
    has_options = log.phase != "thin-link"  # whose threads share them
    in_code = (
        *_skips("code", (rest[0] for kind, *rest in lines if kind == "machine")),
        *families("code", "again"),
        *(families("code", "set") if has_options else ()),
    )
    for stage, *rest in lines:
        if stage not in STAGES:
            continue
        name, fingerprint, values, listed = rest
        known = (stage, name, int(fingerprint), np.array(values.split(), np.float32))
        if stage == "code":
            yield Visit(*known, in_code, tuple(listed.split()))
            continue
        changed = [run.rpartition("#") for run in listed.split()]
        runs = [f"{_BY_CLASS[llvm]}#{n}" for llvm, _, n in changed if llvm in _BY_CLASS]
        passes = {run.partition("#")[0] for run in runs} if has_options else set()
        options = [o for o, (reader, _) in allowed.IR_OPTIONS.items() if reader in passes]
        yield Visit(*known, (*_skips(stage, runs), *(f"{stage}:set:{o}" for o in options)))


def _skips(stage: str, runs: Iterable[str]) -> list[str]:
    """Skipping every run of each pass and, where it has several, each by itself."""
    by_pass: dict[str, list[str]] = {}
    for run in dict.fromkeys(runs):
        by_pass.setdefault(run.partition("#")[0], []).append(run)
    return [
        f"{stage}:skip:{which}"
        for name, own in by_pass.items()
        if stage != "code" or name in allowed.MACHINE_PASSES
        for which in (name, *(own if len(own) > 1 else ()))
    ]


def _lines(log: Decisions) -> Iterator[list[str]]:
    text = log.survey.decode(errors="surrogateescape")
    return (line.split("\t") for line in text.split("\n") if line)
