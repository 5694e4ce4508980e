"""What deployed policies cost in compile time."""

from __future__ import annotations

import resource
from collections.abc import Sequence

from compiler_opt import files, progress
from compiler_opt.policy import blob
from compiler_opt.policy.policy import Policy
from compiler_opt.toolchain import process
from compiler_opt.toolchain.compile import PLAIN, Advisor, DeployedAdvisor, compile_module
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.plugin_build import write_deployed_plugin


def cpu_seconds(
    llvm: Llvm, modules: Sequence[Module], policies: Sequence[Policy], limits: process.Limits
) -> list[float]:
    """Clang's processor time for these modules: plain, and then with each policy's plugin.

    One compile runs at a time, and the sides take turns, so a change in load falls on all alike.
    """
    with (
        files.scratch_folder() as scratch,
        progress.stage("timing", len(modules)) as stage,
    ):
        sides: list[Advisor] = [PLAIN]
        for index, policy in enumerate(policies):
            plugin = scratch / f"{index}.so"
            write_deployed_plugin(llvm, blob.encode(policy), plugin)
            sides.append(DeployedAdvisor(plugin))
        totals = [0.0] * len(sides)
        for turn, module in enumerate(modules):
            for side in ((turn + offset) % len(sides) for offset in range(len(sides))):
                before = _children_seconds()
                compile_module(llvm, module, sides[side], limits)
                totals[side] += _children_seconds() - before
            stage.advance()
    return totals


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
