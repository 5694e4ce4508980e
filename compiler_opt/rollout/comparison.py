"""Compares builds under a policy with the heuristic's: sizes, frames, and any fault."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from compiler_opt.policy.policy import NO_FRAME_BOUND
from compiler_opt.rollout import safety
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.savings import Artefact, Chain, Evaluation, Frame, Saving, SetAside
from compiler_opt.toolchain import process
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.readers import read_sizes

_FRAMES_SHOWN = _CHAINS_SHOWN = 10
# The C++ library defines every function that its headers offer for inlining.
_STANDARD_LIBRARY = re.compile(rb"_Z[NKRO]*(S|9__gnu_cxx)")


def compare(
    llvm: Llvm, before: Build, after: Build, max_frame_growth: int = NO_FRAME_BOUND
) -> Evaluation:
    """One project, under the heuristic and under a policy that promises `max_frame_growth`."""
    if error := link_error(llvm, before, after):
        after = before
    sizes = (before.object_bytes, after.object_bytes, before.linked_bytes, after.linked_bytes)
    return Evaluation(
        projects=(Saving(before.project.name, len(before.compiled), *sizes),),
        artefacts=tuple(
            Artefact(
                link.artefact,
                *(build.artefact_bytes[link] for build in (before, after)),
                *(build.linked[link].overflow for build in (before, after)),
            )
            for link in before.project.links
            if link.shipped
        ),
        estimate=next(iter(before.linked)).estimate,
        frames=_worst(safety.frames_to_report(before, after)),
        stack_is_from_original=bool(before.originals),
        chains=_deepest(safety.chains(before, after)),
        link_errors=(error,) if error else (),
        violations=tuple(o.message for o in safety.violations(before, after, max_frame_growth)),
    )


def combine(parts: Sequence[Evaluation], set_aside: Sequence[SetAside] = ()) -> Evaluation:
    """The evaluations of several projects as one."""
    return Evaluation(
        projects=tuple(project for part in parts for project in part.projects),
        set_aside=tuple(set_aside),
        artefacts=tuple(artefact for part in parts for artefact in part.artefacts),
        estimate=next((part.estimate for part in parts if part.estimate), None),
        frames=_worst(frame for part in parts for frame in part.frames),
        stack_is_from_original=any(part.stack_is_from_original for part in parts),
        chains=_deepest(chain for part in parts for chain in part.chains),
        link_errors=tuple(error for part in parts for error in part.link_errors),
        violations=tuple(message for part in parts for message in part.violations),
    )


def link_error(llvm: Llvm, before: Build, after: Build) -> str | None:
    """Why `after` could not be shipped in place of `before`, if it could not.

    The link of a shared library, like the estimate, accepts undefined symbols. So this also looks
    for a function that is only ever defined inline, and that `after` alone leaves a call to.
    """
    if after.link_error:
        return after.link_error
    for (link, old), (_, new) in zip(before.binaries(), after.binaries(), strict=True):
        if after.linked[link].overflow and not before.linked[link].overflow:
            return f"{link.artefact} no longer fits its memory regions"
        fresh = {s for s in new.undefined() - old.undefined() if not _STANDARD_LIBRARY.match(s)}
        for module, compiled in zip(after.project.modules, after.compiled, strict=True):
            if fresh and (module.pre_link or fresh & read_sizes(compiled.object_file).undefined()):
                for symbol in sorted(fresh & _inline_only(llvm, module.bitcode)):
                    return (
                        f"{link.artefact} has a new undefined symbol, {os.fsdecode(symbol)}: "
                        f"{module.name} has only an inline definition of it"
                    )
    return None


@functools.cache
def _inline_only(llvm: Llvm, bitcode: Path) -> frozenset[bytes]:
    """The functions whose bodies a module has for inlining, and will not emit."""
    as_text = ("-cc1", "-emit-llvm", "-disable-llvm-passes", "-o", "-", "-x", "ir")
    text = process.run([llvm.clang, *as_text, bitcode]).stdout
    return frozenset(re.findall(rb'(?m)^define available_externally [^@]*@"?([^"(]+)', text))


def _worst(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    return tuple(sorted(frames, key=lambda frame: frame.heuristic - frame.policy)[:_FRAMES_SHOWN])


def _deepest(chains: Iterable[Chain]) -> tuple[Chain, ...]:
    return tuple(sorted(chains, key=lambda c: -max(c.heuristic, c.policy))[:_CHAINS_SHOWN])
