"""A policy as one file for clang's -fpass-plugin, and a CMake module that applies it."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy import blob
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.sources import anonymous
from compiler_opt.policy.storage import load_policy
from compiler_opt.toolchain import process
from compiler_opt.toolchain.decisions import Phase
from compiler_opt.toolchain.llvm import Llvm, find_llvm
from compiler_opt.toolchain.plugin_build import write_deployed_plugin
from compiler_opt.toolchain.workers import Workers

_REMARK = "by the compiler-opt policy"
_COMPILES: dict[Phase, str] = {
    "no-lto": "-fno-lto",
    "thin-pre-link": "-flto=thin",
    "full-pre-link": "-flto=full",
}
PROBE = "static int g(int x) { return x + 1; } int f(int x) { return g(x) * g(x + 2); }\n"
_PROBE_SAMPLES = "elsewhere:1000:1000\n 1: 1000\n"  # a profile by which all of PROBE is cold


@dataclass(frozen=True)
class Plugin:
    path: Path
    cmake_module: Path
    llvm_major: int  # the only version that loads it
    sha256: str
    link_only: bool = False  # under LTO a policy without phases goes on the link alone
    cold_only: bool = False  # it decides only in functions that a profile shows to be cold

    @property
    def named_by_contents(self) -> Path:
        """A symbolic link to `path`. Caches such as ccache know a plugin only by its name."""
        return self.path.with_stem(f"{self.path.stem}-{self.sha256[:16]}")

    @property
    def compile_flag(self) -> str:
        return f"-fpass-plugin={self.named_by_contents}"

    @property
    def lto_link_flag(self) -> str:
        """The key of lld's ThinLTO cache leaves plugins out, but holds the -mllvm options.

        The one given here seeds a generator that no default pass uses.
        """
        seed = int(self.sha256[:15], 16)
        return f"-Wl,--load-pass-plugin={self.named_by_contents},-mllvm=-rng-seed={seed}"


def plugin(
    policy: Policy | files.StrPath,
    out: files.StrPath,
    *,
    max_frame_growth: int | None = None,
    link_round: bool = True,
    passes: bool = True,
    cold_only: bool = False,
    force: bool = False,
    workers: Workers = Workers(),
) -> Plugin:
    """Writes the plugin `out`, and beside it a CMake module: policy.so gives policy.cmake.

    `max_frame_growth` replaces the policy's bound on the growth of a stack frame, in bytes.
    `link_round=False` leaves out the round that the policy may add to a full LTO link, and
    `passes=False` its choice of passes.
    `cold_only` is for -O2 and -O3 builds with a profile: the policy then decides only in the
    functions that the profile shows to be cold.
    """
    path = Path(out).absolute()
    module = path.parent / f"{path.stem}.cmake"
    template = cmake_template("plugin.cmake")
    if path == module or re.search(r'[",;$\\\n]|\]==\]', path.name):
        raise CompilerOptError(f"a build cannot load a plugin named {path.name}", "use policy.so")
    rule.require_replaceable((path, kinds.PLUGIN), (module, kinds.CMAKE_MODULE), force=force)
    policy = load_policy(policy)
    policy = replace(policy, link_round=policy.link_round and link_round)
    if not passes:
        policy = replace(policy, passes=None)
    if cold_only:
        policy = replace(policy, cold_only=True)
    if max_frame_growth is not None:
        policy = replace(policy, max_frame_growth=max_frame_growth)
    model = blob.encode(anonymous(policy))
    llvm = find_llvm(workers.clang)
    route = "LINK_ONLY" if policy.phases is None else "FLAG"
    text = template.replace("@LLVM_MAJOR@", str(llvm.major)).replace("@ROUTE@", route)
    text = text.replace("@LAUNCH@", Path(__file__).with_name("launch.sh").read_text())
    with files.new_file(module) as new_module, files.new_file(path) as new_plugin:
        new_module.write_text(text.replace("@PLUGIN@", path.name))
        write_deployed_plugin(llvm, model, new_plugin)
        _require_active(llvm, policy, new_plugin, workers.limits)
        digest = hashlib.sha256(new_plugin.read_bytes()).hexdigest()
    written = Plugin(path, module, llvm.major, digest, policy.phases is None, policy.cold_only)
    name_by_contents(written)
    return written


def name_by_contents(written: Plugin) -> None:
    """Makes the symbolic link `written.named_by_contents`, and removes those of earlier policies.

    An old flag then fails, where it would bring old objects from a compiler cache.
    """
    path, link = written.path, written.named_by_contents
    for old in path.parent.glob(f"{glob.escape(path.stem)}-{'[0-9a-f]' * 16}{path.suffix}"):
        if old != link and old.is_symlink() and os.readlink(old) == path.name:
            old.unlink()
    if not os.path.lexists(link):
        link.symlink_to(path.name)


def cmake_template(name: str) -> str:
    """The text of a CMake module of this folder, with the functions that choose its targets."""
    folder = Path(__file__).parent
    text = (folder / name).read_text().replace("@MARK@", kinds.CMAKE_MODULE.mark)
    return text.replace("@TARGETS@", (folder / "targets.cmake").read_text())


def _require_active(llvm: Llvm, policy: Policy, path: Path, limits: process.Limits) -> None:
    """Clang must load the plugin and, if the policy has a part in any compile, consult it."""
    decides = [flag for phase, flag in _COMPILES.items() if policy.mode(phase)]
    with files.scratch_folder() as scratch:
        (scratch / "probe.c").write_text(PROBE)
        flags = ["-Oz", "-Rpass=inline", "-Rpass-missed=inline", f"-fpass-plugin={path}"]
        if policy.cold_only:
            (scratch / "samples").write_text(_PROBE_SAMPLES)
            flags += ["-fprofile-sample-use=samples", "-fprofile-sample-accurate"]
        command = [str(llvm.clang), *flags, *decides[:1], "-c", "probe.c"]
        if decides:
            require_decided(command, scratch, limits)
        else:
            process.output_of(command, "load the plugin", "compiler-opt doctor", cwd=scratch)


def require_decided(command: Sequence[files.StrPath], cwd: Path, limits: process.Limits) -> None:
    """Runs a command that prints inlining remarks, and fails unless some are the plugin's."""
    done = process.run(command, limits, cwd=cwd)
    if done.status != 0 or _REMARK not in done.stderr + done.stdout.decode(errors="replace"):
        cause = process.excerpt(done.stderr) if done.status else "It never consulted the policy."
        raise CompilerOptError(
            f"{os.fspath(command[0])} cannot use the plugin:\n{cause}", "compiler-opt doctor"
        )
