"""Repairs a run that is resumed: its lost files, and the modules that it had set aside."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from compiler_opt import files, progress
from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.run.checkpoint import Checkpoint, digest_policy
from compiler_opt.learn.run.result import TrainResult, save_result
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.sources import anonymous
from compiler_opt.policy.storage import from_data, load_policy, save_policy, to_data
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.recall import compile_key
from compiler_opt.rollout.snapshot import save_snapshot
from compiler_opt.toolchain.compile import Advisor


def restore(
    folder: Path, result: TrainResult, policy: Policy, builder: Builder, baseline: Sequence[Build]
) -> TrainResult:
    """Writes `result`, and again whichever of the policy and the snapshots was lost."""
    restore_policy(policy, folder / "policy")
    if not (folder / "baseline.npz").exists():
        save_snapshot(folder / "baseline.npz", baseline, None)
    if result.beats_heuristic and not (folder / "best.npz").exists():
        advisor = advisor_for(builder.llvm, policy)
        everything = (Changes.everything(build, advisor) for build in baseline)
        with builder.budget.uncounted():
            builds = list(builder.rebuild(baseline, everything))
        save_snapshot(folder / "best.npz", builds, policy)
    save_result(result, folder)
    return result


def restore_policy(policy: Policy, path: Path) -> None:
    """Saves `policy` at `path`, unless it is there already."""
    with contextlib.suppress(CompilerOptError):
        if _essence(load_policy(path)) == _essence(policy):
            return
    progress.say(f"restoring {path} from the run's checkpoint")
    save_policy(policy, path)


def save_baseline(folder: Path, builder: Builder, baseline: Sequence[Build]) -> None:
    """Stores the heuristic's builds: as a snapshot for the report, and whole for resuming."""
    save_snapshot(folder / "baseline.npz", baseline, None)
    keys = {
        compile_key(builder.llvm, module): (build.project.name, module.name)
        for build in baseline
        for module in build.project.modules
    }
    stored = Checkpoint({"keys": keys})
    stored.put_builder(builder)
    stored.put_builds("baseline", baseline)
    stored.save(folder / "state" / "baseline.npz")


def retry_set_aside(builder: Builder, projects: Sequence[Project], heuristic: Advisor) -> bool:
    """Compiles the modules that were set aside again, and takes back those that now succeed.

    True if there are any. The caller must then measure its policy again.
    """
    modules = {m: None for project in projects for m in project.modules if builder.is_banned(m)}
    if not modules:
        return False
    progress.say(f"trying again the {len(modules)} module(s) that were set aside")
    names = {module.name for module in modules}
    others = [failure for failure in builder.failures.set_aside if failure.module not in names]
    builder.failures = Failures(builder.modules, others)
    builder.banned -= {str(module.bitcode) for module in modules}
    with builder.budget.uncounted():
        return any(builder.compile([Job(module, heuristic) for module in modules]))


def made_once(
    record: Path, product: Path, source: Policy, make: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """What `make` returns after writing the folder `product` from the policy `source`.

    An earlier call's answer is taken from `record`, if every file that it wrote is unchanged.
    """
    if record.exists():
        facts = Checkpoint.load(record).facts
        if facts.get("source") == _essence(source) and all(
            (product / name).is_file() and files.sha256(product / name) == digest
            for name, digest in facts["files"].items()
        ):
            return facts
    facts = make()
    written = (path for path in product.rglob("*") if path.is_file())
    facts["files"] = {str(path.relative_to(product)): files.sha256(path) for path in written}
    facts["source"] = _essence(source)
    Checkpoint(facts).save(record)
    return facts


def _essence(policy: Policy) -> str:
    """A digest of what the policy decides, which is the same before and after it is stored."""
    return digest_policy(from_data(*to_data(dataclasses.replace(anonymous(policy), provenance={}))))
