"""The learner that reverses single decisions, and weighs each by the linked bytes it moved."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution import flips
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.credit import Credit, credits
from compiler_opt.features.quantiles import split_columns
from compiler_opt.features.spec import Feature
from compiler_opt.learn.fitting.fit import (
    Examples,
    Fitter,
    targets_from_decisions,
    targets_from_scores,
)
from compiler_opt.learn.learners.explorer import Explorer
from compiler_opt.learn.learners.protocol import Round
from compiler_opt.learn.settings import CounterfactualSettings
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.rollout.build import Build, decisions_of

_ROWS_PER_CREDIT = 4  # copies of one decision in many modules teach little more
# A few calls to a popular callee stand for all. At 1 they would count in full, and so would their
# noise; at 0 the policy hardly heeds the callees on which most bytes depend.
_SAMPLE_POWER = 0.6
_FULL_LTO_TRIALS = 2  # at once, for each of `flip_builds`


class CounterfactualLearner:
    def __init__(self, policy: Policy, iterations_per_pass: float = 1) -> None:
        self._settings = CounterfactualSettings()
        self._decay = self._settings.decay ** (1 / iterations_per_pass)
        self._fitter = Fitter(policy)
        self._features = policy.features
        # A row for each measured decision; the bytes saved by inlining it fade with age.
        self._values = np.zeros((0, sum(f.width for f in policy.features)), np.float32)
        self._bytes_saved = np.zeros(0, np.float32)
        self._explorer = Explorer()
        self._latest: dict[Build, CallGraph] = {}

    def imitate(self, policy: Policy, builds: Sequence[Build], seed: int) -> Policy:
        return self.clone(policy, builds, np.random.default_rng([seed, 0, 3]))

    def clone(self, policy: Policy, builds: Sequence[Build], random: np.random.Generator) -> Policy:
        """Fits `policy` to the decisions in `builds`. If that diverges, it comes back unchanged."""
        values, inline = decisions_of(builds, policy.used_names)
        steps, batch = self._settings.steps // 2 + 1, self._settings.batch
        examples = Examples(values, targets_from_decisions(inline), np.ones(len(inline)), 1)
        fitted, _ = self._fitter.fit(policy, [examples], steps, batch, random)
        return fitted if fitted.is_finite else policy

    def improve(self, round_: Round) -> tuple[Policy, dict[str, float]]:
        policy, settings = round_.policy, self._settings
        graphs = self._graphs_of(round_, round_.builds)
        values = [graph.values(policy.used_names) for graph in graphs]
        scores = [policy.scores(rows) for rows in values]

        figures = self._explore(round_, graphs, scores) if round_.builder.budget.left else {}

        measured = Examples(
            self._columns(policy.used_names),
            (self._bytes_saved > 0).astype(np.float32),
            np.abs(self._bytes_saved),
            1,
        )
        anchors = Examples(
            np.concatenate(values),
            targets_from_scores(np.concatenate(scores)),
            np.concatenate([graph.estimated_bytes * np.sqrt(graph.copies) for graph in graphs]),
            settings.anchor,
        )
        policy, loss = self._fitter.fit(
            policy, [measured, anchors], settings.steps, settings.batch, round_.random
        )
        self._bytes_saved *= self._decay
        norms = self._fitter.optimiser.norms()
        return policy, {"loss": loss, "examples": len(self._values), **figures, **norms}

    def observe(self, round_: Round, after: Sequence[Build]) -> None:
        """Learns from the decisions that the new policy changed: flips that cost no compile."""
        graphs = self._graphs_of(round_, round_.builds), self._graphs_of(round_, after)
        for base, other in zip(*graphs, strict=True):
            if other is not base:
                self._remember(round_, base, other, flips.flips_between(base, other))

    def _graphs_of(self, round_: Round, builds: Sequence[Build]) -> list[CallGraph]:
        """The call graph of each build. The last ones are kept, since making one is slow."""
        self._latest = {
            b: self._latest.get(b) or CallGraph(b, round_.builder.objective) for b in builds
        }
        return list(self._latest.values())

    def _explore(
        self, round_: Round, graphs: Sequence[CallGraph], scores: Sequence[Floats]
    ) -> dict[str, float]:
        # A full LTO link keeps only one core busy.
        serial = any(log.phase == "full-link" for graph in graphs for log in graph.logs)
        times = self._settings.flip_builds * (_FULL_LTO_TRIALS if serial else 1)
        trials = self._explorer.try_flips(
            round_.builder, graphs, scores, round_.advisor, round_.random, times
        )
        found = [c for t in trials for c in self._remember(round_, t.base, t.other, t.flips, True)]
        gains = (
            credit.bytes_saved if credit.part.inline else -credit.bytes_saved for credit in found
        )
        return {
            "flips": sum(len(trial.flips) for trial in trials),
            "credits": len(found),
            "bytes/flips": sum(max(gain, 0) for gain in gains),
        }

    def _remember(
        self,
        round_: Round,
        base: CallGraph,
        other: CallGraph,
        made: Sequence[flips.Flip],
        chosen: bool = False,
    ) -> list[Credit]:
        """Stores each measured decision, with its features in the build that got it right.

        Flips that were `chosen` are samples, and do not overlap. Those that a new policy made are
        whole, and the largest overlap; leaving those out would let it repeat its worst mistakes.
        """
        everywhere = round_.definitions.get(base.build.project.name, {})
        shares = {
            function: min(len(places) / everywhere[function], 1)
            for function, places in base.places.items()
            if function in everywhere and round_.builder.objective.shares_functions
        }
        found = credits(base, other, made, shares, apportion=not chosen)
        self._explorer.remember(base, found)
        cap = self._settings.most_bytes
        for graph in (base, other):
            rows: list[int] = []
            bytes_saved: list[float] = []
            for credit in found:
                if credit.winner is graph:
                    some = round_.random.permutation(credit.rows)[
                        : _ROWS_PER_CREDIT + math.isqrt(len(credit.part.callers) - 1)
                    ].tolist()
                    rows += some
                    weight = credit.bytes_saved * credit.flip.coverage ** -(_SAMPLE_POWER * chosen)
                    bytes_saved += [min(max(weight, -cap), cap) / len(some)] * len(some)
            values = graph.values([feature.name for feature in self._features])[rows]
            self._values = self._append(self._values, values)
            self._bytes_saved = self._append(self._bytes_saved, bytes_saved)
        return found

    def _append(self, old: NDArray[Any], new: Any) -> NDArray[Any]:
        return np.concatenate([old, np.asarray(new, old.dtype)])[-self._settings.memory :]

    def _columns(self, names: Sequence[str]) -> Floats:
        columns = split_columns(self._features, self._values)
        return np.concatenate([self._values[:, :0], *(columns[name] for name in names)], axis=1)

    def adopt_measurements(
        self, features: Sequence[Feature], state: Mapping[str, NDArray[Any]]
    ) -> None:
        """Takes over what is measured in the `state()` of a learner with more `features`."""
        if "bytes_saved" in state:  # other algorithms measure no single decisions
            columns = split_columns(features, state["values"])
            self._values = np.hstack([columns[feature.name] for feature in self._features])
            self._bytes_saved = state["bytes_saved"].copy()

    def state(self) -> dict[str, NDArray[Any]]:
        return {
            "values": self._values,
            "bytes_saved": self._bytes_saved,
            **self._explorer.state(),
            **self._fitter.optimiser.state(),
        }

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._values, self._bytes_saved = state["values"], state["bytes_saved"]
        self._explorer.restore(state)
        self._fitter.optimiser.restore(state)
