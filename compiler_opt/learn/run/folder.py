"""The folder of a run: one process at a time, and one set of inputs for ever."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from compiler_opt import files
from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy import storage
from compiler_opt.policy.policy import Policy

FORMAT_VERSION = 1
_LOCK = ".run-lock"
_INPUTS = "inputs.json"
_CONTENTS = ("corpus", "validate", "from", "policy", "vocab")  # recorded as digests


@contextlib.contextmanager
def claimed(
    folder: Path, inputs: Iterable[object] = (), force: bool = False, whole_run: bool = False
) -> Iterator[None]:
    """Holds the folder against other processes, unless a run there would cost the user a file.

    `force` holds for every stage in the block. `whole_run` adds what only `run` writes.
    """
    is_new = not folder.exists()
    is_run = (folder / _LOCK).exists() or kinds.RUN_RECORD.describes(folder / _INPUTS)
    with rule.forcing(force):
        products = kinds.WHOLE_RUN if whole_run else kinds.TRAINING_RUN
        rule.require_run_folder(folder, is_run, products, inputs)
    before = set() if is_new else set(os.listdir(folder))
    busy = f"another run is using {folder}"
    with files.exclusively(folder / _LOCK, busy), rule.forcing(force):
        for place in (folder, *folder.glob("state*")):
            files.remove_partials(place)
        try:
            yield
        finally:
            if set(os.listdir(folder)) - before == {_LOCK} and not is_run:  # it never got started
                (folder / _LOCK).unlink()
                if is_new:
                    folder.rmdir()


def require_same_inputs(folder: Path, inputs: Mapping[str, Any]) -> None:
    """Records what a new run is made from, and refuses to resume one that was made otherwise."""
    path = folder / _INPUTS
    inputs = json.loads(json.dumps({"format_version": FORMAT_VERSION, **inputs}))
    started = any(folder.glob("state*/*.npz"))
    if not (path.exists() and started):
        files.write_json(path, inputs)
        return
    fix = f"give another --out; add --from {folder} to train on from this run's policy"
    recorded = files.read_json(path, fix)
    if not isinstance(recorded, dict):
        raise CompilerOptError(f"{path} is damaged", fix)
    changes = [
        _describe(name, recorded.get(name), value)
        for name, value in inputs.items()
        if recorded.get(name) != value
    ]
    if changes:
        raise CompilerOptError("\n".join([f"cannot resume the run in {folder}:", *changes]), fix)


def _describe(name: str, before: Any, now: Any) -> str:
    if name not in _CONTENTS:
        return f"{name} was {before!r} and is now {now!r}"
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return f"{name} has changed"
    differing = sorted(key for key in {*before, *now} if before.get(key) != now.get(key))
    return f"{name} has changed, in project(s) {', '.join(differing[:5])}"


def digest_projects(projects: Sequence[Project]) -> dict[str, str]:
    """By project: a hash of its modules' contents and options, wherever the corpus lies."""
    digests = {}
    for project in projects:
        digest = hashlib.sha256()
        for module in project.modules:
            home = str(module.bitcode).removesuffix(f"{module.name}{module.bitcode.suffix}")
            options = [argument.replace(home, "") for argument in module.arguments]
            digest.update(json.dumps([module.name, options]).encode())
            digest.update(module.bitcode.read_bytes())
        digests[project.name] = digest.hexdigest()[:16]
    return digests


def digest_policy(policy: Policy) -> str:
    description, arrays = storage.to_data(policy)
    digest = hashlib.sha256(json.dumps(description).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]
