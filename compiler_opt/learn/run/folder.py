"""The folder of a run: one process at a time, and no result replaced unasked."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.run import earlier, result
from compiler_opt.learn.run.inputs import FILE, has_started
from compiler_opt.outputs import kinds, rule

_LOCK = ".run-lock"
_RESULTS = ("policy", "policy-llvm", "policy.so", "export", "best.npz", "result.json")
_CHECKPOINTS = ("state/checkpoint.npz", "state/tuning.npz", f"{earlier.FOLDER}/checkpoint.npz")


@contextlib.contextmanager
def claimed(
    folder: Path, inputs: Iterable[object] = (), force: bool = False, whole_run: bool = False
) -> Iterator[None]:
    """Holds the folder against other processes, unless a run there would cost the user a file.

    `force` holds for every stage in the block. `whole_run` adds what only `run` writes.
    """
    is_new = not folder.exists()
    is_run = (folder / _LOCK).exists() or kinds.RUN_RECORD.describes(folder / FILE)
    with rule.forcing(force):
        products = kinds.WHOLE_RUN if whole_run else kinds.TRAINING_RUN
        rule.require_run_folder(folder, is_run, products, inputs)
    before = set() if is_new else set(os.listdir(folder))
    busy = f"another run is using {folder}"
    with files.exclusively(folder / _LOCK, busy), rule.forcing(force):
        for place in (folder, *folder.glob("state*")):
            files.remove_partials(place)
        if lost := _lost_state(folder):
            if not force:
                raise CompilerOptError(
                    f"the run in {folder} has lost its {lost}, so it cannot be resumed, and a new "
                    "run would replace its results",
                    f"give another --out, with --from {folder} to train on from its policy; "
                    "or add --force to start again here",
                )
            for stale in (*folder.glob("state*/*.npz"), folder / "best.npz"):
                stale.unlink(missing_ok=True)
        try:
            yield
        finally:
            if set(os.listdir(folder)) - before == {_LOCK} and not is_run:  # it never got started
                (folder / _LOCK).unlink()
                if is_new:
                    folder.rmdir()


def _lost_state(folder: Path) -> str | None:
    """What is missing, if the folder holds work that it can no longer resume."""
    if has_started(folder) and not (folder / FILE).exists():
        return FILE
    if any((folder / name).exists() for name in _CHECKPOINTS):
        return None
    if not any((folder / name).exists() for name in _RESULTS):
        return None
    if has_started(folder):  # it may have been killed just before its first checkpoint
        if not (folder / result.FILE).exists():
            return None
        so_far = result.load_result(folder)
        if so_far.stopped == "running" and len(so_far.curve) <= 1:
            return None
    return "checkpoints (state/)"
