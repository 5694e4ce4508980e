"""What a run was made from (RUN/inputs.json), and which changes it can go on after."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compiler_opt import files, progress
from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.run import earlier
from compiler_opt.rollout.recall import portable_arguments

FORMAT_VERSION = 1
FILE = "inputs.json"
SHIPPED_START = "shipped"  # recorded as "from", since an upgrade changes the shipped weights

_SHIPPED_DIGESTS = ("0667d4842a9759c6", "f741b3fd38c9650a")  # which release 0.1 recorded instead
_CONTENTS = ("corpus", "validate", "from", "policy", "vocab")  # recorded as digests
# What may change between two calls of `run`. Any other change calls for another policy.
_RENEWABLE = {"corpus", "validate", "clang", "compiles", "minutes", "release"}


def has_started(folder: Path) -> bool:
    return any(folder.glob("state*/*.npz"))


def recorded(folder: Path) -> dict[str, Any]:
    """The inputs of the run in `folder`; empty if none has started there."""
    if not has_started(folder):
        return {}
    path, fix = folder / FILE, _start_anew(folder)
    return files.decode(files.read_json(path, fix), dict[str, Any], path, fix)


def record(folder: Path, inputs: Mapping[str, Any]) -> None:
    """Writes down what a run is made from.

    If another run is there, equal inputs resume it. After other sources, another clang or another
    budget, `run` and `adapt` set its state aside, to go on from it. Any other change is refused.
    """
    inputs = json.loads(json.dumps({"format_version": FORMAT_VERSION, **inputs}))
    if before := recorded(folder):
        if inputs.get("from") == SHIPPED_START and before.get("from") in _SHIPPED_DIGESTS:
            before["from"] = SHIPPED_START
        changes = {
            name: _describe(name, before.get(name), inputs.get(name))
            for name in inputs | before
            if before.get(name) != inputs.get(name)
        }
        if not changes:
            return
        if refused := [
            text for name, text in changes.items() if not _may_change(name, before, inputs)
        ]:
            raise CompilerOptError(
                "\n".join([f"cannot resume the run in {folder}:", *refused]), _start_anew(folder)
            )
        if before["command"] == inputs["command"]:
            progress.say(f"Going on from the run in {folder}: {'; '.join(changes.values())}.")
        earlier.keep_as_earlier(folder, keep_export="clang" not in changes)
    files.write_json(folder / FILE, inputs)


def _may_change(name: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    commands = before.get("command"), now.get("command")
    if commands in (("adapt", "adapt"), ("adapt", "run")):  # nothing was learned that could be lost
        return True
    return commands == ("run", "run") and name in _RENEWABLE


def _start_anew(folder: Path) -> str:
    return f"give another --out; add --from {folder} to train on from this run's policy"


def _describe(name: str, before: Any, now: Any) -> str:
    if name not in _CONTENTS:
        return f"{name} was {before!r} and is now {now!r}"
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return f"{name} has changed"
    differing = sorted(key for key in {*before, *now} if before.get(key) != now.get(key))
    return f"{name} has changed, in project(s) {', '.join(differing[:5])}"


def digest_projects(projects: Sequence[Project]) -> dict[str, str]:
    """By project: a hash of its modules, their options and its links, wherever the corpus lies."""
    digests = {}
    for project in projects:
        digest = hashlib.sha256()
        for module in project.modules:
            digest.update(json.dumps([module.name, portable_arguments(module)]).encode())
            digest.update(module.bitcode.read_bytes())
        for link in project.links:
            digest.update(link.digest.encode())
        digests[project.name] = digest.hexdigest()[:16]
    return digests
