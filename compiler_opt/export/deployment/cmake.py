"""The flags that put an export into LLVM's build, in each of the three ways that it offers."""

from __future__ import annotations

from pathlib import Path

from compiler_opt.export.deployment import layout, native

MODEL_NAME = "compiler-opt"  # what clang's -mlgo-model calls the EmitC model
# Without it, LLVM generates a register allocation model with a Python that lacks TensorFlow.
NO_EVICTION_MODEL = "-DLLVM_RAEVICT_MODEL_PATH=none"


def saved_model_flags(export: Path) -> tuple[str, ...]:
    """LLVM's build compiles the SavedModel."""
    return _with_tensorflow(f"-DLLVM_INLINER_MODEL_PATH={export}")


def prebuilt_flags(export: Path) -> tuple[str, ...]:
    """It takes the AOT header and object as they are."""
    return _with_tensorflow(
        f"-DLLVM_OVERRIDE_MODEL_HEADER_INLINERSIZEMODEL={export / layout.AOT / native.HEADER}",
        f"-DLLVM_OVERRIDE_MODEL_OBJECT_INLINERSIZEMODEL={export / layout.AOT / native.OBJECT}",
    )


def emitc_flags(export: Path) -> tuple[str, ...]:
    """It includes the plain C++, and needs no TensorFlow."""
    return (f"-DLLVM_MLGO_MODELS={MODEL_NAME},{export / layout.EMITC},inliner",)


def path_notes(export: Path) -> list[str]:
    """Says so if LLVM's CMake would cut this path in two. It has no way to quote one."""
    return [
        f"LLVM's build splits {flags} at the {mark!r} in {export}: "
        "move the export to a path without one, and change the flags to match."
        for mark, flags in ((";", "these flags"), (",", "LLVM_MLGO_MODELS"))
        if mark in str(export)
    ]


def _with_tensorflow(*model: str) -> tuple[str, ...]:
    return (f"-DTENSORFLOW_AOT_PATH={native.tensorflow_folder()}", *model, NO_EVICTION_MODEL)
