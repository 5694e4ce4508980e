"""Proves that a policy or a model survives the way into clang's release mode."""

from __future__ import annotations

from compiler_opt import progress
from compiler_opt.export.checks.compiles import Compiles, Corpora, open_compiles
from compiler_opt.export.checks.emitc import EmitCModel
from compiler_opt.export.checks.findings import CheckResult
from compiler_opt.export.deployment import cmake, layout
from compiler_opt.export.deployment.emitc import write_emitc
from compiler_opt.files import StrPath
from compiler_opt.policy.foreign import SAVED_MODEL
from compiler_opt.policy.policy import Policy
from compiler_opt.toolchain.workers import Workers

_VERSION_1 = (
    f"This export has format 1: it has no EmitC model, and LLVM's build needs "
    f"{cmake.NO_EVICTION_MODEL} beside its {layout.CMAKE_FLAGS}. "
    f"Export its {layout.SOURCE_POLICY} again to get both."
)


def check(
    path: StrPath | Policy, *, corpus: Corpora = None, workers: Workers = Workers()
) -> CheckResult:
    """Checks a policy, an export, any SavedModel or a TFLite file; see docs/release-mode.md.

    It compiles built-in samples, and a few modules of `corpus` if given.
    Raises CheckError, which holds the result, unless every check that applies passes.
    """
    subject = layout.find_subject(path)
    with open_compiles(corpus, workers) as compiles, progress.stage("checking the model"):
        emitc, description = _emitc_model(compiles, subject), subject.description
        # TensorFlow loads while clang compiles.
        from compiler_opt.export.checks.suite import verify
        from compiler_opt.export.deployment import aot, saved_model

        file, stored = subject.file, None
        if file is None:
            assert subject.policy is not None
            file = compiles.scratch / "model" / SAVED_MODEL
            saved_model.write_saved_model(subject.policy, file.parent)
            saved_model.write_tflite(file.parent)
        elif description and description.aot_triple == aot.TRIPLE:
            stored = file.with_name(layout.AOT)
        notes = [_VERSION_1] if description and description.format_version == 1 else []
        fresh = compiles.scratch / layout.AOT
        return verify(compiles, subject.label, file, subject.policy, fresh, stored, emitc, notes)


def _emitc_model(compiles: Compiles, subject: layout.Subject) -> EmitCModel | None:
    """A policy's is written now, and an export's is taken as it stands. Nothing else has one."""
    if subject.file is None:
        assert subject.policy is not None
        write_emitc(subject.policy, compiles.scratch / layout.EMITC)
        return EmitCModel(compiles, compiles.scratch / layout.EMITC)
    if subject.description and subject.description.format_version > 1:
        return EmitCModel(compiles, subject.file.parent / layout.EMITC)
    return None
