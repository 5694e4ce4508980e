"""Training for a compiler that loads no plugin, and measuring the launcher that it gets."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from compiler_opt import progress
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import Source
from compiler_opt.learn.learners.registry import ALGORITHMS
from compiler_opt.learn.run.schedule import count_modules
from compiler_opt.learn.train import Request
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.comparison import combine, compare
from compiler_opt.rollout.linking import build_cost
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.compile import PLAIN, LauncherAdvisor, compile_module
from compiler_opt.toolchain.llvm import Llvm, install_command
from compiler_opt.toolchain.workers import Workers


def nearest_training(
    request: Request, own: Llvm, corpus: Path, workers: Workers
) -> tuple[Request, Llvm]:
    """The training that comes nearest to `request` for the compiler `own`, and its clang."""
    cannot = f"{own.zig or own.clang} loads no plugin"
    if any(module.lto for project in load_projects([corpus], own) for module in project.modules):
        raise CompilerOptError(
            f"{cannot}, and a launcher cannot steer the LTO link that {corpus} was cut from",
            "give the build folder or --link, so that the compiles before the link can be trained",
        )
    if (start := request.start) is not None:
        features = (start if isinstance(start, Policy) else load_policy(start)).used
        if any(feature.source is not Source.LLVM for feature in features):
            raise CompilerOptError(
                f"{cannot}, and the policy to start from uses the plugin's features",
                "leave out --from, or give a policy trained with --features llvm",
            )
    request = dataclasses.replace(request, features="llvm", link_round=False, steers_links=False)
    progress.say(f"{cannot}, so this run ends with a launcher, and uses only LLVM's features.")
    stock = own.with_plugins()
    if stock and _compiles(stock, corpus, workers):
        progress.say(f"Training goes through {stock.clang}, which does.")
        return request, stock
    if ALGORITHMS[request.algorithm].needs_plugin:
        request = dataclasses.replace(request, algorithm="ppo")
        progress.say(
            f"Training uses PPO. It gains more with a stock clang {own.major} installed too: "
            f"{install_command(own.major)}"
        )
    return request, own


def _compiles(llvm: Llvm, corpus: Path, workers: Workers) -> bool:
    """A vendor's clang may write bitcode, or have a target, that the stock one lacks."""
    try:
        for project in load_projects([corpus], llvm):
            smallest = min(project.modules, key=lambda module: module.bitcode.stat().st_size)
            compile_module(llvm, smallest, PLAIN, workers.limits)
    except CompilerOptError:
        return False
    return True


def measure_launcher(
    launcher: Path, corpus: Path, request: Request, workers: Workers
) -> tuple[Evaluation, Evaluation]:
    """The corpus built behind `launcher`, and built plainly, each against the plain build."""
    with open_pool(dataclasses.replace(workers, scheduler=None)) as pool:
        projects = load_projects([corpus], pool.llvm)
        builder = Builder(pool, count_modules(projects), icf=request.icf)
        with progress.stage("measuring the launcher", 2 * build_cost(projects)) as builder.stage:
            plain = builder.build(projects, PLAIN)
            advisor = LauncherAdvisor(launcher)
            changes = [Changes(dict.fromkeys(range(len(b.compiled)), advisor)) for b in plain]
            launched = list(builder.rebuild(plain, changes))
    with_it, without = (
        combine(
            [compare(pool.llvm, *pair) for pair in zip(plain, builds, strict=True)],
            builder.failures.set_aside,
        )
        for builds in (launched, plain)
    )
    return with_it, without
