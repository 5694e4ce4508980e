"""Fits a policy for clang's release mode from what a run has measured, and exports it."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path

import numpy as np

from compiler_opt import files, progress
from compiler_opt.features.spec import Source
from compiler_opt.learn.checkpoint import digest_policy
from compiler_opt.learn.learners.protocol import Round
from compiler_opt.learn.settings import NetworkSettings
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.policy.storage import SHIPPED, load_policy
from compiler_opt.policy.widen import widen
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.reuse import rebuild_under
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.run.best import selection_score
from compiler_opt.run.loop import Loop
from compiler_opt.run.phases import lto_kinds, with_phases
from compiler_opt.run.setup import kept_for_release
from compiler_opt.run.state import inputs_of
from compiler_opt.toolchain.compile import PLAIN
from compiler_opt.toolchain.decisions import PHASES


def release_mode(loop: Loop, delivered: Policy) -> tuple[Evaluation, tuple[str, ...]]:
    """Writes RUN/export. Gives its saving, and the notes of its check.

    A policy with extended features cannot be exported, so RUN/policy-llvm is fitted for it.
    """
    store, tally, name = loop.store, loop.store.state.tally, "policy"
    if loop.setup.feature_set == "extended":
        memory, name = store.state.memory("release"), "policy-llvm"
        if tally.release is None:
            memory.policy, tally.release = _chosen(loop, delivered)
            memory.facts["iteration"] = store.state.memory("train").facts.get("iteration", 0)
        assert memory.policy
        store.write_policy(memory.policy, name)
    elif tally.release is None:
        tally.release = _measured(loop, delivered)
    loop.finish()
    return tally.release, _export(loop, store.folder / name)


def _chosen(loop: Loop, delivered: Policy) -> tuple[Policy, Evaluation]:
    """An earlier run's policy for release mode, unless more was learned and can be tried."""
    setup, state, budget = loop.setup, loop.store.state, loop.builder.budget
    kept = kept_for_release(setup.options, setup.plan.judged, budget.reach)
    attempts = min(-(-kept // setup.build_cost), budget.left // setup.build_cost)
    memory = state.memory("release")
    start, fitted_at = memory.policy, memory.facts.get("iteration")
    if start and (not attempts or fitted_at == state.memory("train").facts.get("iteration", 0)):
        return start, _measured(loop, start)
    start = start or (load_policy(SHIPPED["llvm"]) if setup.starts_from_shipped else None)
    policy, evaluation = fit_release_policy(loop, attempts, start)
    provenance = {**delivered.provenance, "features": "llvm", "gains": None}
    provenance.pop("tuned_decisions", None)
    return dataclasses.replace(policy, provenance=provenance), evaluation


def _measured(loop: Loop, policy: Policy) -> Evaluation:
    """The saving of `policy` in release mode. It has no projects if it cannot be measured."""
    builder, budget = loop.builder, loop.builder.budget
    if "full" in lto_kinds(loop.setup.plan.judged) or budget.clock.left + budget.clock.kept <= 0:
        return Evaluation(())
    with budget.uncounted():
        builds = loop.context.built(policy.in_release_mode(), builder).builds
    return builder.compare(loop.context.baseline, builds)


def fit_release_policy(
    loop: Loop, attempts: int, start: Policy | None
) -> tuple[Policy, Evaluation]:
    """The best of `attempts` policies with LLVM's features alone, and its measured saving.

    Each attempt costs one build and explores nothing: it learns from the run's measurements, and
    from what the attempt before it changed. Of several attempts, `start` itself is the first.
    Without one the fit begins as a copy of the run's decisions, which is the poorer start: LLVM's
    features cannot tell apart the calls that the census does.
    """
    from compiler_opt.learn.learners.counterfactual import CounterfactualLearner  # TensorFlow

    builder, baseline, plan = loop.builder, loop.context.baseline, loop.setup.plan
    ours, seen, training = loop.best.policy, loop.best.builds, loop.store.state.memory("train")
    if plan.validates:  # nothing is learned from the projects that select
        advisor = advisor_for(builder.llvm, training.policy or ours, log_also=ours.features)
        with builder.budget.uncounted():  # training has cached them, unless it samples
            seen = builder.build(plan.batch(0), advisor)
    random = np.random.default_rng([plan.seed, 0, 4])
    features = [feature for feature in ours.features if feature.source is Source.LLVM]
    if start is None:
        policy = new_policy(features, ours.vocabulary, plan.seed, NetworkSettings().hidden)
    else:
        policy = widen(start, features, ours.vocabulary)
    # Release mode decides wherever it is switched on, and adds nothing to a link.
    policy = dataclasses.replace(policy, phases=dict.fromkeys(PHASES, "network"), link_round=False)
    if any(module.lto for project in plan.training for module in project.modules):
        policy = with_phases(policy, plan.training, link_round=False)
    learner = CounterfactualLearner(policy)
    if training.facts.get("features") == inputs_of(ours)["features"]:
        learner.adopt_measurements(ours.features, training.arrays)
    if start is None:
        policy = learner.clone(policy, seen, random)

    best, built = (-math.inf, policy, Evaluation(())), baseline
    bar = progress.stage("fitting for release mode", attempts * loop.setup.build_cost)
    with bar as builder.stage:
        for attempt in range(attempts):
            round_ = Round(policy, seen, PLAIN, builder, random, {})
            if start is None or attempt or attempts == 1:
                with builder.budget.reserving(builder.budget.left):  # so it explores nothing
                    policy, _ = learner.improve(round_)
            if not policy.is_finite:
                break
            after = rebuild_under(builder, policy.in_release_mode(), built, baseline)
            evaluation = builder.compare(baseline, after)
            score = selection_score(evaluation, builder.objective)
            best = max(best, (score, policy, evaluation), key=lambda entry: entry[0])
            if any(build.link_error for build in after):
                break
            if not plan.validates:
                learner.observe(dataclasses.replace(round_, builds=built), after)
                seen = after
            built = after
    builder.stage = None
    return best[1:]


def _export(loop: Loop, policy: Path) -> tuple[str, ...]:
    """Exports `policy`, unless an earlier call did and no file has changed. Gives the notes."""
    options, out = loop.setup.options, loop.store.folder / "export"
    memory = loop.store.state.memory("export")
    decisions = digest_policy(dataclasses.replace(load_policy(policy), provenance={}))
    source = [decisions, loop.builder.llvm.version]
    if memory.facts.get("source") != source or not all(
        (out / name).is_file() and files.sha256(out / name) == digest
        for name, digest in memory.facts["files"].items()
    ):
        from compiler_opt.export.export import export  # TensorFlow

        notes = export(policy, out, corpus=options.source, workers=options.workers).check.notes
        written = {str(p.relative_to(out)): files.sha256(p) for p in out.rglob("*") if p.is_file()}
        memory.facts = {"source": source, "files": written, "notes": notes}
    return tuple(memory.facts["notes"])
