"""Training on ten times the train split's modules."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, table

_COPIES = 10
_COMPILES = 600


def measure(bench: Bench) -> str:
    found = bench.remember("scale", lambda: _train(bench))
    row = [
        f"{found['modules']:,}",
        f"{found['compiles']:,}",
        f"{found['seconds']:.0f} s",
        f"{found['peak_bytes'] / 1e9:.2f} GB",
    ]
    return table(["modules", "compiles", "wall time", "peak memory"], [row])


def _train(bench: Bench) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        copies = [
            shutil.copytree(bench.corpus("train"), Path(scratch, f"{n}")) for n in range(_COPIES)
        ]
        flags = ["--features", "extended", "--compiles", _COMPILES]
        watched = bench.watch("train", *copies, "--out", Path(scratch, "run"), *flags)
    return {
        "modules": watched.result["corpus_modules"],
        "compiles": watched.result["compiles"],
        "seconds": watched.seconds,
        "peak_bytes": watched.peak_bytes,
    }
