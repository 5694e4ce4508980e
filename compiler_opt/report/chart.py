"""Where the points and ticks of the training curve go. The template draws them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compiler_opt.report.result import Point
from compiler_opt.rollout.objective import OBJECTIVES, ObjectiveName

WIDTH, HEIGHT = 920, 280
LEFT, RIGHT, TOP, BOTTOM = 52, 892, 14, 236
_TICKS = 5


@dataclass(frozen=True)
class Mark:
    point: Point
    x: float
    linked_y: float
    object_y: float


@dataclass(frozen=True)
class Chart:
    origin: tuple[float, float]
    marks: tuple[Mark, ...]
    best: tuple[float, float] | None  # the delivered checkpoint, on the objective's line
    x_ticks: tuple[tuple[float, float], ...]  # (value, position)
    y_ticks: tuple[tuple[float, float], ...]


def lay_out(curve: Sequence[Point], objective: ObjectiveName) -> Chart:
    """The lines start from the heuristic, which saves nothing and takes no compiles."""
    xs = ticks(0, max(_TICKS, *(point.compiles for point in curve)))
    savings = [0, *(value for p in curve for value in (p.linked_percent, p.object_percent))]
    ys = ticks(min(savings), max(savings))

    def x_of(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * value / xs[-1], 1)

    def y_of(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - ys[0]) / (ys[-1] - ys[0]), 1)

    marks = [
        Mark(p, x_of(p.compiles), y_of(p.linked_percent), y_of(p.object_percent)) for p in curve
    ]
    bests = [
        (mark.x, OBJECTIVES[objective].pick(mark.linked_y, mark.object_y))
        for mark in marks
        if mark.point.best
    ]
    return Chart(
        origin=(x_of(0), y_of(0)),
        marks=tuple(marks),
        best=bests[-1] if bests else None,
        x_ticks=tuple((value, x_of(value)) for value in xs),
        y_ticks=tuple((value, y_of(value)) for value in ys),
    )


def ticks(low: float, high: float) -> list[float]:
    """Evenly spaced round numbers, from at most `low` to at least `high`."""
    high = max(high, low + 0.05)
    rough = (high - low) / (_TICKS + 1)
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    return [round(i * step, 9) for i in range(math.floor(low / step), math.ceil(high / step) + 1)]
