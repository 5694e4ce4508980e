"""Trains the network that chooses passes: trace, vocabulary and fit, round after round.

The first round draws knobs blindly. Each later one starts from the last network's choices, so it
measures knobs beside those that they will be used with, and draws the promising ones more often.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.corpus.format import Project
from compiler_opt.features.functions import FUNCTION_FEATURES
from compiler_opt.features.vocab import vocab
from compiler_opt.features.vocabulary import load_vocabulary
from compiler_opt.learn.passes.fit import Fitting, fit_passes
from compiler_opt.learn.passes.samples import read_samples, write_samples
from compiler_opt.learn.passes.sampling import sample
from compiler_opt.learn.pretraining.corpus import KINDS
from compiler_opt.policy.passes import Passes
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import is_policy, load_policy, save_policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.toolchain.knobs import families, parse_knob

TRIALS = (16, 12)  # for each project, by round


def train_passes(
    builder: Builder,
    folder: Path,
    projects: Sequence[Project],
    inliner: Policy,
    trials: Sequence[int] = TRIALS,
    fitting: Fitting = Fitting(),
) -> Policy:
    """`inliner`, with a new network for passes. What `folder` already holds is not done again."""
    policy, traces = dataclasses.replace(inliner, passes=None), list[Path]()
    for number, count in enumerate(trials):
        own = folder / f"round-{number}"
        own.mkdir(parents=True, exist_ok=True)
        for project in projects:
            traces.append(path := own / f"{project.name}.tfrecord")
            if not path.exists():
                builds = builder.build([project], advisor_for(builder.llvm, None))
                write_samples(path, sample(builder, policy, builds, count, number))
                print(f"round {number}: traced {project.name}", flush=True)
        if not is_policy(own / "policy"):
            vocab(traces, own / "vocab")
            vocabulary = load_vocabulary(own / "vocab", FUNCTION_FEATURES)
            # All the builds of one project are held out together.
            names = [min((t.stem.removesuffix(f"-{k}") for k in KINDS), key=len) for t in traces]
            network = fit_passes(read_samples(traces), names, vocabulary, fitting)
            save_policy(dataclasses.replace(policy, passes=Passes(network)), own / "policy")
        policy = load_policy(own / "policy")
    learned = {"passes_learned_on": [project.name for project in projects]}
    policy = dataclasses.replace(policy, passes=policy.passes and _for_thin_links(policy.passes))
    return dataclasses.replace(policy, provenance={**inliner.provenance, **learned})


def _for_thin_links(passes: Passes) -> Passes:
    """Those set no option by function, so any that the network chooses is set for whole builds."""
    chosen = {parse_knob(knob).name for knob in passes.network.chooses} if passes.network else ()
    whole = (knob for knob in families("build", "set") if parse_knob(knob).name in chosen)
    return dataclasses.replace(passes, everywhere=frozenset(whole))
