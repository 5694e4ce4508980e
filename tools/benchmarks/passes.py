"""The search for passes, led by the shipped network and by a fixed order, on unseen firmware."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.bench import Bench, table
from benchmarks.plot import Series, plot
from compiler_opt.corpus.format import Project
from compiler_opt.features.functions import INSTRUCTIONS
from compiler_opt.learn.passes.prospects import Experience, Outlook, Prospect
from compiler_opt.learn.passes.search import search_passes
from compiler_opt.learn.passes.trials import surveyed
from compiler_opt.learn.pretraining.corpus import builds_of
from compiler_opt.policy.passes import Passes, PassNetwork
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build, logs_of
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.linking import build_cost
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.knobs import parse_knob
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.survey import visits
from compiler_opt.toolchain.workers import Workers

PROJECT = {"thumb-full": "crfsuite"}
BUILDS, TRIALS_A_STEP = 24, 6


class FixedOrder(Experience):
    """One knob at a time, in the same order for every function, whatever the trials show.

    It is the order of the network's mean gains, so it knows all that holds for functions at large.
    """

    def __init__(self, network: PassNetwork, survey: Sequence[Build]) -> None:
        super().__init__()
        values = np.stack([visit.features for log in logs_of(survey) for visit in visits(log)])
        gains = np.average(network.rates(values)[:, :, 0], 0, values[:, INSTRUCTIONS])
        self._gains = dict(zip(network.ranks, gains.tolist(), strict=True))

    def outlook(self, prospect: Prospect, state: int) -> Outlook:
        gain = self._gains.get(prospect.knob) or self._gains.get(parse_knob(prospect.knob).kind, 0)
        size = float(prospect.visit.features[INSTRUCTIONS])
        return Outlook(0 if prospect.id in self._tried else gain * size, 1)

    def long_shot(self, prospects: Sequence[Prospect]) -> tuple[tuple[Prospect, ...], float]:
        return (), 0


def measure(bench: Bench) -> str:
    (project,) = builds_of(find_llvm(), bench.out / "passes", PROJECT)
    series = [
        Series(name, list(curve(project, is_fixed, BUILDS)), dashed=is_fixed)
        for name, is_fixed in (("network", False), ("fixed order", True))
    ]
    title = f"bytes saved of {project.name}, beyond inlining"
    (bench.out / "passes.svg").write_text(plot(series, "builds", title))
    goal = series[1].points[-1][1]
    rows = []
    for line in series:
        reached = next((x for x, y in line.points if y >= goal), math.inf)
        rows.append([line.name, "{1:.2f}% in {0:.0f}".format(*line.points[-1]), f"{reached:.0f}"])
    return table(["order", "saved, in builds", f"builds to save {goal:.2f}%"], rows)


def curve(project: Project, is_fixed: bool, until: int) -> Iterator[tuple[float, float]]:
    """After each step: the builds so far, and the percent that its confirming link saves."""
    shipped = load_policy("pretrained")
    network = shipped.passes and shipped.passes.network
    assert network
    with open_pool(Workers()) as pool:
        builder = Builder(pool, len(project.modules))
        baseline = builder.build([project], advisor_for(pool.llvm, None))
        policy = dataclasses.replace(shipped, passes=None)
        before: Sequence[Build] = builder.build([project], advisor_for(pool.llvm, policy))
        start, builder.budget.spent = before[0].linked_bytes, 0
        policy = dataclasses.replace(policy, passes=Passes(None if is_fixed else network))
        builds: Sequence[Build] = surveyed(builder, policy, before)
        experience = FixedOrder(network, builds) if is_fixed else Experience()
        yield 0, 0
        while builder.budget.spent < until * build_cost([project]):
            policy, builds = search_passes(
                builder, policy, builds, baseline, experience, TRIALS_A_STEP, before
            )
            before, saved = (), 1 - builds[0].linked_bytes / start
            yield builder.budget.spent / build_cost([project]), 100 * saved
