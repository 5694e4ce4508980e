"""Which changes of its inputs a run can go on after."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compiler_opt import progress
from compiler_opt.errors import CompilerOptError

FORMAT_VERSION = 1
FILE = "inputs.json"
SHIPPED_START = "shipped"  # recorded as "from", since an upgrade changes the shipped weights

_CONTENTS = ("corpus", "validate", "from", "policy", "vocab")  # recorded as digests
# What may change between two calls of `run`. Any other change calls for another policy.
_RENEWABLE = {"corpus", "validate", "clang", "compiles", "minutes", "release"}


def require_compatible(folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuses the inputs `now`, unless the run that had those `before` can go on with them."""
    changes = {
        name: _describe(name, before.get(name), now.get(name))
        for name in {**now, **before}
        if before and before.get(name) != now.get(name)
    }
    commands = before.get("command"), now["command"]
    renewable = _RENEWABLE if commands == ("run", "run") else ()
    refused = [text for name, text in changes.items() if name not in renewable]
    if refused and commands not in (("adapt", "adapt"), ("adapt", "run")):
        raise CompilerOptError(
            "\n".join([f"cannot resume the run in {folder}:", *refused]), start_anew(folder)
        )
    if changes and "command" not in changes:
        progress.say(f"Going on from the run in {folder}: {'; '.join(changes.values())}.")


def start_anew(folder: Path) -> str:
    return f"give another --out; add --from {folder} to train on from this run's policy"


def _describe(name: str, before: Any, now: Any) -> str:
    if name not in _CONTENTS:
        return f"{name} was {before!r} and is now {now!r}"
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return f"{name} has changed"
    differing = sorted(key for key in {*before, *now} if before.get(key) != now.get(key))
    return f"{name} has changed, in project(s) {', '.join(differing[:5])}"
