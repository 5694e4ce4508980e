"""Finds the machine code that a trial's link would throw away, so that clang need not make it.

That is the functions which the last link discarded, and the third and later copies of a shared one.
It holds only on x86, without LTO and for one artefact: elsewhere the machine outliner or the link
makes functions depend on each other. A size that is reported always comes from whole compiles.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.flips import Flip
from compiler_opt.toolchain.cc1 import values

# A flip can take a shared function out of the module that ships it, and another then has to.
_COPIES_KEPT = 2
# On other targets the machine outliner shares code among all of a module's functions.
_INDEPENDENT_TARGETS = ("x86_64", "i386", "i686")


def unshipped(graph: CallGraph, flips: Sequence[Flip]) -> Mapping[int, Mapping[int, bool]]:
    """By module, then by name key: whether the link discarded the function, or took another copy.

    Flipped callees are left out, since they may come and go. Nothing is named where leaving out one
    function could change the cost of another.
    """
    build = graph.build
    if len(build.linked) > 1 or build.has_lto or not graph.counts_data:
        return {}
    flipped = {callee for flip in flips for callee in flip.callees}
    copies: collections.Counter[int] = collections.Counter()
    found: dict[int, dict[int, bool]] = collections.defaultdict(dict)
    for index, (module, done) in enumerate(zip(build.project.modules, build.compiled, strict=True)):
        if module.lto or not "".join(values(module.arguments, "-triple")).startswith(
            _INDEPENDENT_TARGETS
        ):
            continue
        for key in done.function_sizes["key"][~done.function_sizes["local"]].tolist():
            copies[key] += 1
            discarded = key not in graph.costs and key not in graph.rows  # nor called by live code
            if key not in flipped and (discarded or copies[key] > _COPIES_KEPT):
                found[index][key] = discarded
    return found
