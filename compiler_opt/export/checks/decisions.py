"""The checks on a model's decisions: every way to run it agrees, down to the object files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.export.checks.compiles import Compiles
from compiler_opt.export.checks.findings import Finding
from compiler_opt.features.spec import DECISION, Feature
from compiler_opt.policy.foreign import REWRITE, ForeignPolicy
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import channel_advisor
from compiler_opt.toolchain.compile import Advisor, CompileError, DeployedAdvisor, PluginAdvisor
from compiler_opt.toolchain.decisions import Decisions
from compiler_opt.toolchain.module import Module

MAX_DECISIONS = 1000
NEAR_TIE = 1e-4  # a score this close to zero may round to either side


@dataclass(frozen=True, eq=False)
class Recorded:
    module: Module
    object_file: bytes
    decisions: Decisions


class Recording:
    """Real modules compiled under the policy, and an even sample of the decisions made."""

    def __init__(self, compiles: Compiles, advisor: Advisor) -> None:
        self.driver = "the plugin" if isinstance(advisor, PluginAdvisor) else "the channel"
        self.modules: list[Recorded] = []
        self.notes: list[str] = []
        modules = (*compiles.own_modules, *compiles.corpus_modules)
        for module, future in [(m, compiles.compile(m, advisor)) for m in modules]:
            try:
                compiled = future.result()
            except CompileError as error:
                if module in compiles.own_modules:
                    raise
                self.notes.append(f"Module {module.name} was left out: {error.cause}.")
                continue
            assert compiled.decisions is not None
            self.modules.append(Recorded(module, compiled.object_file, compiled.decisions))
        sites = np.concatenate([recorded.decisions.sites for recorded in self.modules])
        free = np.flatnonzero(~sites["forced"])
        self._rows = free[np.linspace(0, len(free) - 1, min(len(free), MAX_DECISIONS), dtype=int)]
        self.sites = sites[self._rows]

    def values(self, names: Sequence[str]) -> NDArray[np.float32]:
        return np.concatenate([r.decisions.select(names) for r in self.modules])[self._rows]

    def feed(self, inputs: Sequence[Feature]) -> dict[str, NDArray[Any]]:
        """For each input, its value at each decision; zero if clang has no such feature."""
        sent = {column.name for column in self.modules[0].decisions.columns}
        feed = {f.name: np.zeros((len(self.sites), *f.shape), f.dtype) for f in inputs}
        for name in sent & feed.keys():
            feed[name].flat[:] = self.values([name]).astype(feed[name].dtype)
        return feed

    def decisions_of(self, model: ForeignPolicy) -> NDArray[np.bool_]:
        feed = self.feed(model.inputs)
        rows = ({n: v[i] for n, v in feed.items()} for i in range(len(self.sites)))
        return np.array([bool(model.run(row)[DECISION.name].item()) for row in rows])


def agreement(
    recording: Recording, policy: Policy | None, votes: Mapping[str, NDArray[np.bool_]]
) -> Finding:
    """Checks that every form of the model (SavedModel, TFLite, AOT) decides alike.

    `votes` has each form's decisions. They are compared with the policy's, or else the first's.
    """
    scores = recording.sites["score"]
    if policy:
        scores = policy.scores(recording.values(policy.used_names))
        votes = {"NumPy": scores > 0, **votes}
    votes = {**votes, recording.driver: recording.sites["inline"]}
    clear = ~(np.abs(scores) < NEAR_TIE)
    reference = next(iter(votes))
    wrong = {name: int(((v != votes[reference]) & clear).sum()) for name, v in votes.items()}
    among = f"{int(clear.sum())} recorded decisions"
    if not clear.all():
        among += f" ({int((~clear).sum())} near-ties aside)"
    if not any(wrong.values()):
        return Finding("agreement", "passed", f"{', '.join(votes)} agree on {among}")
    lines = [f"  {name} differs from {reference} on {n}" for name, n in wrong.items() if n]
    return Finding("agreement", "failed", "\n".join([f"of {among}:", *lines]), fix=REWRITE)


def release_mode(
    compiles: Compiles, recording: Recording, plugin: Path, policy: Policy | ForeignPolicy
) -> Finding:
    """Checks the objects that `plugin`, LLVM's release mode around the AOT object, compiles."""
    started = [compiles.compile(r.module, DeployedAdvisor(plugin)) for r in recording.modules]
    same, different, excused = 0, [], []
    for recorded, future in zip(recording.modules, started, strict=True):
        ours, name = future.result().object_file, recorded.module.name
        if ours == recorded.object_file:
            same += 1
        elif (np.abs(recorded.decisions.sites["score"]) < NEAR_TIE).any():
            excused.append(f"{name} has a near-tie")
        elif (
            ours == compiles.compile(recorded.module, channel_advisor(policy)).result().object_file
        ):
            # The channel is LLVM's advisor too, which the plugin departs from in this one way.
            excused.append(f"{name} has code not optimised for size, which the plugin leaves alone")
        else:
            different.append(name)
    runner = "LLVM's ReleaseModeModelRunner around the AOT object"
    if different:
        detail = f"{runner} gives other objects than {recording.driver} for {', '.join(different)}"
        return Finding("release mode", "failed", detail, fix=REWRITE)
    detail = f"{runner} gives the same objects as {recording.driver} for {same} modules"
    return Finding("release mode", "passed" if same else "skipped", "; ".join([detail, *excused]))
