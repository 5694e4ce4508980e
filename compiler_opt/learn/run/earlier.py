"""What a run leaves for the next one in its folder, whose sources, budget or clang differ."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.corpus.format import Project
from compiler_opt.features.spec import Feature
from compiler_opt.learn.run.checkpoint import Checkpoint, digest_policy
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.recall import compile_key
from compiler_opt.toolchain.compile import Compiled
from compiler_opt.toolchain.decisions import Decisions
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module

FOLDER = "state-earlier"  # the earlier run's state/, until the new run has finished

Results = dict[Module, Compiled]


def keep_as_earlier(folder: Path, keep_export: bool) -> None:
    """Moves the run's state out of the way of a new run.

    A run that was stopped before its first checkpoint is dropped, and the one before it is kept.
    """
    state, earlier = folder / "state", folder / FOLDER
    if (state / "checkpoint.npz").exists():
        forget(folder)
        state.rename(earlier)
    shutil.rmtree(state, ignore_errors=True)
    if keep_export and (earlier / "export.npz").exists():
        state.mkdir()
        shutil.copyfile(earlier / "export.npz", state / "export.npz")


def forget(folder: Path) -> None:
    (folder / FOLDER / "checkpoint.npz").unlink(missing_ok=True)  # from here on, it is not read
    shutil.rmtree(folder / FOLDER, ignore_errors=True)


def earlier_run(folder: Path) -> EarlierRun | None:
    return EarlierRun(folder / FOLDER) if (folder / FOLDER / "checkpoint.npz").exists() else None


class EarlierRun:
    """Reads the checkpoints in the folder `state`."""

    def __init__(self, state: Path) -> None:
        self._state = state
        training, tuning = self._load("checkpoint.npz"), self._load("tuning.npz")
        last, tally = tuning if tuning.facts else training, training.facts["tally"]
        stopped = tuning.facts["result"]["stopped"] if tuning.facts else tally["stopped"]
        seconds, compiles = last.facts.get("timed", (0.0, 0))
        self.pace: float = seconds / max(compiles, 1)  # seconds for a compile
        self._spent: int = 0 if stopped == "adapted" else last.facts["compiles"]
        self._budget: int = last.facts.get("budget", self._spent)
        self._levelled_off, self._tuned = stopped == "plateau", bool(tuning.facts)
        self.learned: Mapping[str, NDArray[Any]] = training.get_arrays("learner")
        if self.learned:
            self.learned = {**self.learned, **tuning.get_arrays("explorer")}

        self.policy: Policy | None = None  # if it learned one that beat the heuristic
        self._under_policy = "tuning.npz" if tuning.facts else None
        if tuning.facts and tuning.facts["result"]["beats_heuristic"]:
            self.policy = tuning.get_policy("policy")
        elif tally["best_evaluation"] and stopped != "adapted":
            self.policy, self._under_policy = training.get_policy("best"), None
            is_latest = digest_policy(self.policy) == digest_policy(training.get_policy("policy"))
            if is_latest and not tally["follows_heuristic"]:
                self._under_policy = "checkpoint.npz"

    def spent(self, tunes: bool) -> int:
        """Its compiles. If its last stage had stopped improving, its whole budget counts."""
        return self._budget if self._levelled_off and (self._tuned or not tunes) else self._spent

    @property
    def release_policy(self) -> Policy | None:
        stage = self._load("release.npz")
        return stage.get_policy("policy") if "policy" in stage.facts else None

    def results(
        self, llvm: Llvm, projects: Sequence[Project], features: Sequence[Feature]
    ) -> tuple[Results, Results]:
        """The compiles that still hold and logged `features`: the heuristic's, and `policy`'s."""
        keys, traced = self._baseline
        under_policy = {}
        if self._under_policy:
            under_policy = self._load(self._under_policy).get_modules("builds")
        wanted = {feature.name for feature in features}
        by_heuristic, by_policy = {}, {}
        for project in projects:
            for module in project.modules:
                name = keys.get(compile_key(llvm, module))
                log = traced[name].decisions if name else None
                if name and log is not None and _logs(log, wanted):
                    by_heuristic[module] = traced[name]
                    if name in under_policy:
                        by_policy[module] = under_policy[name]
        return by_heuristic, by_policy

    def unchanged_share(self, baseline: Sequence[Build]) -> float:
        """Of the functions in `baseline`, the share that the earlier run saw with the same body."""
        before = _bodies(module.decisions for module in self._baseline[1].values())
        now = _bodies(module.decisions for build in baseline for module in build.compiled)
        return float(np.isin(now, before).mean()) if len(now) else 1.0

    @functools.cached_property
    def _baseline(self) -> tuple[dict[str, tuple[str, str]], dict[tuple[str, str], Compiled]]:
        """Each module's project and name, by its `compile_key`; and its result, by those."""
        stored = self._load("baseline.npz")
        keys = {key: (name[0], name[1]) for key, name in stored.facts.get("keys", {}).items()}
        return keys, stored.get_modules("baseline") if stored.facts else {}

    def _load(self, name: str) -> Checkpoint:
        path = self._state / name
        return Checkpoint.load(path) if path.exists() else Checkpoint()


def _logs(log: Decisions, features: set[str]) -> bool:
    return features <= {column.name for column in log.columns}


def _bodies(logs: Iterable[Decisions | None]) -> NDArray[np.uint64]:
    """A hash of the name and the instructions of each function."""
    hashes = [
        log.functions["key"] ^ log.functions["fingerprint"] for log in logs if log is not None
    ]
    return np.unique(np.concatenate([np.zeros(0, np.uint64), *hashes]))
