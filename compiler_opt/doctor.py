"""Tries each tool that the product needs, on a few lines of C."""

from __future__ import annotations

import functools
import importlib.metadata
import platform
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from compiler_opt import files, install, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.plugin import PROBE, plugin, require_decided
from compiler_opt.features.drift import drift
from compiler_opt.features.spec import LLVM_FEATURES
from compiler_opt.policy.policy import Policy, new_policy
from compiler_opt.rollout.advisors import channel_advisor
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.compile import PLAIN, compile_module
from compiler_opt.toolchain.decisions import Decisions
from compiler_opt.toolchain.link.partial import partial_link
from compiler_opt.toolchain.link.replay import run_link
from compiler_opt.toolchain.llvm import Llvm, find_llvm, install_command
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.workers import Workers

_REINSTALL = "run tools/setup, or install compiler-opt again in a new Python 3.11 environment"
_TENSORFLOW = """
from compiler_opt.quiet_tf import tf
from tf_agents.agents.ppo import ppo_agent
assert tf.matmul([[2.0]], [[3.0]]) == 6
"""
_DASK = "import distributed"


@dataclass(frozen=True)
class Trial:
    name: str
    needed_for: str
    status: Literal["ok", "failed", "absent", "not tried"]  # what is optional can be absent
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    python: str
    trials: tuple[Trial, ...]

    @property
    def healthy(self) -> bool:
        return all(trial.status != "failed" for trial in self.trials)


def doctor(*, workers: Workers = Workers()) -> Diagnosis:
    """What works here. A fault is part of the result, not an exception."""
    trials: dict[str, Trial] = {}
    with files.scratch_folder() as scratch:
        tools = _Tools(scratch, workers)
        steps: tuple[tuple[str, str, Callable[[], str], tuple[str, ...]], ...] = (
            ("cache", "everything", tools.cache, ()),
            ("clang", "everything", tools.clang, ()),
            ("lld", "linked sizes", tools.lld, ("clang",)),
            ("channel", "training without the plugin", tools.channel, ("clang",)),
            ("features", "training", tools.features, ("channel",)),
            ("plugin", "plugin, run, fast training", tools.plugin, ("clang", "cache")),
            ("lto", "LTO builds", tools.lto, ("lld", "plugin")),
            ("tensorflow", "training, export, check", tools.tensorflow, ()),
            ("export", "export, check, run", tools.export, ("tensorflow", "features", "cache")),
            ("dask", "--scheduler", tools.dask, ()),
        )
        with progress.stage("trying the tools", len(steps)) as stage:
            for name, needed_for, attempt, needs in steps:
                stage.note(name)
                if broken := [need for need in needs if trials[need].status != "ok"]:
                    trials[name] = Trial(name, needed_for, "not tried", f"needs {broken[0]}")
                else:
                    trials[name] = _try(name, needed_for, attempt)
                stage.advance()
    return Diagnosis(f"{platform.python_version()} ({sys.executable})", tuple(trials.values()))


def _try(name: str, needed_for: str, attempt: Callable[[], str]) -> Trial:
    try:
        return Trial(name, needed_for, "ok", attempt())
    except install.NotInstalled as error:
        return Trial(name, needed_for, "absent", error.message, error.fix)
    except CompilerOptError as error:
        fix = error.fix
        if fix in (None, "compiler-opt doctor") or str(fix).startswith("reproduce"):
            fix = f"use a stock LLVM with --clang; on Debian: {install_command()}"
        return Trial(name, needed_for, "failed", error.message, fix)


@dataclass
class _Tools:
    """Each public method tries one thing, and says what it found."""

    scratch: Path
    workers: Workers

    def cache(self) -> str:
        folder = files.cache_folder()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                file.write(bytes(1 << 16))
        except OSError as error:
            raise CompilerOptError(
                f"cannot write in {folder}: {error.strerror}",
                "set XDG_CACHE_HOME to a folder that you can write in",
            ) from None
        return str(folder)

    def clang(self) -> str:
        compiled = compile_module(self._llvm, self._module, PLAIN, self.workers.limits)
        (self.scratch / "probe.o").write_bytes(compiled.object_file)
        return f"{self._llvm.version} ({self._llvm.clang})"

    def lld(self) -> str:
        objects = {"probe": (self.scratch / "probe.o").read_bytes()}
        run_link(self._llvm, partial_link("a small object", ["probe"], "all"), objects, {})
        return str(self._llvm.tool("ld.lld"))

    def channel(self) -> str:
        return f"clang asked about {len(self._decisions.sites)} calls"

    def features(self) -> str:
        if difference := drift(self._decisions.columns):
            raise CompilerOptError(difference.describe(), f"add {difference.remedy()}")
        return "clang sends what the spec lists"

    def plugin(self) -> str:
        plugin(self._policy, self.scratch / "policy.so", workers=self.workers)
        return "built, and clang took its decisions"

    def lto(self) -> str:
        emit: list[files.StrPath] = [self._llvm.clang, "-Oz", "-flto=thin", "-fPIC"]
        unoptimised = ["-Xclang", "-disable-llvm-passes", "-c", "probe.c", "-o", "lto.o"]
        process.output_of([*emit, *unoptimised], "compile for LTO", cwd=self.scratch)
        linker = [
            str(self._llvm.tool("ld.lld")),
            "-shared",
            "--load-pass-plugin=./policy.so",
            "lto.o",
        ]
        remarks = ["-mllvm=-pass-remarks=inline", "-mllvm=-pass-remarks-missed=inline"]
        require_decided([*linker, *remarks], self.scratch, self.workers.limits)
        return "lld took the plugin's decisions"

    def tensorflow(self) -> str:
        install.require_full()
        _run_python(_TENSORFLOW, _REINSTALL)
        return _versions("tensorflow", "tf-keras", "tf-agents", "numpy")

    def export(self) -> str:
        from compiler_opt.export.export import export

        export(self._policy, self.scratch / "export", workers=self.workers)
        return "a small policy went through TFLite and AOT, and passed the check"

    def dask(self) -> str:
        fix = "install the extra: pip install '.[dask]'"
        try:
            versions = _versions("dask", "distributed")
        except importlib.metadata.PackageNotFoundError:
            raise install.NotInstalled("not installed", fix) from None
        _run_python(_DASK, fix)
        return versions

    @functools.cached_property
    def _llvm(self) -> Llvm:
        return find_llvm(self.workers.clang)

    @functools.cached_property
    def _module(self) -> Module:
        (self.scratch / "probe.c").write_text(PROBE)
        emit = ["-Oz", "-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c", "probe.c"]
        process.output_of([self._llvm.clang, *emit], "compile C", cwd=self.scratch)
        job, *_ = cc1.from_driver(
            self._llvm, ["-Oz", "-c", "probe.c"], self.workers.limits, self.scratch
        )
        return Module("probe.c", self.scratch / "probe.bc", cc1.for_ir(job))

    @functools.cached_property
    def _decisions(self) -> Decisions:
        advisor = channel_advisor(None)
        decisions = compile_module(self._llvm, self._module, advisor, self.workers.limits).decisions
        if decisions is None or not len(decisions.sites):
            raise CompilerOptError("clang asked about no call")
        return decisions

    @functools.cached_property
    def _policy(self) -> Policy:
        """Untrained, and fed by one feature that every clang has."""
        vocabulary = {f.name: np.zeros(2, np.float32) for f in LLVM_FEATURES}
        vocabulary["callee_users"] = np.arange(8, dtype=np.float32)
        return new_policy(LLVM_FEATURES, vocabulary, seed=0, hidden=())


def _run_python(code: str, fix: str) -> None:
    """In a process of its own, because a broken native library does not raise: it crashes."""
    done = process.run([sys.executable, "-c", code])
    if done.status < 0:
        raise CompilerOptError(f"importing it crashed ({signal.strsignal(-done.status)})", fix)
    if done.status != 0:
        raise CompilerOptError(done.stderr.strip().rpartition("\n")[2], fix)


def _versions(*packages: str) -> str:
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
