"""A line chart as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

_COLOURS = ("#0b6bcb", "#0a8f6c", "#c2410c", "#7c3aed", "#555555")
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 540, 36, 320
_LABEL_HEIGHT = 14


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    dashed: bool = False


def plot(series: Sequence[Series], x_label: str, title: str, steps: bool = True) -> str:
    """The values are in percent. With `steps`, each holds until the next."""
    x_end = max(x for line in series for x, _ in line.points)
    y_end = math.floor(max(y for line in series for _, y in line.points)) + 1

    def at(x: float, y: float) -> tuple[float, float]:
        return (
            round(_LEFT + (_RIGHT - _LEFT) * x / x_end, 1),
            round(_BOTTOM - (_BOTTOM - _TOP) * y / y_end, 1),
        )

    lines, label_y = [], -math.inf
    by_height = sorted(zip(series, _COLOURS, strict=False), key=lambda pair: -pair[0].points[-1][1])
    for line, colour in by_height:
        first, *rest = (at(x, y) for x, y in line.points)
        label_y = max(rest[-1][1], label_y + _LABEL_HEIGHT)
        moves = (f"H{x}V{y}" if steps else f"L{x} {y}" for x, y in rest)
        path = f"M{first[0]} {first[1]}" + "".join(moves)
        lines.append({"series": line, "colour": colour, "path": path, "label_y": label_y})
    template = jinja2.Template(
        Path(__file__).with_name("plot.svg.jinja").read_text(), autoescape=True
    )
    return template.render(
        title=title,
        x_label=x_label,
        lines=lines,
        left=_LEFT,
        right=_RIGHT,
        bottom=_BOTTOM,
        x_ticks=[(f"{x_end * n / 4:,.0f}", at(x_end * n / 4, 0)[0]) for n in range(5)],
        y_ticks=[(f"{y}%", at(0, y)[1]) for y in range(y_end + 1)],
    )
