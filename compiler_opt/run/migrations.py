"""Reads the run folders of earlier releases, whose checkpoints have version 1.

Those kept a file for each stage in state/, and during a second day the first day's in
state-earlier/. Their compiled objects are not taken over, since the plugin has changed.
"""

from __future__ import annotations

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from compiler_opt import files
from compiler_opt.corpus.store import STAMPS
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.outputs import kinds
from compiler_opt.policy.storage import is_policy, load_policy
from compiler_opt.run import inputs
from compiler_opt.run.best import plain
from compiler_opt.run.schedule import Standing
from compiler_opt.run.state import Memory, State, Tally, inputs_of

_EARLIER = "state-earlier"
_FILES = ("checkpoint.npz", "tuning.npz", "baseline.npz", "release.npz", "export.npz")
_SHIPPED_DIGESTS = ("0667d4842a9759c6", "f741b3fd38c9650a")  # the first release's "from"
_ENDED = 1 << 20  # idle steps, more than any patience


def migrated(folder: Path) -> State | None:
    """The state of the run in `folder`; None if it has no checkpoint of version 1."""
    places = (folder / "state", folder / _EARLIER)
    place = next((p for p in places if any((p / name).exists() for name in _FILES[:2])), None)
    if place is None or not (folder / inputs.FILE).exists():
        return None
    training, tuning, baseline, release = (
        Checkpoint.load(place / name) if (place / name).exists() else Checkpoint()
        for name in _FILES[:4]
    )
    state, last = State(Tally(_inputs(folder))), (tuning if tuning.facts else training).facts
    tally, summary = state.tally, last.get("result") or last["tally"]
    if place.name == _EARLIER:  # inputs.json is already the second day's
        tally.inputs |= {"corpus": None, "compiles": last["budget"]}
    tally.compiles = max(last["compiles"], release.facts.get("compiles", 0))
    tally.seconds, tally.timed = summary["seconds"], tuple(last.get("timed", (0.0, 0)))
    tally.curve = msgspec.convert({"curve": summary["curve"]}, Tally).curve
    if tuning.facts or tally.inputs["command"] != "run":  # else later stages were still to come
        tally.stopped = summary["stopped"]
    if training.facts:
        _add_training(state, training)
    if tuning.facts:
        gains = {"gains": summary["evaluation"].get("gains")}
        state.policies["tune"] = dataclasses.replace(tuning.get_policy("policy"), provenance=gains)
        state.memories["tune"] = Memory({"steps": last["round"]}, tuning.get_arrays("explorer"))
        tally.standings["tune"] = Standing(last["round"], last["round"], idle=last["stale"])
        state.memory("train").policy = None
    if "policy" in release.facts or (release.facts and is_policy(folder / "policy-llvm")):
        stored = "policy" in release.facts  # the first release kept no copy
        policy = release.get_policy("policy") if stored else load_policy(folder / "policy-llvm")
        learned = {"iteration": state.memory("train").facts.get("iteration", 0)}
        state.memories["release"] = Memory(learned, policy=policy)
    logs = [rows for name, rows in baseline.arrays.items() if name.endswith("/functions")]
    state.bodies = np.concatenate([state.bodies, *(f["key"] ^ f["fingerprint"] for f in logs)])
    return state


def remove_old_files(folder: Path) -> None:
    """To be called once the state is saved in today's form, which replaces the first file."""
    for name in _FILES[1:]:
        (folder / "state" / name).unlink(missing_ok=True)
    shutil.rmtree(folder / _EARLIER, ignore_errors=True)


def is_same_first_corpus(old: Path, new: Path) -> bool:
    """Whether `old` is a corpus of the first release, and has the units that `new` has.

    That release recorded no links, so the same sources now give another corpus.
    """

    def units(corpus: Path) -> set[tuple[str, ...]]:
        stamps = map(files.read_json, (corpus / STAMPS).glob("*.json"))
        return {(stamp["hash"], *stamp["arguments"]) for stamp in stamps}

    return not (old / kinds.CORPUS.manifest).exists() and units(old) == units(new)


def _inputs(folder: Path) -> dict[str, Any]:
    path, fix = folder / inputs.FILE, inputs.start_anew(folder)
    recorded = files.load(path, dict[str, Any], fix)
    if recorded.get("from") in _SHIPPED_DIGESTS and recorded["command"] == "run":
        recorded["from"] = inputs.SHIPPED_START
    return {name: value for name, value in recorded.items() if name != "format_version"}


def _add_training(state: State, training: Checkpoint) -> None:
    old, best, latest = training.facts["tally"], *map(training.get_policy, ("best", "policy"))
    if evaluation := old["best_evaluation"]:
        saved = sum(p["heuristic_linked"] - p["policy_linked"] for p in evaluation["projects"])
        by_round, by_start = old.get("saved_by_round", 0), old.get("saved_by_start", 0)
        gains = {"link_round": by_round, "training": saved - by_start}
        state.policies["train"] = dataclasses.replace(best, provenance={"gains": gains})
    else:
        state.policies["start"] = plain(best)
    state.memories["train"] = Memory(
        {"iteration": old["iteration"], **inputs_of(latest)},
        training.get_arrays("learner"),
        dataclasses.replace(latest, follows_heuristic=old["follows_heuristic"]),
    )
    idle = old["stale"] if old["stopped"] == "running" else _ENDED
    spent = training.facts["compiles"] if old["iteration"] else 0
    state.tally.standings["train"] = Standing(old["iteration"], spent, idle=idle)
    state.tally.standings["phases"] = Standing(steps=int(old["stopped"] != "running"))
    state.tally.metrics = old["history"]
