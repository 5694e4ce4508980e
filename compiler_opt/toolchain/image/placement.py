"""Which code a link places apart, and which calls lead into or out of it."""

from __future__ import annotations

import collections
import re

from compiler_opt.toolchain.image.layout import RUNTIME
from compiler_opt.toolchain.image.reader import Image

# Another section must have so many times the functions of .text to be taken for the usual one.
_TEXT_WEIGHT = 4
_OUTLINED = re.compile(r"(?<=^OUTLINED_FUNCTION)_.*")

Crossing = tuple[int, int]  # a caller and a callee, in different places
Route = tuple[str, str]  # what stands for a crossing's two ends in another build too


def usual_place(image: Image) -> str:
    """The place of the functions that the script says nothing special about."""
    counts = collections.Counter(function.place for function in image.functions)
    weights = {p: n * (_TEXT_WEIGHT if p.split()[0] == ".text" else 1) for p, n in counts.items()}
    return max(weights, key=weights.__getitem__, default=".text")


def placed(image: Image) -> frozenset[str]:
    """The names of the functions that lie elsewhere."""
    if not image.layout.has_places:
        return frozenset()
    usual = {usual_place(image), *RUNTIME}
    return frozenset(
        name
        for index, function in enumerate(image.functions)
        if function.place not in usual and index not in image.fragments
        for name in function.names
    )


def crossings(image: Image, usual: str) -> dict[Crossing, list[Route]]:
    """The calls from one place to another, each with a route for every alias of its ends.

    A caller in the `usual` place may be inlined, so that place stands for it. The outliner's
    numbers change from build to build, and are left out.
    """
    found = {}
    functions = image.functions
    for index, body in enumerate(image.bodies):
        caller = functions[index]
        for other in body.sites:
            callee = functions[other]
            if caller.place != callee.place and RUNTIME.isdisjoint((caller.place, callee.place)):
                sources = (usual,) if caller.place == usual else caller.names
                targets = [_OUTLINED.sub("", name) for name in callee.names]
                found[index, other] = [(source, name) for source in sources for name in targets]
    return found
