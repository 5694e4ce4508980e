"""Finds the code in a corpus that only the plugin's rules keep safe from a policy."""

from __future__ import annotations

import contextlib

from compiler_opt import progress
from compiler_opt.export.checks.compiles import Compiles
from compiler_opt.export.checks.findings import Hazard
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.toolchain.compile import CompileError
from compiler_opt.toolchain.decisions import HAZARDS


def hazards_in(compiles: Compiles) -> tuple[Hazard, ...]:
    """Compiles each module once, with the plugin looking on."""
    advisor = advisor_for(compiles.llvm, None)
    running = [compiles.compile(module, advisor) for module in compiles.modules]
    found = []
    with progress.stage("looking for hazards", len(running)) as stage:
        for module in compiles.modules:
            # A module that does not compile plainly has nothing for release mode to break.
            with contextlib.suppress(CompileError):
                log = running.pop(0).result().decisions
                assert log is not None
                found += [
                    Hazard(module.name, name, _causes(bits))
                    for name, bits in zip(log.names, log.hazards, strict=True)
                    if bits
                ]
            stage.advance()
    return tuple(found)


def _causes(bits: int) -> tuple[str, ...]:
    return tuple(cause for index, cause in enumerate(HAZARDS) if bits >> index & 1)
