"""The last step: makes the file that the user gets, builds afresh with it, and keeps that size."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.launcher import Launcher, launcher
from compiler_opt.export.plugin import Plugin, name_by_contents, plugin
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.sources import anonymous
from compiler_opt.rollout.advisors import advisor_digest, advisor_for, frame_bound
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.linking import build_cost, count_modules
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.run.best import is_worth_delivering, plain
from compiler_opt.run.loop import Loop
from compiler_opt.toolchain.compile import PLAIN, Advisor, DeployedAdvisor, LauncherAdvisor

Product = Plugin | Launcher | None  # `train` and `tune` deliver only the policy


def deliver(loop: Loop) -> tuple[Policy, Product]:
    """Leaves in the run's folder the best policy that a fresh build proves, and its product.

    A candidate fails if its build does not compile or link, meets an objection, or is no smaller
    than the plain one. Then the next best is tried, down to LLVM's own choices. A product takes
    its place in the folder only after its proof.
    """
    store, tally, options = loop.store, loop.store.state.tally, loop.setup.options
    for policy, is_last in _candidates(loop):
        with files.draft_folder(store.folder) as draft:
            product, advisor = _make(policy, draft, loop)
            digest, evaluation = tally.proof or ("", Evaluation(()))
            if digest != advisor_digest(advisor) or evaluation.set_aside:
                evaluation = _prove(loop, policy, advisor)
            if is_worth_delivering(evaluation, options) or (is_last and not evaluation.faults):
                tally.proof = advisor_digest(advisor), evaluation
                loop.record(policy)
                return policy, product and _installed(product, store.folder)
        fault = next(iter(evaluation.faults), "it saves nothing")
        if not is_last:
            progress.say(f"A fresh build rejects the best policy, so the next is tried: {fault}")
    raise CompilerOptError(
        f"even a policy that leaves every choice to LLVM breaks the build: {fault}",
        "compiler-opt doctor",
    )


def _candidates(loop: Loop) -> Iterator[tuple[Policy, bool]]:
    """Each policy to try, and whether it is the last resort. Asking for the next rejects it."""
    setup, best = loop.setup, loop.best.policy
    if setup.starts_from_shipped and best.follows_heuristic and not loop.builder.llvm.has_headers:
        # The channel lacks the launcher's rule on linking, so it may have rejected a good start.
        yield dataclasses.replace(best, follows_heuristic=False), False
    for _ in range(len(loop.store.state.policies)):
        if is_worth_delivering(loop.best.evaluation, setup.options):
            yield loop.best.policy, False
            loop.reject()
    # Nothing is outlined from a function in `placed`, which alone would differ from plain clang.
    yield dataclasses.replace(plain(loop.best.policy), placed=frozenset()), True


def _make(policy: Policy, folder: Path, loop: Loop) -> tuple[Product, Advisor]:
    """The product for `policy`, written in `folder`, and the advisor that builds with that file."""
    options, workers = loop.setup.options, loop.setup.options.workers
    if not options.is_whole:
        return None, advisor_for(loop.builder.llvm, anonymous(policy))
    if options.launcher_for:
        workers = dataclasses.replace(workers, clang=options.launcher_for)
        program = launcher(policy, folder / "policy-cc", workers=workers)
        return program, LauncherAdvisor(program.path)
    library = plugin(policy, folder / "policy.so", workers=workers)
    return library, DeployedAdvisor(library.path)


def _prove(loop: Loop, policy: Policy, advisor: Advisor) -> Evaluation:
    """Compiles and links everything under `advisor`, with no cached result."""
    options, builder, baseline = loop.setup.options, loop.builder.afresh(), loop.context.baseline
    bound = policy.max_frame_growth if options.launcher_for else frame_bound(builder.llvm, policy)
    with contextlib.ExitStack() as stack:
        if options.launcher_for:  # the compiler that trained need not be the build's own
            own = dataclasses.replace(options.workers, clang=options.launcher_for, scheduler=None)
            pool = stack.enter_context(open_pool(own))
            projects = load_projects(options.source, pool.llvm)
            builder = Builder(pool, count_modules(projects), builder.objective, icf=options.icf)
            with progress.stage("building plainly", build_cost(projects)) as builder.stage:
                baseline = builder.build(projects, PLAIN)
        cost = build_cost([build.project for build in baseline])
        with progress.stage("proving the result", cost) as builder.stage:
            changes = [Changes.everything(build, advisor) for build in baseline]
            evaluation = builder.compare(baseline, list(builder.rebuild(baseline, changes)), bound)
    failures = {f.module: f for f in (*evaluation.set_aside, *loop.builder.failures.set_aside)}
    return dataclasses.replace(evaluation, set_aside=tuple(failures.values()))


def _installed(product: Plugin | Launcher, folder: Path) -> Plugin | Launcher:
    """Copies the files of `product` to `folder`, and gives it with its new paths."""
    path, module = (folder.absolute() / p.name for p in (product.path, product.cmake_module))
    for draft, place in ((product.path, path), (product.cmake_module, module)):
        with files.new_file(place) as partial:
            shutil.copy(draft, partial)
    product = dataclasses.replace(product, path=path, cmake_module=module)
    if isinstance(product, Plugin):
        name_by_contents(product)
    return product
