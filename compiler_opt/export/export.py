"""Writes a policy for LLVM's release and development modes, if it passes the check."""

from __future__ import annotations

import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.checks.compiles import Corpora, open_compiles
from compiler_opt.export.checks.findings import CheckResult
from compiler_opt.export.deployment import layout, native
from compiler_opt.features.spec import Source
from compiler_opt.policy.foreign import SAVED_MODEL, TFLITE, model_file
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import is_policy, load_policy, save_policy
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


def export(
    policy: files.StrPath | Policy,
    out: files.StrPath,
    *,
    corpus: Corpora = None,
    workers: Workers = Workers(),
) -> Export:
    """Raises CheckError if the model fails `check`. On any failure `out` stays as it was."""
    label = "the policy" if isinstance(policy, Policy) else str(policy)
    if not isinstance(policy, Policy):
        if not is_policy(policy) and model_file(Path(policy)):
            raise CompilerOptError(
                f"{label} is an exported model already", f"compiler-opt check {shlex.quote(label)}"
            )
        policy = load_policy(policy)
    _require_exportable(policy, label)
    files.require_replaceable(Path(out), layout.DESCRIPTION)
    with open_compiles(corpus, workers) as compiles, progress.stage("exporting the policy"):
        # TensorFlow loads while the compiles compiles.
        from compiler_opt.export.checks import suite as verify
        from compiler_opt.export.deployment import aot, saved_model

        draft = compiles.scratch / "model"
        saved_model.write_saved_model(policy, draft)
        saved_model.write_tflite(draft)
        checked = verify.verify(compiles, label, draft / SAVED_MODEL, policy, draft / layout.AOT)
        result = _describe(Path(out).resolve(), policy, checked)
        save_policy(policy, draft / layout.SOURCE_POLICY)
        (draft / layout.CMAKE_FLAGS).write_text(shlex.join(result.cmake_flags) + "\n")
        description = {
            "format_version": layout.FORMAT_VERSION,
            "aot_triple": aot.TRIPLE,
            "checked_with": checked.clang,
        }
        files.write_json(draft / layout.DESCRIPTION, description)
        with files.new_folder(Path(out), layout.DESCRIPTION) as partial:
            _copy(draft, partial)
    return result


def _copy(source: Path, target: Path) -> None:
    """Unlike copytree, lets the error of a full disk through as it is."""
    for path in sorted(source.rglob("*")):
        if path.is_dir():
            (target / path.relative_to(source)).mkdir()
        else:
            shutil.copyfile(path, target / path.relative_to(source))


def _describe(out: Path, policy: Policy, checked: CheckResult) -> Export:
    header, aot_object = out / layout.AOT / native.HEADER, out / layout.AOT / native.OBJECT
    runtime = f"-DTENSORFLOW_AOT_PATH={native.tensorflow_folder()}"
    return Export(
        path=out,
        aot_header=header,
        aot_object=aot_object,
        tflite=out / TFLITE,
        cmake_flags=(runtime, f"-DLLVM_INLINER_MODEL_PATH={out}"),
        cmake_flags_prebuilt=(
            runtime,
            f"-DLLVM_OVERRIDE_MODEL_HEADER_INLINERSIZEMODEL={header}",
            f"-DLLVM_OVERRIDE_MODEL_OBJECT_INLINERSIZEMODEL={aot_object}",
        ),
        follows_heuristic=policy.follows_heuristic,
        check=checked,
    )


def _require_exportable(policy: Policy, label: str) -> None:
    if not policy.needs_plugin:
        return
    reasons = []
    if extended := [f.name for f in policy.used if f.source is not Source.LLVM]:
        some = ", ".join(extended[:3]) + (", ..." if len(extended) > 3 else "")
        reasons.append(
            f"It uses {len(extended)} feature(s) that only the plugin computes ({some})."
        )
    if policy.overrides:
        reasons.append("It has decisions tuned by name, and release mode shows a model no names.")
    raise CompilerOptError(
        "\n".join([f"{label} cannot be exported to LLVM's release mode", *reasons]),
        "export `pretrained-llvm`, a policy from `compiler-opt train CORPUS --features llvm "
        "--out RUN`, or DIR/policy-llvm of `compiler-opt run`; deploy this one with "
        "`compiler-opt plugin`",
    )
