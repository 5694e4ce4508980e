"""Either kind of model file as a graph."""

from __future__ import annotations

from pathlib import Path

from compiler_opt.export.graph.from_saved_model import read_saved_model
from compiler_opt.export.graph.from_tflite import read_tflite
from compiler_opt.export.graph.nodes import Graph
from compiler_opt.policy.foreign import SAVED_MODEL
from compiler_opt.policy.foreign_loading import reading


def read_graph(file: Path) -> Graph:
    """Reads what `model_file` found."""
    with reading(file):
        return read_saved_model(file.parent) if file.name == SAVED_MODEL else read_tflite(file)
