"""The files of an export besides the model's own, described in docs/formats.md."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.policy.foreign import REWRITE, SAVED_MODEL, TFLITE, model_file
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import is_policy, load_policy

FORMAT_VERSION = 1
DESCRIPTION = "export.json"
AOT = "aot"
CMAKE_FLAGS = "cmake_flags.txt"
SOURCE_POLICY = "source_policy"


@dataclass(frozen=True, eq=False)
class Subject:
    """What a path given to `check` or `inspect` stands for. An export has every part."""

    label: str
    file: Path | None = None  # saved_model.pb or a TFLite file
    policy: Policy | None = None
    aot_triple: str | None = None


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
    description = files.read_json(description_file, REWRITE)
    version = description.get("format_version") if isinstance(description, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CompilerOptError(
            f"{file.parent} has export format {version}; this release reads up to {FORMAT_VERSION}",
            "upgrade compiler-opt",
        )
    if version != FORMAT_VERSION:
        raise CompilerOptError(f"{description_file} is damaged: it has no format_version", REWRITE)
    policy = load_policy(file.with_name(SOURCE_POLICY))
    return Subject(str(path), file, policy, description.get("aot_triple"))
