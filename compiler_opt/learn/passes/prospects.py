"""What a search expects from each knob that a function could try, and how results change that."""

from __future__ import annotations

import collections
import heapq
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.functions import INSTRUCTIONS
from compiler_opt.policy.passes import Function, PassNetwork
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.knobs import parse_knob
from compiler_opt.toolchain.survey import Visit


class Outlook(NamedTuple):
    """What is expected of trying a knob. Both figures add up over knobs that are tried together."""

    gain: float  # bytes, if only a change for the better is kept
    effects: float  # the function's size stays as it is with a chance of exp(-effects)


UNKNOWN = Outlook(0.0015, 0.001)  # for an instruction, from a knob of which nothing is known
# How much must be expected of a knob, or of a function, before its own results count half.
_KNOB_PRIOR, _FUNCTION_PRIOR = Outlook(25, 3), Outlook(12, 2)
# What is left of the outlook of a knob that failed, once its function has changed.
_AFTER_NO_EFFECT, _AFTER_LOSS = 0.1, 0.2
_MASKED = 0.6  # the chance that one knob's loss outweighs another's gain
_LOSS_SCALE = 6.0  # bytes; a larger loss is less likely to turn into a gain
_SURE = 1.5  # the effects of a knob that has been seen to have some
UNDOING = 0.5  # of the gain from adding a knob: that from taking it away again
_IN_A_LONG_SHOT = 3  # knobs
_TRIED = np.dtype([("id", "<u8"), ("state", "<i8"), ("gain", "<f8"), ("effects", "<f8")])
_NO_STATE = -1
_UNTRIED = (_NO_STATE, 1.0, 1.0)


@dataclass(frozen=True, eq=False, slots=True)
class Prospect:
    """A knob that a function could get, or lose if it has it."""

    visit: Visit
    function: Function
    key: int  # of its name
    knob: str
    prior: Outlook
    id: int


def prospects_of(
    visit: Visit, knobs: frozenset[str], rates: Mapping[str, Sequence[float]]
) -> Iterator[Prospect]:
    """`knobs` are those that the function has now, and `rates` its part of `expected_rates`."""
    key, size = name_key(visit.name), float(visit.features[INSTRUCTIONS])
    function, has = Function.of(visit), {k for k in knobs if parse_knob(k).stage == visit.stage}
    for knob in dict.fromkeys([*visit.possible, *sorted(has)]):
        gain, effects = rates.get(knob) or rates.get(parse_knob(knob).kind, UNKNOWN)
        prior = Outlook(size * gain * (UNDOING if knob in has else 1), size * effects)
        identity = key ^ zlib.crc32(knob.encode()) << 32 ^ function.fingerprint
        yield Prospect(visit, function, key, knob, prior, identity)


def expected_rates(
    visits: Sequence[Visit], network: PassNetwork | None
) -> Iterator[Mapping[str, Sequence[float]]]:
    """For each visit, by knob: the outlook for one instruction."""
    if not (network and visits):
        return ({} for _ in visits)
    rates = network.rates(np.stack([visit.features for visit in visits]))
    return (dict(zip(network.ranks, rows.tolist(), strict=True)) for rows in rates)


class Experience:
    """Corrects the network's outlooks by what one program's trials have shown."""

    def __init__(self) -> None:
        # Gains and effects as found, then as expected: by knob, by its family, and by function.
        self._tallies: dict[str, list[float]] = collections.defaultdict(lambda: [0.0] * 4)
        # By prospect: the state in which trying it again is pointless, and factors on its prior.
        self._tried: dict[int, tuple[int, float, float]] = {}
        self._factors: dict[str | int, Outlook] = {}  # worked out from the tallies

    def outlook(self, prospect: Prospect, state: int) -> Outlook:
        """`state` changes whenever the function does."""
        tried_in, gain, effects = self._tried.get(prospect.id, _UNTRIED)
        knob, function = self._of_knob(prospect.knob), self._of_function(prospect.key)
        return Outlook(
            (tried_in != state) * gain * prospect.prior.gain * knob.gain * function.gain,
            effects * prospect.prior.effects * knob.effects * function.effects,
        )

    def long_shot(self, prospects: Sequence[Prospect]) -> tuple[tuple[Prospect, ...], float]:
        """A few knobs that had effects but failed alone, and the gain to expect of them together.

        It is how a function gets on once no single knob helps it.
        """
        hopes: dict[str, tuple[float, Prospect]] = {}  # by topic
        for prospect in prospects:
            tried = self._tried.get(prospect.id, _UNTRIED)
            if tried[2] * prospect.prior.effects >= _SURE / _IN_A_LONG_SHOT / 2:
                luck = 0.5 + zlib.crc32(ascii((prospect.id, tried)).encode()) / 2**32
                hope = luck * Experience.outlook(self, prospect, _NO_STATE - 1).gain
                hopes[parse_knob(prospect.knob).topic] = hope, prospect
        best = heapq.nlargest(_IN_A_LONG_SHOT, hopes.values(), lambda pair: pair[0])
        gain = min(hope for hope, _ in best) if len(best) > 1 else 0
        return tuple(prospect for _, prospect in best), gain

    def note(self, prospects: Sequence[Prospect], state: int, gain: float) -> None:
        """One function tried these together, in that `state`, and saved `gain` bytes."""
        outlooks = [Experience.outlook(self, prospect, _NO_STATE - 1) for prospect in prospects]
        total = Outlook(*(max(sum(column), 1e-9) for column in zip(*outlooks, strict=True)))
        for prospect, outlook in zip(prospects, outlooks, strict=True):
            tried_in, weight, effects = self._tried.get(prospect.id, _UNTRIED)
            earned = max(gain, 0) * outlook.gain / total.gain
            blame = bool(gain) * outlook.effects / total.effects
            expected = (weight * prospect.prior.gain, min(effects * prospect.prior.effects, 1))
            # One lucky function says little about the others.
            found = (min(earned, _KNOB_PRIOR.gain / 2 + 10 * prospect.prior.gain), blame)
            for name in (f"={prospect.knob}", parse_knob(prospect.knob).family, str(prospect.key)):
                tally = self._tallies[name]
                tally[:] = map(sum, zip(tally, (*found, *expected), strict=True))
            if gain > 0:  # and if a rival took its place, it is worth another try
                weight = earned / 2 / prospect.prior.gain
            elif gain < 0:
                own = _AFTER_LOSS / (1 - gain / _LOSS_SCALE)
                weight *= blame * own + (1 - blame) * _MASKED
            else:
                weight *= _AFTER_NO_EFFECT
            effects = _SURE * blame / prospect.prior.effects if gain else effects * _AFTER_NO_EFFECT
            is_settled = gain >= 0 or len(prospects) == 1 or tried_in == state
            self._tried[prospect.id] = (state if is_settled else _NO_STATE, weight, effects)
        self._factors.clear()

    def note_taken(self, prospect: Prospect, state: int) -> None:
        """Undoing it is pointless in the `state` that it led to, and unlikely to pay later."""
        self._tried[prospect.id] = (state, _AFTER_NO_EFFECT, self._tried[prospect.id][2])

    def note_refused(self, prospect: Prospect) -> None:
        self._tried[prospect.id] = (_NO_STATE, 0.0, 1.0)

    def saved(self) -> dict[str, NDArray[Any]]:
        return {
            "tried": np.array([(key, *rest) for key, rest in self._tried.items()], _TRIED),
            "names": np.array([*self._tallies], np.str_),
            "tallies": np.array([*self._tallies.values()]).reshape(-1, 4),
        }

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """The inverse of `saved`."""
        self._tried = {row[0]: row[1:] for row in arrays["tried"].tolist()}
        self._tallies.update(zip(arrays["names"].tolist(), arrays["tallies"].tolist(), strict=True))

    def _of_knob(self, knob: str) -> Outlook:
        if knob not in self._factors:
            family = self._ratio(parse_knob(knob).family, _KNOB_PRIOR, Outlook(1, 1))
            self._factors[knob] = self._ratio(f"={knob}", _KNOB_PRIOR, family)
        return self._factors[knob]

    def _of_function(self, key: int) -> Outlook:
        if key not in self._factors:
            ratio = self._ratio(str(key), _FUNCTION_PRIOR, Outlook(1, 1))
            self._factors[key] = Outlook(*map(math.sqrt, ratio))
        return self._factors[key]

    def _ratio(self, name: str, prior: Outlook, usual: Outlook) -> Outlook:
        """What was found over what was expected, as if `prior` more had gone as `usual`."""
        tally = self._tallies.get(name, (0, 0, 0, 0))
        return Outlook(
            *((tally[i] + prior[i] * usual[i]) / (tally[i + 2] + prior[i]) for i in range(2))
        )
