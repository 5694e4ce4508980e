"""A policy's second kind of decision: which passes each function goes through."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from compiler_opt.features.functions import FUNCTION_FEATURES
from compiler_opt.policy.dense import Layer, Network
from compiler_opt.policy.scaling import Floats
from compiler_opt.toolchain.decisions import base_name
from compiler_opt.toolchain.knobs import parse_knob
from compiler_opt.toolchain.survey import Visit

_LEAST_SCORE = -30  # so that no rate is zero
_COLUMNS = {feature.name: column for column, feature in enumerate(FUNCTION_FEATURES)}


class Function(NamedTuple):
    name: str  # without what LTO appends to it
    fingerprint: int  # of its IR before any inlining, so that an edit ends its entry

    @staticmethod
    def of(visit: Visit) -> Function:
        return Function(base_name(visit.name), visit.fingerprint)


@dataclass(frozen=True, eq=False)
class PassNetwork(Network):
    """Scores knobs (toolchain/knobs.py) from a function's features.

    Its first outputs are for `chooses`: a function without an entry gets those that score above
    zero. Then come two for each of `ranks`, by which a search orders its trials (see `rates`).
    """

    chooses: tuple[str, ...] = ()
    ranks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if unknown := [f.name for f in self.features if f.name not in _COLUMNS]:
            raise ValueError(f"a function has no feature {unknown[0]!r}")
        for knob in self.ranks:
            parse_knob(knob)
        if risky := [knob for knob in self.chooses if not may_be_chosen_unseen(knob)]:
            raise ValueError(f"{risky[0]!r} is for tuned entries only")
        self.require_outputs(len(self.chooses) + 2 * len(self.ranks))

    def chooser(self) -> PassNetwork | None:
        """The part that a plugin needs."""
        return self.part(slice(len(self.chooses))) if self.chooses else None

    def part(self, outputs: slice) -> PassNetwork:
        """With just the outputs for `chooses`, or just those after them."""
        *hidden, last = self.layers
        layers = (*hidden, Layer(last.kernel[:, outputs], last.bias[outputs]))
        ranks = self.ranks if outputs.stop is None else ()
        return replace(self, layers=layers, chooses=self.chooses[outputs], ranks=ranks)

    def scores(self, values: Floats) -> Floats:
        """[functions, FUNCTION_FEATURES] -> [functions, outputs]."""
        return self.outputs(self.preprocess(values[:, [_COLUMNS[n] for n in self.used_names]]))

    def rates(self, values: Floats) -> Floats:
        """[functions, ranks, 2], for each instruction: the bytes to gain from trying the knob, and
        how many effects on the function's size to expect. The outputs are their logarithms."""
        scores = np.clip(self.scores(values)[:, len(self.chooses) :], _LEAST_SCORE, 0)
        return np.exp(scores).reshape(len(values), len(self.ranks), 2)


@dataclass(frozen=True, eq=False)
class Passes:
    network: PassNetwork | None = None
    # All the knobs of each tuned function. The network has no say there.
    entries: Mapping[Function, frozenset[str]] = field(default_factory=dict)
    everywhere: frozenset[str] = frozenset()  # the knobs of the stage `build`
    # For the report: the bytes by which trials found each entry to beat the network's choice.
    saved: Mapping[Function, int] = field(default_factory=dict)
    # For a search's own builds, and never stored:
    survey: bool = False  # log what each function could try (toolchain/survey.py)
    trusted: bool = False  # a survey has cleared the entries, so the plugin need not check them

    def __post_init__(self) -> None:
        of_functions = frozenset[str]().union(*self.entries.values())
        for knobs, whole in ((of_functions, False), (self.everywhere, True)):
            if odd := [knob for knob in knobs if (parse_knob(knob).stage == "build") != whole]:
                raise ValueError(f"{odd[0]!r} is not for {'a build' if whole else 'a function'}")

    def only_ranking(self) -> Passes:
        """These, changing nothing in any build."""
        network = self.network and self.network.part(slice(len(self.network.chooses), None))
        return Passes(network)


def may_be_chosen_unseen(knob: str) -> bool:
    """Whether a knob is safe with no real link to check it: it cannot change a function's calls."""
    parts = parse_knob(knob)
    return parts.stage == "code" and parts.action != "again" and not _bears_on_calls(parts.name)


def _bears_on_calls(name: str) -> bool:
    return name in ("codegenprepare", "simplifycfg", "mergeicmps") or "cgp-" in name
