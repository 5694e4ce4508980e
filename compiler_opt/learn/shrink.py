"""The `shrink` stage: ever smaller networks that imitate a policy, each measured in real bytes.

It follows MorphNet (Gordon et al., 2018), and repeats these steps:

1. Train the network to make the original's decisions, under a group-lasso penalty. A group is one
   feature's rows of the first kernel, or one unit's incoming and outgoing weights. Each is weighted
   by what it costs among the groups still alive.
2. Raise the penalty and remove the groups that die, until the multiply-accumulates have fallen by
   `Shrinking.ratio`.
3. Fine-tune without the penalty, drawing half of each batch from the decisions that it gets wrong.
4. Compile and link the corpus. The call sites met on the way join the training examples.

With `max_loss` the search ends after two networks in a row lose more, and if none passes nothing is
written. Decisions that were tuned by name are kept.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler_opt import hyperparameters, progress
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.corpus.own_clang import with_own_clang
from compiler_opt.errors import CompilerOptError, require_choice
from compiler_opt.features.quantiles import split_columns
from compiler_opt.features.spec import Source
from compiler_opt.files import StrPath
from compiler_opt.learn.fitting.groups import Cost, fewest_macs, macs
from compiler_opt.learn.sampling import make_plan
from compiler_opt.learn.settings import ShrinkingSettings
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy.census import Census
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.policy.storage import load_policy, save_policy, stored_at
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build, decisions_of
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.decided import no_decisions
from compiler_opt.rollout.linking import count_modules
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.reuse import rebuild_under
from compiler_opt.rollout.savings import SetAside
from compiler_opt.rollout.timing import cpu_seconds
from compiler_opt.toolchain.link.partial import Icf
from compiler_opt.toolchain.workers import Workers

DEFAULT_MAX_LOSS = 0.3
_MOST_EXAMPLES = 400_000
_TIMED_MODULES = 24
_SHARPNESS = 2.0  # targets are sigmoid(this * score), as only a score's sign is deployed
_FINE_TUNING_ROUNDS = 8
_PATIENCE = 2  # networks in a row that lose too much; one can be chance


@dataclass(frozen=True)
class Candidate:
    """One point of the trade-off."""

    macs: int  # multiply-accumulates for one decision
    parameters: int  # weights and biases
    features: int  # in use
    hidden: tuple[int, ...]
    linked_percent: float  # saved, against the heuristic
    object_percent: float


@dataclass(frozen=True)
class CompileTime:
    """Clang's processor seconds for a sample of the modules."""

    modules: int
    heuristic: float
    original: float
    small: float


@dataclass(frozen=True)
class ShrinkResult:
    out: Path
    original: Candidate
    chosen: Candidate
    candidates: tuple[Candidate, ...]  # all that were measured, from the largest down
    dropped: tuple[str, ...]  # features that the original uses and the chosen one does not
    modules: int  # that were measured
    compile_time: CompileTime | None  # None if this clang cannot build a plugin
    set_aside: tuple[SetAside, ...]


def shrink(
    policy: StrPath | Policy,
    corpora: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    cost: Cost = "flops",
    max_macs: int | None = None,
    max_loss: float | None = None,
    icf: Icf = "all",
    seed: int = 0,
    force: bool = False,
    workers: Workers = Workers(),
) -> ShrinkResult:
    """Writes a network of at most `max_macs`, or else the smallest found within `max_loss`.

    `max_loss` is in points of linked saving on `corpora`, and 0.3 if neither is given.
    """
    require_choice("cost", cost, Cost)
    require_choice("icf", icf, Icf)
    original = load_policy(policy)
    _require_feasible(original, max_macs, max_loss)
    tolerated = math.inf if max_macs else DEFAULT_MAX_LOSS if max_loss is None else max_loss
    rule.require_replaceable((out, kinds.POLICY), inputs=[stored_at(policy), corpora], force=force)
    random = np.random.default_rng(seed)

    with open_pool(with_own_clang(workers, corpora)) as pool, progress.stage("shrinking") as stage:
        # As in training, a corpus too large to hold in memory is sampled.
        projects = make_plan(load_projects(corpora, pool.llvm), (), 1 << 30, seed).judged
        builder = Builder(pool, count_modules(projects), icf=icf)
        builder.stage = stage
        search = _Search(builder, original, projects, random)
        first = search.measure(original)
        tried: list[Candidate] = []
        best: tuple[Policy, Candidate] | None = None
        misses = 0
        for small in search.ever_smaller(max_macs or 0, cost):
            tried.append(search.measure(small))
            progress.say(f"{tried[-1].macs:,} MACs save {tried[-1].linked_percent:.2f}%")
            if first.linked_percent - tried[-1].linked_percent <= tolerated:
                best, misses = (small, tried[-1]), 0
            elif (misses := misses + 1) == _PATIENCE:
                break
        if best is None:
            raise _all_lose_too_much(first, tried, tolerated)
        if max_macs and best[1].macs > max_macs:
            raise CompilerOptError(f"the network stays at {best[1].macs} MACs", "raise --max-macs")
        small = _finished(best[0], first, cost)
        save_policy(small, out, force=force)
        compile_time = search.time(small, workers) if pool.llvm.has_headers else None
    dropped = tuple(sorted(small.unused - original.unused))
    modules = sum(len(build.compiled) for build in search.baseline)
    aside = builder.failures.set_aside
    return ShrinkResult(
        Path(out), first, best[1], tuple(tried), dropped, modules, compile_time, aside
    )


class _Search:
    """Shrinks step by step. Each build adds its call sites to the examples to imitate."""

    def __init__(
        self,
        builder: Builder,
        original: Policy,
        projects: Sequence[Project],
        random: np.random.Generator,
    ) -> None:
        self._builder, self._original, self._random = builder, original, random
        # With the policy's census, so that the features are as the policy would see them.
        heuristic = original.without_choices()
        self.baseline = builder.build(projects, advisor_for(builder.llvm, heuristic))
        self._latest = self.baseline
        self._seen = self._sites(self.baseline)
        if not len(self._seen):
            raise no_decisions(count_modules(projects))

    def measure(self, policy: Policy) -> Candidate:
        self._latest = rebuild_under(self._builder, policy, self._latest, self.baseline)
        # At least half of the room goes to the newest build, which is most like the next.
        sites = self._sites(self._latest)
        earlier = self._random.permutation(self._seen)[: _MOST_EXAMPLES // 2]
        self._seen = self._random.permutation(np.concatenate([sites, earlier]))[:_MOST_EXAMPLES]
        total = self._builder.compare(self.baseline, self._latest).total
        return Candidate(
            macs=macs(policy),
            parameters=macs(policy) + sum(layer.bias.size for layer in policy.layers),
            features=len(policy.used),
            hidden=tuple(layer.bias.size for layer in policy.layers[:-1]),
            linked_percent=total.linked_percent,
            object_percent=total.object_percent,
        )

    def ever_smaller(self, floor: int, cost: Cost) -> Iterator[Policy]:
        from compiler_opt.learn.fitting.morph import prune  # which loads TensorFlow

        policy, budget = self._original, float(macs(self._original))
        while macs(policy) > max(floor, fewest_macs(policy)):
            budget /= ShrinkingSettings().ratio
            limit = max(min(int(budget), macs(policy) - 1), floor)
            scores = self._original.scores(self._seen)
            targets = (1 + np.tanh(_SHARPNESS * scores / 2)) / 2
            policy = prune(policy, self._values_for(policy), targets, limit, cost, self._random)
            policy = fine_tune(policy, self._values_for(policy), targets, self._random)
            yield policy

    def time(self, small: Policy, workers: Workers) -> CompileTime:
        builder = self._builder
        modules = [m for b in self.baseline for m in b.project.modules if not builder.is_banned(m)]
        sample = modules[:: -(-len(modules) // _TIMED_MODULES)]
        seconds = cpu_seconds(builder.llvm, sample, (self._original, small), workers.limits)
        return CompileTime(len(sample), *seconds)

    def _sites(self, builds: Sequence[Build]) -> Floats:
        return decisions_of(builds, self._original.used_names)[0]

    def _values_for(self, policy: Policy) -> Floats:
        columns = split_columns(self._original.used, self._seen)
        return np.hstack([columns[name] for name in policy.used_names])


def fine_tune(
    policy: Policy, values: Floats, targets: Floats, random: np.random.Generator
) -> Policy:
    """Half of each batch is drawn from the decisions that the network has been getting wrong."""
    from compiler_opt.learn.fitting.fit import Examples, Fitter
    from compiler_opt.learn.fitting.morph import require_finite

    settings, fitter = ShrinkingSettings(), Fitter(policy)
    steps = max(settings.fine_tuning_steps // _FINE_TUNING_ROUNDS, 1)
    inputs, misses = policy.preprocess(values), np.zeros(len(targets))
    for _ in range(_FINE_TUNING_ROUNDS):
        misses += (policy.forward(inputs) > 0) != (targets > 0.5)
        sets = [Examples(values, targets, w, 0.5) for w in (np.ones(len(targets)), misses)]
        policy, loss = fitter.fit(policy, sets, steps, -(-settings.batch_size // 2), random)
        require_finite(loss if policy.is_finite else math.nan)
    return policy


def _require_feasible(policy: Policy, max_macs: int | None, max_loss: float | None) -> None:
    if policy.follows_heuristic or not policy.used:
        raise CompilerOptError(
            "this policy's decisions do not come from its network, so there is nothing to shrink",
            "train until a policy beats the heuristic",
        )
    if max_macs is not None and max_loss is not None:
        raise CompilerOptError("both a budget and a tolerated loss were given", "give only one")
    if max_loss is not None and not 0 <= max_loss <= 100:
        raise CompilerOptError(f"the tolerated loss is {max_loss}", "give points, from 0 to 100")
    if macs(policy) == fewest_macs(policy):
        raise CompilerOptError("this network is already as small as it can be")
    if max_macs is not None and not fewest_macs(policy) <= max_macs < macs(policy):
        raise CompilerOptError(
            f"the network has {macs(policy)} multiply-accumulates, and the budget is {max_macs}",
            f"give --max-macs a number from {fewest_macs(policy)} to {macs(policy) - 1}",
        )


def _all_lose_too_much(
    original: Candidate, tried: Sequence[Candidate], tolerated: float
) -> CompilerOptError:
    lines = [f"{c.macs:,} MACs save {c.linked_percent:.2f}%" for c in (original, *tried)]
    return CompilerOptError(
        f"every smaller network lost more than {tolerated:g} point(s), so nothing was written\n"
        + "\n".join(lines),
        "raise --max-loss, give --max-macs, or take smaller steps with Shrinking.ratio=1.3",
    )


def _finished(policy: Policy, original: Candidate, cost: Cost) -> Policy:
    """The policy to save: with its provenance, and without a census that it no longer reads."""
    record = {"from_macs": original.macs, "cost": cost, "gin": hyperparameters.current()}
    reads_census = any(feature.source is Source.CENSUS for feature in policy.used)
    return dataclasses.replace(
        policy,
        census=policy.census if reads_census else Census(),
        provenance={**policy.provenance, "shrunk": record},
    )
