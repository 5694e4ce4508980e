"""Divides the budget of `run` among training, the release-mode policy and tuning."""

from __future__ import annotations

from dataclasses import dataclass

LEAST_SEARCH_BUILDS = 2  # one with flips, and one to confirm
FEWEST_TUNING_BUILDS = 3  # that a division leaves to tuning, if it leaves any
MOST_TUNING_BUILDS = 40  # tuning levels off by then, while more training still pays
# From scratch, training gains fastest for about this many builds. It may hand over sooner.
_TRAINING_BUILDS = 12
_TRAINING_SHARE = 0.4  # of a large budget, which would otherwise go almost all to tuning
_DEFAULT_BUILDS = 30  # the saving has nearly levelled off by then
_FEWEST_DEFAULT_COMPILES = 200  # a small program gains from more, which cost it little
_TIMED_FACTOR = 10  # with --minutes the time should end the run, and not the default budget
_MOST_RELEASE_BUILDS = 2  # the shipped policy, and one fit
_RELEASE_SHARE = 1 / 8  # of the budget, if that pays for more than one build


@dataclass(frozen=True)
class Division:
    training: int  # compiles
    release_builds: int  # of the projects that select the checkpoint; tuning gets what is left


def default_compiles(build: int, timed: bool = False) -> int:
    """The budget of a `run` that is given none, for a corpus whose build takes `build` compiles."""
    compiles = max(_DEFAULT_BUILDS * build, _FEWEST_DEFAULT_COMPILES)
    return _TIMED_FACTOR * compiles if timed else compiles


def divide(compiles: int, build: int, validation: int = 0, release: bool = True) -> Division:
    """`build` and `validation` are the compiles in one build of each corpus."""
    judged = validation or build
    release_builds = min(max(int(_RELEASE_SHARE * compiles / judged), 1), _MOST_RELEASE_BUILDS)
    release_builds *= release
    # A corpus too large for the budget is sampled, to a quarter of training's compiles or less.
    before_tuning = compiles - release_builds * min(judged, -(-compiles // 5))
    with_tuning = max(
        _TRAINING_BUILDS * build,
        int(_TRAINING_SHARE * compiles),
        before_tuning - MOST_TUNING_BUILDS * build,
    )
    tunes = not validation and before_tuning - with_tuning >= FEWEST_TUNING_BUILDS * build
    return Division(with_tuning if tunes else before_tuning, release_builds)
