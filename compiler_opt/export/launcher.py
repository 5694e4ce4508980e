"""A policy as a program that goes before the compiler, for a clang that loads no plugin.

The program (deployment/launcher/) is built by the first C++17 compiler that works, of $CXX, `c++`,
`g++`, `clang++`, the one beside the clang in use, and `zig c++`. It is static where it can be.

It steers a command that compiles C, C++, Objective-C or IR, and whose last `-O` flag is -Oz or -Os.
It passes on all others unchanged, and also GCC's, those that read a source from a pipe, and those
that make or use an instrumented profile: LLVM's limit on stack would reach the inliner that runs
before instrumentation, and the profile would no longer fit.

The channel shows neither names nor frames. So the compiler first writes the source's IR, its plain
assembly and its assembly under the policy, and the source is compiled plainly if:

- the IR has one of the plugin's hazards, inline assembly in a function, or a stack protector on
  only some functions;
- the assembly keeps a reference that plain clang removes, other than to the C++ library;
- a frame grows by more than the policy's bound, or one level of a recursion by a quarter of it;
- a jump becomes a call;
- on bare metal, the part of a chain of calls that lies in this file grows by more than a tenth;
- the target is not ELF on x86, Arm, AArch64 or RISC-V, nor WebAssembly, or is bare metal with LTO.

So that few files lose the policy, the launcher sets `-inline-max-stacksize` and
`-recursive-inline-max-stacksize` from the bound. A command's own `-mllvm` setting of either wins.

The exit status, the output and a death by signal are the compiler's. If the compiler lacks a
feature of the policy or breaks the protocol, the launcher deletes the object and fails.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.deployment.launcher_build import build_launcher
from compiler_opt.export.plugin import PROBE, cmake_template
from compiler_opt.features.spec import Source
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy import blob
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import load_policy, stored_at
from compiler_opt.toolchain import process
from compiler_opt.toolchain.llvm import Llvm, find_llvm
from compiler_opt.toolchain.workers import Workers

_DECIDED = "compiler-opt launcher: score "


@dataclass(frozen=True)
class Launcher:
    path: Path
    cmake_module: Path
    sha256: str


def launcher(
    policy: Policy | files.StrPath,
    out: files.StrPath,
    *,
    max_frame_growth: int | None = None,
    force: bool = False,
    workers: Workers = Workers(),
) -> Launcher:
    """Writes the launcher `out`, and beside it a CMake module: policy-cc gives policy-cc.cmake.

    The policy must use only LLVM's own features. The launcher serves any clang, and is tried with
    that of `workers`. `max_frame_growth` replaces the policy's bound on a stack frame's growth.
    """
    path = Path(out).absolute()
    module = path.parent / f"{path.name}.cmake"
    if re.search(r'[";$\\\n]|\]==\]', path.name):
        raise CompilerOptError(f"CMake cannot run a launcher named {path.name}", "use policy-cc")
    outputs = ((path, kinds.LAUNCHER), (module, kinds.CMAKE_MODULE))
    rule.require_replaceable(*outputs, inputs=[stored_at(policy)], force=force)
    loaded = load_policy(policy)
    _require_llvm_features(loaded, "this policy" if loaded is policy else f"the policy {policy}")
    if max_frame_growth is not None:
        loaded = replace(loaded, max_frame_growth=max_frame_growth)
    llvm = find_llvm(workers.clang)
    text = cmake_template("launcher.cmake")
    with files.new_file(module) as new_module, files.new_file(path) as new_launcher:
        new_module.write_text(text.replace("@LAUNCHER@", path.name))
        build_launcher(llvm, blob.encode_for_launcher(loaded), new_launcher)
        if loaded.mode("no-lto") == "network":
            _require_asked(llvm, new_launcher, workers.limits)
        return Launcher(path, module, files.sha256(new_launcher))


def _require_llvm_features(policy: Policy, name: str) -> None:
    if policy.follows_heuristic and not policy.overrides:
        return
    if policy.overrides or any(feature.source is not Source.LLVM for feature in policy.used):
        what = "decisions stored by name" if policy.overrides else "the extended features"
        raise CompilerOptError(
            f"{name} uses {what}, which only the plugin can apply",
            "give `pretrained-llvm`, a run's policy-llvm, or a policy trained with --features llvm",
        )


def _require_asked(llvm: Llvm, path: Path, limits: process.Limits) -> None:
    with files.scratch_folder() as scratch:
        (scratch / "probe.c").write_text(PROBE)
        command: list[files.StrPath] = [path, "--verbose", llvm.clang, "-Oz", "-c", "probe.c"]
        done = process.run(command, limits, cwd=scratch)
    if done.status != 0 or _DECIDED not in done.stderr:
        cause = process.excerpt(done.stderr) if done.status else "It never asked on the channel."
        raise CompilerOptError(
            f"{llvm.clang} cannot use the launcher:\n{cause}", "give --clang another clang"
        )
