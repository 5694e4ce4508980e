"""Decides which modules each iteration builds, and which ones choose the best checkpoint.

A build whose link is known is built whole if the budget pays for four builds. Otherwise a corpus of
more than 1,000 modules, or more than an eighth of training's budget, is sampled. An iteration then
builds at most 200 modules: whole projects where they fit, else random slices. In a slice, a shared
function is credited only with the slice's share of the modules that define it.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compiler_opt import progress
from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.linking import build_cost, count_modules, link_cost, part_of
from compiler_opt.rollout.safety import needs_whole_link

# Below this many builds' worth of compiles, rebuilding everything leaves too few iterations.
_FEWEST_BUILDS = 8
_MOST_WHOLE_MODULES = 1000  # every decision of a build is held in memory
_FEWEST_LINKED_BUILDS = 4  # the heuristic, the starting policy, flips, and the improved policy
_SMALL_CORPUS = 16  # modules; sampling fewer would not pay
_BATCHES_PER_RUN = 16  # batches that the budget should pay for, to leave enough iterations
_LARGEST_BATCH = 200  # modules, which bounds the memory and the time of an iteration
FEWEST_COMPILES = 4


@dataclass(frozen=True)
class Plan:
    training: tuple[Project, ...]
    judged: tuple[Project, ...]  # linked to choose the best checkpoint
    batch_size: int | None  # None if every iteration builds all of `training`
    validation: tuple[Project, ...]  # if there are any, `judged` comes from these
    seed: int

    @property
    def validates(self) -> bool:
        return bool(self.validation)

    @property
    def judged_out_of(self) -> int:
        """How many modules `judged` is a sample of."""
        return count_modules(self.validation or self.training)

    @property
    def judges_its_batch(self) -> bool:
        """Whether the builds that the learner needs anyway also choose the checkpoint."""
        return self.batch_size is None and not self.validates

    @property
    def judge_every(self) -> int:
        """Iterations between judgements, which keeps them to about a fifth of the compiles."""
        if self.judges_its_batch:
            return 1
        batch = self.batch_size or count_modules(self.training)
        return max(1, round(2 * count_modules(self.judged) / batch))

    @property
    def sliced(self) -> list[Project]:
        """The projects that are only ever built in part."""
        return [p for p in self.training if self.batch_size and len(p.modules) > self.batch_size]

    def batch(self, iteration: int) -> list[Project]:
        """Whole projects where they fit. The first batch, for the vocabulary, has some of each."""
        if self.batch_size is None:
            return list(self.training)
        if iteration == 0:
            return _sample(self.training, self.batch_size, np.random.default_rng([self.seed, 0]))
        epochs = (self._epoch(number, self.batch_size) for number in itertools.count(1))
        return next(itertools.islice(itertools.chain.from_iterable(epochs), iteration - 1, None))

    def _epoch(self, number: int, size: int) -> list[list[Project]]:
        random = np.random.default_rng([self.seed, number])
        pieces = []
        for project in self.training:
            order = random.permutation(len(project.modules))
            for chosen in np.array_split(order, -(-len(order) // size)):
                pieces.append(part_of(project, chosen.tolist()))
        batches: list[list[Project]] = []
        for piece in (pieces[index] for index in random.permutation(len(pieces))):
            room = (b for b in batches[-8:] if count_modules([*b, piece]) <= size)
            if (batch := next(room, None)) is None:
                batches.append([piece])
            else:
                batch.append(piece)
        return batches


def make_plan(
    training: Sequence[Project], validation: Sequence[Project], compiles: int, seed: int
) -> Plan:
    if compiles < FEWEST_COMPILES:
        raise CompilerOptError(
            f"{compiles} compiles are too few to measure any policy",
            "give --compiles at least ten times the number of modules",
        )
    if any(project.links for project in (*training, *validation)):
        # Only a whole build can go through its own link.
        fewest = _FEWEST_LINKED_BUILDS * build_cost([*training, *validation])
        if compiles >= fewest:
            all_judged = tuple(validation or training)
            return Plan(tuple(training), all_judged, None, tuple(validation), seed)
        fix = f"give --compiles {-(-5 * fewest // 4)} or more; {5 * fewest} is usual"
        if any(map(link_cost, (*training, *validation))):
            raise CompilerOptError(f"{compiles} compiles are too few to train through LTO", fix)
        if any(map(needs_whole_link, (*training, *validation))):
            raise CompilerOptError(
                f"{compiles} compiles are too few to check placement and stack in whole builds", fix
            )
        progress.say(
            f"With so few compiles, sizes may be estimated from a sample. To avoid it, {fix}."
        )
    whole = min(
        max(compiles // _FEWEST_BUILDS, min(_SMALL_CORPUS, compiles // 4)), _MOST_WHOLE_MODULES
    )
    size = None
    if count_modules(training) > whole:
        size = min(max(compiles // _BATCHES_PER_RUN, min(whole, _SMALL_CORPUS)), _LARGEST_BATCH)
    random = np.random.default_rng([seed, 0, 1])
    judged = (
        _sample(validation, whole, random)
        if validation
        else _sample(training, size or whole, random)
    )
    return Plan(
        tuple(training),
        tuple(judged),
        size,
        tuple(validation),
        seed,
    )


def _sample(projects: Sequence[Project], size: int, random: np.random.Generator) -> list[Project]:
    chosen = random.permutation(count_modules(projects))[:size]
    sample, start = [], 0
    for project in projects:
        inside = chosen[(start <= chosen) & (chosen < start + len(project.modules))] - start
        if len(inside):
            sample.append(part_of(project, inside.tolist()))
        start += len(project.modules)
    return sample
