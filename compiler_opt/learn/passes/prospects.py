"""What a search expects from each knob that a function could try, and how results change that."""

from __future__ import annotations

import collections
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.functions import INSTRUCTIONS
from compiler_opt.policy.passes import Function, PassNetwork
from compiler_opt.toolchain.decisions import base_name, name_key
from compiler_opt.toolchain.knobs import parse_knob
from compiler_opt.toolchain.survey import Visit

_USUAL_GAIN = 0.004  # bytes for an instruction, from a knob of which nothing is known
# How many bytes must be expected of a knob, or of a function, before its own results count half.
_KNOB_PRIOR, _FUNCTION_PRIOR = 25.0, 12.0
# What is left of the expectation of a knob that failed, once its function has changed.
_AFTER_NO_EFFECT, _AFTER_LOSS = 0.1, 0.2
_LOSS_SCALE = 6.0  # bytes; a larger loss is less likely to turn into a gain
_UNDOING = 0.5  # of the expectation of adding a knob: that of taking it away again
_TRIED = np.dtype([("id", "<u8"), ("state", "<u4"), ("weight", "<f8")])


@dataclass(frozen=True, eq=False, slots=True)
class Prospect:
    """A knob that a function could get, or lose if it has it."""

    visit: Visit
    function: Function
    key: int  # of its name
    knob: str
    prior: float  # bytes

    @property
    def id(self) -> int:
        return self.key ^ zlib.crc32(self.knob.encode()) << 32 ^ self.function.fingerprint


def prospects_of(
    visit: Visit, knobs: frozenset[str], rates: Mapping[str, float]
) -> Iterator[Prospect]:
    """`knobs` are those that the function has now, and `rates` its part of `expected_rates`."""
    key, size = name_key(visit.name), float(visit.features[INSTRUCTIONS])
    function, has = function_of(visit), {k for k in knobs if parse_knob(k).stage == visit.stage}
    for knob in dict.fromkeys([*visit.possible, *sorted(has)]):
        rate = rates.get(knob) or rates.get(parse_knob(knob).kind, _USUAL_GAIN)
        yield Prospect(visit, function, key, knob, size * rate * (_UNDOING if knob in has else 1))


def function_of(visit: Visit) -> Function:
    return Function(base_name(visit.name), visit.fingerprint)


def expected_rates(
    visits: Sequence[Visit], network: PassNetwork | None
) -> Iterator[Mapping[str, float]]:
    """For each visit, by knob: the bytes that are expected for each instruction."""
    if not (network and visits):
        return ({} for _ in visits)
    scores = network.scores(np.stack([visit.features for visit in visits]))
    rates = np.exp(np.minimum(scores[:, len(network.chooses) :], 0))
    return (dict(zip(network.ranks, row.tolist(), strict=True)) for row in rates)


class Experience:
    """Corrects the network's expectations by what one program's trials have shown."""

    def __init__(self) -> None:
        # Bytes found and bytes expected: by knob, by its family, and by the function's name.
        self._tallies: dict[str, list[float]] = collections.defaultdict(lambda: [0.0, 0.0])
        self._tried: dict[int, tuple[int, float]] = {}

    def expectation(self, prospect: Prospect, state: int) -> float:
        """In bytes. `state` changes whenever the function does; until then nothing is retried."""
        tried_in, weight = self._tried.get(prospect.id, (None, 1.0))
        if tried_in == state:
            return 0.0
        return weight * prospect.prior * self._factor(prospect)

    def note(self, prospect: Prospect, state: int, gain: float) -> None:
        """`state` is the function's when the trial began."""
        _, weight = self._tried.get(prospect.id, (None, 1.0))
        for name in self._names(prospect):
            # One lucky function says little about the others.
            self._tallies[name][0] += min(max(gain, 0), _KNOB_PRIOR / 2 + 10 * prospect.prior)
            self._tallies[name][1] += weight * prospect.prior
        if gain > 0:  # and if a rival took its place, it is worth another try
            weight = gain / 2 / prospect.prior
        elif gain < 0:
            weight *= _AFTER_LOSS / (1 - gain / _LOSS_SCALE)
        else:
            weight *= _AFTER_NO_EFFECT
        self._tried[prospect.id] = (state, weight)

    def note_taken(self, prospect: Prospect, state: int) -> None:
        """Undoing it is pointless in the `state` that it led to, and unlikely to pay later."""
        self._tried[prospect.id] = (state, _AFTER_NO_EFFECT)

    def note_refused(self, prospect: Prospect) -> None:
        self._tried[prospect.id] = (0, 0.0)

    def saved(self) -> dict[str, NDArray[Any]]:
        rows = [(key, *rest) for key, rest in self._tried.items()]
        return {
            "tried": np.array(rows, _TRIED),
            "names": np.array([*self._tallies], np.str_),
            "tallies": np.array([*self._tallies.values()]).reshape(-1, 2),
        }

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """The inverse of `saved`."""
        self._tried = {key: (state, weight) for key, state, weight in arrays["tried"].tolist()}
        self._tallies.update(zip(arrays["names"].tolist(), arrays["tallies"].tolist(), strict=True))

    def _names(self, prospect: Prospect) -> tuple[str, str, str]:
        return f"={prospect.knob}", parse_knob(prospect.knob).family, str(prospect.key)

    def _factor(self, prospect: Prospect) -> float:
        knob, family, function = (self._tallies.get(n, (0, 0)) for n in self._names(prospect))
        of_family = (family[0] + _KNOB_PRIOR) / (family[1] + _KNOB_PRIOR)
        of_knob = (knob[0] + _KNOB_PRIOR * of_family) / (knob[1] + _KNOB_PRIOR)
        return of_knob * ((function[0] + _FUNCTION_PRIOR) / (function[1] + _FUNCTION_PRIOR)) ** 0.5
