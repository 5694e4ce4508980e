"""Draws an inspected model as an SVG graph that flows from left to right."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from pathlib import Path

import jinja2

from compiler_opt import files
from compiler_opt.export.graph.nodes import CONSTANT, INPUT, VARIABLE
from compiler_opt.export.inspect import Inspection, Op
from compiler_opt.outputs import kinds

_BOX_HEIGHT, _ROW, _GAP, _MARGIN, _TOP = 32, 40, 36, 16, 72
_LETTER = 6.7  # the width of one, in the template's 11 px monospace font
_MAX_LETTERS = 44
_NARROW = 4  # ops side by side


@dataclass
class _Box:
    title: str
    detail: str
    tooltip: str
    style: str
    x: float = 0
    y: float = 0
    width: float = 0


def write_svg(inspection: Inspection, out: files.StrPath) -> None:
    """Constants and variables are left out; a layer's box gives their number."""
    ops = [op for op in inspection.ops if op.kind not in (CONSTANT, VARIABLE)]
    boxes = _boxes(inspection, ops)
    x = _place(_columns(ops), boxes)
    edges = [_curve(boxes[p], boxes[op.name]) for op in ops for p in op.predecessors if p in boxes]
    template = Path(__file__).with_name("drawing.svg.jinja").read_text()
    text = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        mark=kinds.DRAWING.mark,
        title=_visible(inspection.model),
        totals=f"{inspection.parameters:,} parameters, {inspection.macs:,} multiply-accumulates",
        width=round(max(x, 640)),
        height=round(max((box.y for box in boxes.values()), default=_TOP)) + _ROW + _MARGIN,
        box_height=_BOX_HEIGHT,
        boxes=boxes.values(),
        edges=edges,
    )
    with files.new_file(Path(out)) as partial:
        partial.write_text(text, encoding="utf-8")


def _columns(ops: list[Op]) -> list[list[list[Op]]]:
    """Columns of stacks. Where the graph is narrow, a run of ops without a fork is one stack."""
    by_name = {op.name: op for op in ops}
    depth: dict[str, int] = {}
    for op in ops:
        depth[op.name] = max((depth[p] + 1 for p in op.predecessors if p in depth), default=0)
    breadth = collections.Counter(depth.values())
    columns: dict[int, list[list[Op]]] = collections.defaultdict(list)
    places: dict[str, tuple[int, list[Op]]] = {}
    for op in ops:
        before = [by_name[name] for name in op.predecessors if name in places]
        follows = len(before) == 1 and before[0].kind != INPUT and len(before[0].successors) == 1
        if follows and breadth[depth[op.name]] <= _NARROW:
            column, stack = places[before[0].name]
        else:
            column, stack = max((places[p.name][0] + 1 for p in before), default=0), []
            columns[column].append(stack)
        stack.append(op)
        places[op.name] = column, stack
    # Inputs that go the same way stand together, so that their edges do not cross.
    position = {op.name: index for index, op in enumerate(ops)}
    columns[0].sort(key=lambda s: min((position[n] for n in s[0].successors), default=len(ops)))
    return [columns[index] for index in sorted(columns)]


def _place(columns: list[list[list[Op]]], boxes: dict[str, _Box]) -> float:
    """Puts each stack level with what feeds it, or else lower. Gives the width of it all."""

    def wanted(stack: list[Op]) -> float:
        heights = [boxes[p].y for p in stack[0].predecessors if p in boxes and boxes[p].y]
        return (min(heights) + max(heights)) / 2 if heights else _TOP

    x = float(_MARGIN)
    for column in columns:
        members = [boxes[op.name] for stack in column for op in stack]
        width = 16 + _LETTER * max((max(len(b.title), len(b.detail)) for b in members), default=0)
        y = float(_TOP)
        for stack in sorted(column, key=wanted):
            y = max(y, wanted(stack))
            for box in (boxes[op.name] for op in stack):
                box.x, box.y, box.width = x, y, width
                y += _ROW
        x += width + _GAP
    return x


def _boxes(inspection: Inspection, ops: list[Op]) -> dict[str, _Box]:
    layers = {layer.ops[0]: layer for layer in inspection.layers}
    inputs = {entry.name: entry for entry in inspection.inputs}
    outputs = {op: name for name, op in inspection.outputs.items()}
    unknown = set(inspection.not_understood)
    boxes = {}
    for op in ops:
        style, parts, remark = "op", [op.kind, *map(str, op.outputs)], None
        if op.kind == INPUT and op.name in inputs:
            entry = inputs[op.name]
            style, remark = "live" if entry.reaches_decision else "lost", entry.reason
            parts = [
                str(entry.tensor),
                "declared unused" if entry.declared_unused else entry.status,
            ]
        elif op.name in unknown:
            style, remark = "unknown", "not understood"
        elif op.name in layers:
            style, parts = "layer", [*parts, f"{layers[op.name].parameters:,} parameters"]
        if op.name in outputs:
            style, parts = "output", [*parts, f"= {outputs[op.name]}"]
        title, detail = _visible(op.name), _visible(" ".join(parts))
        tooltip = "\n".join(filter(None, [title, detail, remark and _visible(remark)]))
        boxes[op.name] = _Box(
            title if len(title) <= _MAX_LETTERS else f"…{title[1 - _MAX_LETTERS :]}",
            detail if len(detail) <= _MAX_LETTERS else f"{detail[: _MAX_LETTERS - 1]}…",
            tooltip,
            style,
        )
    return boxes


def _curve(source: _Box, target: _Box) -> str:
    if source.x == target.x and target.y == source.y + _ROW:
        return f"M{source.x + source.width / 2:.0f} {source.y + _BOX_HEIGHT:.0f}V{target.y:.0f}"
    x1, y1 = source.x + source.width, source.y + _BOX_HEIGHT / 2
    x2, y2 = target.x, target.y + _BOX_HEIGHT / 2
    # An edge that skips columns, or goes back, bows out from behind the boxes between its ends.
    direct = 0 < x2 - x1 < 2 * _GAP
    pull, bow = (_GAP / 2, 0) if direct else (_GAP, _ROW if abs(y2 - y1) < _ROW else 0)
    points = (x1, y1, x1 + pull, y1 + bow, x2 - pull, y2 + bow, x2, y2)
    return "M{:.0f} {:.0f}C{:.0f} {:.0f} {:.0f} {:.0f} {:.0f} {:.0f}".format(*points)


def _visible(text: str) -> str:
    """XML cannot hold control characters."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
