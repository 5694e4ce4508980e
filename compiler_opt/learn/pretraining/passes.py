"""Measures passes in rounds, and fits the network that chooses them.

The first round draws knobs blindly. Each later one starts from the last network's choices, so it
measures knobs beside those that they will be used with, and draws the promising ones more often.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from compiler_opt.corpus.format import Project
from compiler_opt.features.functions import FUNCTION_FEATURES
from compiler_opt.features.quantiles import vocabulary_of
from compiler_opt.learn.passes.samples import Samples, read_samples, write_samples
from compiler_opt.learn.passes.sampling import sample, sweep
from compiler_opt.learn.passes.trials import Measured, surveyor
from compiler_opt.learn.pretraining.corpus import project_of
from compiler_opt.learn.pretraining.parallel import for_each
from compiler_opt.learn.pretraining.teacher import teacher
from compiler_opt.learn.pretraining.workspace import Workspace, bitcode_bytes
from compiler_opt.policy.passes import Passes
from compiler_opt.policy.policy import Policy
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.knobs import families, parse_knob

_MOST_SWEPT = 500_000  # bytes of bitcode; each knob costs a build


@dataclasses.dataclass(frozen=True)
class Round:
    builds: Sequence[Project]
    method: Callable[..., Iterator[Measured]]
    trials: int  # for each build


def rounds_for(sampled: Sequence[Project], training: Sequence[Project]) -> list[Round]:
    """Two that try all knobs on `sampled`, and two that each sweep half of the small builds.

    Those favour knobs with large effects either way. The last finds, for the commonest firmware,
    the knobs whose effects are small and steady.
    """
    small = [p for p in training if bitcode_bytes(p) <= _MOST_SWEPT and not p.name.endswith("-Os")]
    halves = ([p for p in small if name_key(p.name) % 2 == half] for half in range(2))
    sweeps = [Round(half, sweep, 13) for half in halves]
    firmware = [p for p in small if p.name.endswith("-thumb-full")]
    sweeps.append(Round(firmware, functools.partial(sweep, greed=0), 32))
    return [Round(sampled, sample, 16), Round(sampled, sample, 12), *sweeps]


@dataclasses.dataclass(frozen=True)
class Traced:
    """The traces of some rounds, read."""

    samples: Samples
    projects: list[str]  # of each trace

    @staticmethod
    def of(traces: Sequence[Path]) -> Traced:
        return Traced(read_samples(traces), [project_of(trace.stem) for trace in traces])

    def fit(self, steps: int, without: Collection[str] = ()) -> Passes:
        """A network that has learned nothing from the projects in `without`.

        ThinLTO sets no option by function, so a chosen one is also set for whole builds if it can.
        """
        from compiler_opt.learn.passes.fit import Fitting, fit_passes  # TensorFlow

        samples = self.samples.only(~np.isin(self.projects, list(without))[self.samples.traces])
        vocabulary = vocabulary_of(FUNCTION_FEATURES, samples.values)
        network = fit_passes(samples, self.projects, vocabulary, Fitting(steps=steps))
        chosen = {parse_knob(knob).name for knob in network.chooses}
        whole = (knob for knob in families("build", "set") if parse_knob(knob).name in chosen)
        return Passes(network, everywhere=frozenset(whole))


def trace_passes(workspace: Workspace, rounds: Sequence[Round]) -> Traced:
    """Does the rounds. A trace that the workspace holds is not made again."""
    traces: list[Path] = []
    for number, round_ in enumerate(rounds):
        folder = workspace.folder / "passes" / f"round-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        if waiting := [p for p in round_.builds if not _trace_of(p, folder).exists()]:
            passes = Traced.of(traces).fit(workspace.schedule.pass_steps) if traces else None
            policy = dataclasses.replace(teacher("extended"), passes=passes)
            work = functools.partial(_trace, workspace, policy, round_, folder)
            for_each(waiting, work, f"passes, round {number + 1}")
        traces += [_trace_of(build, folder) for build in round_.builds]
    return Traced.of(traces)


def _trace_of(build: Project, folder: Path) -> Path:
    return folder / f"{build.name}.tfrecord"


def _trace(
    workspace: Workspace, policy: Policy, round_: Round, folder: Path, build: Project
) -> None:
    with workspace.builder(jobs=1) as builder:
        survey = builder.build([build], surveyor(builder, policy))
        seed = name_key(f"{build.name} {folder.name}") % 2**32
        found = round_.method(builder, policy, survey, round_.trials, seed)
        write_samples(_trace_of(build, folder), found)
