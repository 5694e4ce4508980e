"""Chooses how to train for a compiler that loads no plugin, and so gets a launcher."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from compiler_opt import progress
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.learners.registry import ALGORITHMS
from compiler_opt.policy.policy import Policy
from compiler_opt.run.options import Options
from compiler_opt.run.setup import is_extended, require_plugin
from compiler_opt.toolchain.compile import PLAIN, compile_module
from compiler_opt.toolchain.llvm import Llvm, find_llvm, install_command
from compiler_opt.toolchain.workers import Workers


def nearest_training(options: Options) -> Options:
    """The options that come nearest to these, whose clang loads no plugin."""
    corpus, workers, own = options.source, options.workers, find_llvm(options.workers.clang)
    cannot = f"{own.zig or own.clang} loads no plugin"
    if options.cold_only:
        require_plugin(own, "--cold-only")
    if any(module.lto for project in load_projects([corpus], own) for module in project.modules):
        raise CompilerOptError(
            f"{cannot}, and a launcher cannot steer the LTO link that {corpus} was cut from",
            "give the build folder or --link, so that the compiles before the link can be trained",
        )
    if isinstance(options.start, Policy) and is_extended(options.start):
        raise CompilerOptError(
            f"{cannot}, and the policy to start from uses the plugin's features",
            "leave out --from, or give a policy trained with --features llvm",
        )
    options = dataclasses.replace(
        options, features="llvm", link_round=False, launcher_for=own.clang
    )
    progress.say(f"{cannot}, so this run ends with a launcher, and uses only LLVM's features.")
    stock = own.with_plugins()
    if stock and _compiles(stock, corpus, workers):
        progress.say(f"Training goes through {stock.clang}, which does.")
        return dataclasses.replace(options, workers=dataclasses.replace(workers, clang=stock.clang))
    if ALGORITHMS[options.algorithm].needs_plugin:
        options = dataclasses.replace(options, algorithm="ppo")
        progress.say(
            f"Training uses PPO. It gains more with a stock clang {own.major} installed too: "
            f"{install_command(own.major)}"
        )
    return dataclasses.replace(options, release=False)  # checking an export takes a stock clang


def _compiles(llvm: Llvm, corpus: Path, workers: Workers) -> bool:
    """A vendor's clang may write bitcode, or have a target, that the stock one lacks."""
    try:
        for project in load_projects([corpus], llvm):
            smallest = min(project.modules, key=lambda module: module.bitcode.stat().st_size)
            compile_module(llvm, smallest, PLAIN, workers.limits)
    except CompilerOptError:
        return False
    return True
