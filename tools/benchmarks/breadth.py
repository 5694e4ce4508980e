"""How savings on unseen projects grow with the number of projects that are learned from.

It fits to the measurements of `tools/pretrain`, and takes them first if there are none. The
network for calls starts from random weights and has no teacher, so it knows those projects only.
"""

from __future__ import annotations

import dataclasses
import random
from pathlib import Path

from benchmarks.bench import Bench, table
from benchmarks.plot import Series, plot
from compiler_opt.features.spec import MACHINE_FEATURES
from compiler_opt.learn.pretraining.corpus import project_of
from compiler_opt.learn.pretraining.refit import Fitting
from compiler_opt.learn.pretraining.rounds import measure_all
from compiler_opt.learn.pretraining.shipping import Fits
from compiler_opt.learn.pretraining.validation import Verdict, builds_in, folds_of

COUNTS = (6, 12, 24, 48)
_KINDS = ("program", "thumb", "thumb-full")
_UNTAUGHT = Fitting(fresh=True, teaching=0)
_FEWER_FEATURES = dataclasses.replace(_UNTAUGHT, without=tuple(f.name for f in MACHINE_FEATURES))


def measure(bench: Bench) -> str:
    return curve(Fits(*measure_all(bench.options.pretrained_in.absolute())), bench.out)


def curve(fits: Fits, out: Path) -> str:
    """Each set of projects holds the one before. All are judged on the first fold."""
    workspace = fits.workspace
    unseen = folds_of(workspace)[0]
    builds = builds_in(workspace, unseen)
    builds = [b for b in builds if b.name.removeprefix(f"{project_of(b.name)}-") in _KINDS]
    others = sorted(set(fits.collected.projects) - unseen)
    random.Random(0).shuffle(others)

    def saved(fitting: Fitting, count: int, passes: bool = False) -> float:
        policy = fits.policy(fitting, {*unseen, *others[count:]})
        policy = policy if passes else dataclasses.replace(policy, passes=None)
        return Verdict.of([workspace.evaluate(policy, builds)]).mean

    counts = [min(count, len(others)) for count in COUNTS]
    series = [
        Series("calls and passes", [(n, saved(_UNTAUGHT, n, passes=True)) for n in counts]),
        Series("calls", [(n, saved(_UNTAUGHT, n)) for n in counts]),
        Series("calls, fewer features", [(n, saved(_FEWER_FEATURES, n)) for n in counts], True),
    ]
    judged = {project_of(build.name) for build in builds}
    title = f"bytes saved of {len(judged)} unseen projects, in {len(builds)} builds"
    (out / "breadth.svg").write_text(plot(series, "projects learned from", title, steps=False))
    rows = [[line.name, *(f"{y:.2f}%" for _, y in line.points)] for line in series]
    return table(["projects", *map(str, counts)], rows)
