"""What `check` found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from compiler_opt.errors import CompilerOptError

Topic = Literal["pruning", "effect", "signature", "agreement", "release mode"]


@dataclass(frozen=True)
class Finding:
    topic: Topic
    status: Literal["passed", "failed", "skipped"]
    detail: str
    features: tuple[str, ...] = ()  # those at fault
    fix: str | None = None


@dataclass(frozen=True)
class Hazard:
    """A function whose meaning depends on inlining, so that release mode may break it."""

    module: str
    function: str
    causes: tuple[str, ...]  # of HAZARDS in toolchain/decisions.py


@dataclass(frozen=True)
class CheckResult:
    model: str
    clang: str
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    hazards: tuple[Hazard, ...] = ()  # in the corpus

    @property
    def passed(self) -> bool:
        return all(finding.status != "failed" for finding in self.findings)


class CheckError(CompilerOptError):
    """A model did not pass. `result` has every finding."""

    def __init__(self, result: CheckResult) -> None:
        failed = [finding for finding in result.findings if finding.status == "failed"]
        lines = [f"{finding.topic}: {finding.detail}" for finding in failed]
        fixes = dict.fromkeys(finding.fix for finding in failed if finding.fix)
        super().__init__("\n".join([f"{result.model} failed the check", *lines]), "; ".join(fixes))
        self.result = result


def by_faults(
    topic: Topic, faults: Mapping[str, Sequence[str] | str], passed: str, failed: str, fix: str
) -> Finding:
    """Passes if no feature has a fault, and otherwise lists them."""
    if not faults:
        return Finding(topic, "passed", passed)
    lines = [
        f"  {name}: {fault if isinstance(fault, str) else '; '.join(fault)}"
        for name, fault in sorted(faults.items())
    ]
    return Finding(topic, "failed", "\n".join([f"{failed}:", *lines]), tuple(sorted(faults)), fix)
