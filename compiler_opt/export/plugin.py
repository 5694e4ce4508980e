"""A policy as one file for clang's -fpass-plugin, and a CMake module that applies it."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy import blob
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import load_policy
from compiler_opt.toolchain import process
from compiler_opt.toolchain.llvm import Llvm, find_llvm
from compiler_opt.toolchain.plugin_build import write_deployed_plugin
from compiler_opt.toolchain.workers import Workers

_MODULE = Path(__file__).with_name("plugin.cmake")
_REMARK = "by the compiler-opt policy"
PROBE = "static int g(int x) { return x + 1; } int f(int x) { return g(x) * g(x + 2); }\n"


@dataclass(frozen=True)
class Plugin:
    path: Path
    cmake_module: Path
    llvm_major: int  # the only version that loads it
    sha256: str

    @property
    def compile_flag(self) -> str:
        return f"-fpass-plugin={self.path}"

    @property
    def lto_link_flag(self) -> str:
        return f"-Wl,--load-pass-plugin={self.path}"


def plugin(
    policy: Policy | files.StrPath,
    out: files.StrPath,
    *,
    force: bool = False,
    workers: Workers = Workers(),
) -> Plugin:
    """Writes the plugin `out`, and beside it a CMake module: policy.so gives policy.cmake."""
    path = Path(out).absolute()
    module = path.parent / f"{path.stem}.cmake"
    template = _MODULE.read_text()
    if path == module or re.search(r'[",;$\\\n]', path.name):
        raise CompilerOptError(f"a build cannot load a plugin named {path.name}", "use policy.so")
    rule.require_replaceable((path, kinds.PLUGIN), (module, kinds.CMAKE_MODULE), force=force)
    model = blob.encode(policy if isinstance(policy, Policy) else load_policy(policy))
    llvm = find_llvm(workers.clang)
    text = template.replace("@LLVM_MAJOR@", str(llvm.major)).replace("@PLUGIN@", path.name)
    with files.new_file(module) as new_module, files.new_file(path) as new_plugin:
        new_module.write_text(text)
        write_deployed_plugin(llvm, model, new_plugin)
        _require_active(llvm, new_plugin, workers.limits)
        digest = hashlib.sha256(new_plugin.read_bytes()).hexdigest()
    return Plugin(path, module, llvm.major, digest)


def _require_active(llvm: Llvm, path: Path, limits: process.Limits) -> None:
    with tempfile.TemporaryDirectory(prefix="compiler-opt-") as scratch:
        Path(scratch, "probe.c").write_text(PROBE)
        flags = ["-Oz", "-Rpass=inline", "-Rpass-missed=inline", f"-fpass-plugin={path}"]
        require_decided([llvm.clang, *flags, "-c", "probe.c"], Path(scratch), limits)


def require_decided(command: Sequence[files.StrPath], cwd: Path, limits: process.Limits) -> None:
    """Runs a command that prints inlining remarks, and fails unless some are the plugin's."""
    done = process.run(command, limits, cwd=cwd)
    if done.status != 0 or _REMARK not in done.stderr + done.stdout.decode(errors="replace"):
        cause = process.excerpt(done.stderr) if done.status else "It never consulted the policy."
        raise CompilerOptError(
            f"{os.fspath(command[0])} cannot use the plugin:\n{cause}", "compiler-opt doctor"
        )
