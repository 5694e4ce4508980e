"""Proves that a policy or a model survives the way into clang's release mode."""

from __future__ import annotations

from compiler_opt import progress
from compiler_opt.export.checks.compiles import Corpora, open_compiles
from compiler_opt.export.checks.findings import CheckError, CheckResult, Finding
from compiler_opt.export.deployment import layout
from compiler_opt.files import StrPath
from compiler_opt.policy.foreign import SAVED_MODEL
from compiler_opt.policy.policy import Policy
from compiler_opt.toolchain.workers import Workers

__all__ = ["CheckError", "CheckResult", "Finding", "check"]


def check(
    path: StrPath | Policy, *, corpus: Corpora = None, workers: Workers = Workers()
) -> CheckResult:
    """Checks a policy, an export, any SavedModel or a TFLite file; see docs/release-mode.md.

    It compiles built-in samples, and a few modules of `corpus` if given.
    Raises CheckError, which holds the result, unless every check that applies passes.
    """
    subject = layout.find_subject(path)
    with open_compiles(corpus, workers) as compiles, progress.stage("checking the model"):
        # TensorFlow loads while the compiles compiles.
        from compiler_opt.export.checks import suite as verify
        from compiler_opt.export.deployment import aot, saved_model

        file, stored = subject.file, None
        if file is None:
            assert subject.policy is not None
            file = compiles.scratch / "model" / SAVED_MODEL
            saved_model.write_saved_model(subject.policy, file.parent)
            saved_model.write_tflite(file.parent)
        elif subject.aot_triple == aot.TRIPLE:
            stored = file.with_name(layout.AOT)
        fresh = compiles.scratch / layout.AOT
        return verify.verify(compiles, subject.label, file, subject.policy, fresh, stored)
