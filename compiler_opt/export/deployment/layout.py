"""The files of an export besides the model's own.

The folder is at once the SavedModel for release mode and the model folder for development mode:

    export.json                 `format_version` (2; version 1 has no emitc/ and no flags for it),
                                `aot_triple`, and `checked_with`, the clang of the check.
    saved_model.pb, variables/  Tag `serve`. The signature `action` takes each feature in its own
                                dtype and shape, and `discount`, `reward` and `step_type`, which it
                                ignores. It gives `inlining_decision`, int64 [1]. The other
                                signatures are `get_initial_state`, `get_train_step` and
                                `get_metadata`, as in ml-compiler-opt's models.
    model.tflite                The same in built-in ops, with inputs `action_<feature>:0`.
    output_spec.json            The name of the decision's tensor.
    aot/InlinerSizeModel.h, .o  The class `llvm::InlinerSizeModel`, with arguments `feed_<feature>`
                                and the result `fetch_inlining_decision`.
    emitc/InlinerSizeModel.inc  The network in plain C++: a class `Model`, whose `reflectionMap`
                                gives each feature's buffer, and whose call operator decides.
    cmake_flags.txt, cmake_flags_emitc.txt
                                Each is one shell-quoted line for LLVM's build. Their paths are
                                absolute; nothing else ties the folder to its place.
    source_policy/              The policy that was exported, which `check` compares the model with.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import msgspec

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import Feature, Source
from compiler_opt.policy.foreign import REWRITE, SAVED_MODEL, TFLITE, model_file
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import is_policy, load_policy

FORMAT_VERSION = 2
DESCRIPTION = "export.json"
AOT = "aot"
EMITC = "emitc/InlinerSizeModel.inc"  # since version 2
CMAKE_FLAGS = "cmake_flags.txt"
CMAKE_FLAGS_EMITC = "cmake_flags_emitc.txt"
SOURCE_POLICY = "source_policy"


class Description(msgspec.Struct):
    """export.json."""

    format_version: files.Positive
    aot_triple: str | None = None
    checked_with: str | None = None


@dataclass(frozen=True, eq=False)
class Subject:
    """What a path given to `check` or `inspect` stands for. An export has every part."""

    label: str
    file: Path | None = None  # saved_model.pb or a TFLite file
    policy: Policy | None = None
    description: Description | None = None


def signature_features(policy: Policy) -> tuple[Feature, ...]:
    """All but the unused features of the plugin, which no clang could feed."""
    return tuple(
        f for f in policy.features if f.source is Source.LLVM or f.name not in policy.unused
    )


def find_subject(path: files.StrPath | Policy) -> Subject:
    if isinstance(path, Policy):
        return Subject("the policy", policy=path)
    file = model_file(Path(path))
    if file is None:
        if is_policy(path):
            return Subject(str(path), policy=load_policy(path))
        cause = "is not a policy, a SavedModel or a TFLite file"
        raise CompilerOptError(
            f"{path} {cause if Path(path).exists() else 'does not exist'}",
            f"give a folder with policy.json, {SAVED_MODEL} or {TFLITE}, or a .tflite file",
        )
    description_file = file.with_name(DESCRIPTION)
    if file.name not in (SAVED_MODEL, TFLITE) or not description_file.exists():
        return Subject(str(path), file)
    description = files.load(description_file, Description, REWRITE, FORMAT_VERSION)
    return Subject(str(path), file, load_policy(file.with_name(SOURCE_POLICY)), description)
