"""Writes a policy for LLVM's release and development modes, if it passes the check."""

from __future__ import annotations

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.checks.compiles import Corpora, open_compiles
from compiler_opt.export.checks.emitc import EmitCModel
from compiler_opt.export.checks.findings import CheckResult
from compiler_opt.export.deployment import cmake, layout, native
from compiler_opt.export.deployment.emitc import write_emitc
from compiler_opt.features.spec import Source
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy.foreign import SAVED_MODEL, TFLITE, model_file
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import is_policy, load_policy, save_policy, stored_at
from compiler_opt.toolchain.workers import Workers


@dataclass(frozen=True)
class Export:
    path: Path  # the SavedModel, and the folder that development mode takes
    aot_header: Path
    aot_object: Path
    tflite: Path
    cmake_flags: tuple[str, ...]  # for LLVM's build to compile the SavedModel
    cmake_flags_prebuilt: tuple[str, ...]  # or to take the AOT header and object as they are
    follows_heuristic: bool  # the policy does, but the export cannot
    check: CheckResult
    emitc: Path  # the model as plain C++
    cmake_flags_emitc: tuple[str, ...]  # for an LLVM that has LLVM_MLGO_MODELS


def export(
    policy: files.StrPath | Policy,
    out: files.StrPath,
    *,
    corpus: Corpora = None,
    force: bool = False,
    workers: Workers = Workers(),
) -> Export:
    """Raises CheckError if the model fails `check`. On any failure `out` stays as it was."""
    label = "the policy" if isinstance(policy, Policy) else str(policy)
    if not (isinstance(policy, Policy) or is_policy(policy)) and model_file(Path(policy)):
        raise CompilerOptError(
            f"{label} is an exported model already", f"compiler-opt check {shlex.quote(label)}"
        )
    inputs, policy = [stored_at(policy), corpus], load_policy(policy)
    _require_exportable(policy, label)
    rule.require_replaceable((out, kinds.EXPORT), inputs=inputs, force=force)
    with open_compiles(corpus, workers) as compiles, progress.stage("exporting the policy"):
        draft, final = compiles.scratch / "model", Path(out).resolve()
        write_emitc(policy, draft / layout.EMITC)
        emitc = EmitCModel(compiles, draft / layout.EMITC)
        # TensorFlow loads while clang compiles.
        from compiler_opt.export.checks.suite import verify
        from compiler_opt.export.deployment import aot, saved_model

        saved_model.write_saved_model(policy, draft)
        saved_model.write_tflite(draft)
        file, notes = draft / SAVED_MODEL, cmake.path_notes(final)
        checked = verify(compiles, label, file, policy, draft / layout.AOT, None, emitc, notes)
        result = Export(
            path=final,
            aot_header=final / layout.AOT / native.HEADER,
            aot_object=final / layout.AOT / native.OBJECT,
            tflite=final / TFLITE,
            cmake_flags=cmake.saved_model_flags(final),
            cmake_flags_prebuilt=cmake.prebuilt_flags(final),
            follows_heuristic=policy.follows_heuristic,
            check=checked,
            emitc=final / layout.EMITC,
            cmake_flags_emitc=cmake.emitc_flags(final),
        )
        save_policy(policy, draft / layout.SOURCE_POLICY)
        for name, flags in (
            (layout.CMAKE_FLAGS, result.cmake_flags),
            (layout.CMAKE_FLAGS_EMITC, result.cmake_flags_emitc),
        ):
            (draft / name).write_bytes(os.fsencode(shlex.join(flags) + "\n"))
        description = layout.Description(layout.FORMAT_VERSION, aot.TRIPLE, checked.clang)
        files.write_json(
            draft / layout.DESCRIPTION, msgspec.to_builtins(description) | kinds.EXPORT.as_json
        )
        with rule.new_folder(out, kinds.EXPORT, force) as partial:
            _copy(draft, partial)
    return result


def _copy(source: Path, target: Path) -> None:
    """Unlike copytree, lets the error of a full disk through as it is."""
    for path in sorted(source.rglob("*")):
        if path.is_dir():
            (target / path.relative_to(source)).mkdir()
        else:
            shutil.copyfile(path, target / path.relative_to(source))


def _require_exportable(policy: Policy, label: str) -> None:
    if not policy.needs_plugin:
        return
    reasons = []
    if extended := [f.name for f in policy.used if f.source is not Source.LLVM]:
        some = ", ".join(extended[:3]) + (", ..." if len(extended) > 3 else "")
        reasons.append(
            f"It uses {len(extended)} feature(s) that only the plugin computes ({some})."
        )
    if policy.cold_only:
        reasons.append("It is cold-only, and an exported model would decide in hot code too.")
    if policy.passes:
        reasons.append("It chooses passes, and release mode asks a model only about inlining.")
    if policy.overrides:
        reasons.append("It has decisions tuned by name, and release mode shows a model no names.")
    raise CompilerOptError(
        "\n".join([f"{label} cannot be exported to LLVM's release mode", *reasons]),
        "export `pretrained-llvm`, a policy from `compiler-opt train CORPUS --features llvm "
        "--out RUN`, or DIR/policy-llvm of `compiler-opt run`; deploy this one with "
        "`compiler-opt plugin`",
    )
