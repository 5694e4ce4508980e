"""`compiler-opt inspect`."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from compiler_opt import progress
from compiler_opt.cli import options

if TYPE_CHECKING:
    from compiler_opt.export.inspect import Inspection

EXAMPLE = "compiler-opt inspect pretrained --svg graph.svg"
_NEIGHBOURS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a policy, a SavedModel or a TFLite file")
    parser.add_argument("--svg", metavar="FILE", help="also draw the graph")
    options.add_common(parser)


def run(arguments: argparse.Namespace) -> int:
    from compiler_opt.outputs import kinds, rule
    from compiler_opt.report.drawing import write_svg

    rule.require_replaceable((arguments.svg or None, kinds.DRAWING), force=arguments.force)
    result = options.call(arguments)
    if arguments.svg:
        write_svg(result, arguments.svg)
        progress.say(f"Wrote {arguments.svg}.")
    options.emit(arguments, result, show)
    return 0


def show(inspection: Inspection) -> None:
    from compiler_opt.export.graph.nodes import CONSTANT, VARIABLE

    ops = [op for op in inspection.ops if op.kind not in (CONSTANT, VARIABLE)]
    numbers = {op.name: str(number) for number, op in enumerate(ops)}

    def some(names: Sequence[str]) -> str:
        listed = [numbers[name] for name in names if name in numbers]
        more = f" +{len(listed) - _NEIGHBOURS}" if len(listed) > _NEIGHBOURS else ""
        return ",".join(listed[:_NEIGHBOURS]) + more

    _table(
        ("#", "op", "kind", "result", "from", "to"),
        (
            (
                *(numbers[op.name], op.name, op.kind, " ".join(map(str, op.outputs))),
                *(some(op.predecessors), some(op.successors)),
            )
            for op in ops
        ),
    )
    costs = [(layer.name, layer.parameters, layer.macs) for layer in inspection.layers]
    costs.append(("total", inspection.parameters, inspection.macs))
    _table(
        ("layer", "parameters", "multiply-accumulates"),
        ((name, f"{parameters:>10,}", f"{macs:>20,}") for name, parameters, macs in costs),
    )
    _table(
        ("input", "type", "reaches the decision"),
        (
            (
                entry.name,
                str(entry.tensor),
                "yes"
                if entry.reaches_decision
                else f"no{', as declared' * entry.declared_unused}: {entry.reason}",
            )
            for entry in inspection.inputs
        ),
    )
    _table(("output", "op"), inspection.outputs.items())
    if unknown := set(inspection.not_understood):
        print("These ops count as costing nothing, and as depending on all their operands.")
        _table(("not understood", "kind"), ((o.name, o.kind) for o in ops if o.name in unknown))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Plain columns that never wrap: thousands of rows print at once, and can be searched."""
    from compiler_opt.report.text import printable

    lines = [headings, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in (headings, ["-" * width for width in widths], *lines[1:]):
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print()
