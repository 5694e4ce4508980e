"""Builds the programs that run a compiled model: a replayer, and release mode as a plugin.

All that does not depend on the model is compiled once for each clang, and cached.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.plugin_build import compiler_command

HEADER, OBJECT = "InlinerSizeModel.h", "InlinerSizeModel.o"
SOURCES = Path(__file__).with_name("cpp")
_RUNTIME = (
    "tensorflow/compiler/tf2xla/xla_compiled_cpu_function.cc",
    "xla/cpu_function_runtime.cc",
    "xla/executable_run_options.cc",
    "xla/service/custom_call_status.cc",
)
_RUN = "run the compiled model"
_WHAT, _FIX = "build a program around the AOT object", "compiler-opt doctor"


def tensorflow_folder() -> Path:
    """LLVM's TENSORFLOW_AOT_PATH."""
    return Path(str(importlib.metadata.distribution("tensorflow").locate_file("tensorflow")))


def runtime_sources() -> list[Path]:
    """The part of XLA's runtime that every AOT object needs."""
    return [tensorflow_folder() / "xla_aot_runtime_src" / name for name in _RUNTIME]


def preparations(llvm: Llvm) -> list[Callable[[], Path]]:
    """Steps that fill the cache. They can run at once, and before there is a model."""
    release = [functools.partial(_release_object, llvm)] if llvm.has_headers else []
    return [
        *release,
        *(functools.partial(step, llvm) for step in (_runtime_object, _replay_object)),
    ]


def compile_model(llvm: Llvm, aot: Path, scratch: Path) -> list[Path]:
    """The objects that make up a CompiledModel from the folder `aot`."""
    out = scratch / "compiled_model.o"
    job: list[files.StrPath] = ["-I", aot, "-c", SOURCES / "compiled_model.cpp", "-o", out]
    try:
        _run([*_with_xla_headers(llvm), *job])
    except CompilerOptError:  # such as after an update of the system's headers
        _run([*_compiler(llvm), *job])
    return [out, *model_objects(llvm, aot)]


def model_objects(llvm: Llvm, aot: Path) -> list[Path]:
    """The AOT object, and the parts of XLA's runtime that it needs."""
    return [aot / OBJECT, _runtime_object(llvm), *_kernels(llvm, aot / OBJECT)]


def replayer(llvm: Llvm, model: Sequence[Path], scratch: Path) -> Path:
    """The program that `replay` runs, around the objects of `compile_model`."""
    out = scratch / "replay-aot"
    _run([*_compiler(llvm), _replay_object(llvm), *model, "-o", out])
    return out


def emitc_replayer(llvm: Llvm, source: Path, scratch: Path) -> Path:
    """The same program around an EmitC model."""
    out = scratch / "replay-emitc"
    job: list[files.StrPath] = ["-I", source.parent.absolute(), SOURCES / "emitc_model.cpp"]
    command = [*_compiler(llvm), "-ffp-contract=off", *job, _replay_object(llvm), "-o", out]
    process.output_of(command, f"compile {source}", _FIX)
    return out


def missing_inputs(program: Path, names: Sequence[str]) -> list[str]:
    """Those of `names` for which a replayer's model has no buffer."""
    return process.output_of([program, "--missing", *names], _RUN, _FIX).splitlines()


def replay(program: Path, feed: Mapping[str, NDArray[Any]], count: int) -> NDArray[np.bool_]:
    """A replayer's decisions on `count` rows of each of its model's inputs."""
    rows = program.with_suffix(".rows")
    raw = {n: np.ascontiguousarray(v).reshape(count, -1).view(np.uint8) for n, v in feed.items()}
    rows.write_bytes(np.hstack([np.zeros((count, 0), np.uint8), *raw.values()]).tobytes())
    sizes = [part for name, values in raw.items() for part in (name, str(values.shape[1]))]
    printed = process.output_of([program, rows, str(count), *sizes], _RUN, _FIX)
    return np.array([digit == "1" for digit in printed])


def release_plugin(llvm: Llvm, model: Sequence[Path], scratch: Path) -> Path:
    out = scratch / "release.so"
    _run([*_compiler(llvm), "-shared", _release_object(llvm), *model, "-o", out])
    return out


def _compiler(llvm: Llvm) -> list[files.StrPath]:
    include = tensorflow_folder() / "include"
    clang = llvm.find_tool("clang++") or llvm.clang
    return [clang, "--driver-mode=g++", "-std=c++17", "-fPIC", "-DNDEBUG", "-w", "-I", include]


def _with_xla_headers(llvm: Llvm) -> list[files.StrPath]:
    """The compiler with XLA's headers precompiled, because parsing them is most of its time."""
    source = SOURCES / "xla_headers.h"
    # Unlike an object, a precompiled header belongs to the very files that it was made from.
    stamp = [(str(path), path.stat().st_mtime_ns) for path in (source, tensorflow_folder())]
    compiler = [*_compiler(llvm), "-fpch-instantiate-templates", "-x", "c++-header"]
    return [*_compiler(llvm), "-include-pch", _object(llvm, source, compiler, stamp)]


def _replay_object(llvm: Llvm) -> Path:
    return _object(llvm, SOURCES / "replay.cpp")


def _release_object(llvm: Llvm) -> Path:
    return _object(llvm, SOURCES / "release_plugin.cpp", [*compiler_command(llvm), "-O0"])


def _runtime_object(llvm: Llvm) -> Path:
    *rest, last = runtime_sources()
    includes: list[files.StrPath] = [part for path in rest for part in ("-include", path)]
    return _object(llvm, last, [*_with_xla_headers(llvm), *includes])


def _kernels(llvm: Llvm, aot_object: Path) -> list[Path]:
    """XLA calls its runtime for the larger operations, which a policy of ours does not have."""
    called = set(re.findall(rb"__xla_cpu_runtime_\w+", aot_object.read_bytes()))
    sources = sorted(tensorflow_folder().glob("xla_aot_runtime_src/xla/service/cpu/runtime_*.cc"))
    needed = [s for s in sources if any(name + b"(" in s.read_bytes() for name in called)]
    return [_object(llvm, source) for source in needed]


def _object(
    llvm: Llvm, source: Path, compiler: Sequence[files.StrPath] = (), stamp: object = None
) -> Path:
    command = [*(compiler or _compiler(llvm)), "-c", source]
    versions = (llvm.version, importlib.metadata.version("tensorflow"))
    # Where the packages are installed does not change the object.
    flags = [part for part in command if isinstance(part, str)]
    digest = hashlib.sha256(repr((versions, flags, stamp)).encode())
    for path in (source, SOURCES / "compiled_model.h"):
        digest.update(path.read_bytes())
    out = files.cache_folder() / "aot" / f"{source.stem}-{digest.hexdigest()[:16]}"
    out = out.with_suffix(".pch" if source.suffix == ".h" else ".o")
    return files.made_once(out, lambda partial: _run([*command, "-o", partial]))


def _run(command: Sequence[files.StrPath]) -> None:
    process.output_of(command, _WHAT, _FIX)
