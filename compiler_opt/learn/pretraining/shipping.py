"""Chooses the settings by cross-validation, and fits the policies to ship."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection
from pathlib import Path

from compiler_opt.learn.pretraining.corpus import project_of
from compiler_opt.learn.pretraining.passes import Traced
from compiler_opt.learn.pretraining.refit import Fitting, Refitter
from compiler_opt.learn.pretraining.teacher import known_to_teacher, teacher
from compiler_opt.learn.pretraining.validation import Verdict, cross_validate
from compiler_opt.learn.pretraining.workspace import Workspace
from compiler_opt.policy.passes import Passes
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import save_policy
from compiler_opt.policy.versions import next_name
from compiler_opt.rollout.linking import link_cost

CANDIDATES = {"bold": Fitting(margin=0.3), "cautious": Fitting(margin=0.7)}
# LLVM's few features leave little to learn by heart, and noise only blurs them.
_FOR_LLVM = Fitting(noise=0.05)


class Fits:
    """Makes whole policies, with both networks, from all that a workspace has measured."""

    def __init__(self, workspace: Workspace, traced: Traced) -> None:
        self.workspace, self._traced = workspace, traced
        self.collected = workspace.collected(workspace.schedule.rounds)
        self._refitter = Refitter("extended", self.collected)
        self._passes: dict[frozenset[str], Passes] = {}

    def policy(self, fitting: Fitting, without: Collection[str] = ()) -> Policy:
        """One that has learned nothing from the measurements of the projects in `without`."""
        schedule, without = self.workspace.schedule, frozenset(without)
        if without not in self._passes:
            self._passes[without] = self._traced.fit(schedule.pass_steps, without)
        policy = self._refitter.fit(fitting, schedule.steps, without)
        return dataclasses.replace(policy, passes=self._passes[without])


def ship(fits: Fits, out: Path) -> None:
    """Writes the best of `CANDIDATES` into `out`, under the next shipped name."""
    workspace, verdicts = fits.workspace, {}
    for name, fitting in CANDIDATES.items():
        verdicts[name] = cross_validate(workspace, functools.partial(fits.policy, fitting))
        print(f"{name}, cross-validated: {verdicts[name]}", flush=True)
    best = max(verdicts, key=lambda name: verdicts[name].score)
    policy = fits.policy(CANDIDATES[best])
    print(f"{best}, held out: {Verdict.of([workspace.evaluate(policy, workspace.holdout)])}")
    _save(policy, "extended", fits, out, settings=best, cross_validated=str(verdicts[best]))


def ship_for_llvm(fits: Fits, out: Path) -> None:
    """Writes a policy for LLVM's own features, if it beats the last on the held-out projects."""
    workspace = fits.workspace
    policy = Refitter("llvm", fits.collected).fit(_FOR_LLVM, workspace.schedule.steps)
    holdout = [project for project in workspace.holdout if not link_cost(project)]
    new, old = (Verdict.of([workspace.evaluate(p, holdout)]) for p in (policy, teacher("llvm")))
    print(f"for LLVM's features, held out: {new}\nthe shipped one: {old}")
    if new.score > old.score:
        _save(policy, "llvm", fits, out)


def _save(policy: Policy, kind: str, fits: Fits, out: Path, **more: str) -> None:
    workspace = fits.workspace
    provenance = {
        "method": "pretraining",
        "projects": sorted({project_of(build.name) for build in workspace.training}),
        "teacher_learned_on": sorted(known_to_teacher()),
        "held_out": sorted({project_of(build.name) for build in workspace.holdout}),
        "features": kind,
        "compiles": fits.collected.compiles,
        "clang": workspace.llvm.version,
        **more,
    }
    save_policy(dataclasses.replace(policy, provenance=provenance), out / next_name(kind))
