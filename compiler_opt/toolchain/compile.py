"""One module through clang once: plain, or steered by a policy."""

from __future__ import annotations

import re
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process
from compiler_opt.toolchain.channel import ChannelAdvisor, ChannelError, compile_through_channel
from compiler_opt.toolchain.decisions import Decisions, parse_log
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.plugin_build import training_plugin
from compiler_opt.toolchain.readers import is_machine_code, read_sizes
from compiler_opt.toolchain.sizes.interface import FUNCTION_SIZE
from compiler_opt.toolchain.warm import WarmClangs

_FRAME = re.compile(rb"([^:\s]+)\t(\d+)\t")


@dataclass(frozen=True)
class PluginAdvisor:
    """Decisions made inside clang by the training plugin, which logs them."""

    model: bytes  # from policy/blob.py
    forced: bytes = b""  # overrides for this compile alone, from the same
    seed: int | None = None  # if given, decisions are drawn from the policy's probabilities
    plugin: Path | None = None  # a copy of the training plugin; by default it is built here
    rules: str = ""  # stands for all that shapes the result besides the network's scores
    skipped: bytes = b""  # functions that get no machine code, which makes the compile a mere trial

    def environment(self, log: Path) -> dict[str, str]:
        """Writes the plugin's inputs beside `log`, and gives the variables that point it there."""
        env = {"COMPILER_OPT_LOG": str(log)}
        inputs = {"MODEL": self.model, "FORCED": self.forced, "SKIPPED": self.skipped}
        for name, data in inputs.items():
            if data:
                log.with_name(name).write_bytes(data)
                env[f"COMPILER_OPT_{name}"] = str(log.with_name(name))
        return env if self.seed is None else env | {"COMPILER_OPT_SEED": str(self.seed)}


@dataclass(frozen=True)
class DeployedAdvisor:
    """Decisions made by a self-contained plugin on this machine, which logs nothing."""

    plugin: Path


@dataclass(frozen=True)
class LauncherAdvisor:
    """Decisions made by a launcher on this machine, which logs nothing."""

    launcher: Path


@dataclass(frozen=True)
class PlainClang:
    """Decisions made by LLVM's heuristic, with nothing loaded and nothing logged."""


PLAIN = PlainClang()
# Who decides on inlining.
Advisor = PluginAdvisor | ChannelAdvisor | DeployedAdvisor | LauncherAdvisor | PlainClang


@dataclass(frozen=True, eq=False)
class Compiled:
    object_file: bytes  # machine code, or bitcode before an LTO link
    size: int  # the `text` column of llvm-size; 0 for bitcode
    function_sizes: NDArray[Any]  # of FUNCTION_SIZE
    decisions: Decisions | None  # None from plain clang
    seconds: float
    rules: str = ""  # of the advisor, if it was the plugin
    stack_usage: bytes = b""  # clang's -fstack-usage file

    def frames(self) -> list[tuple[bytes, int]]:
        """Each function's name, and the bytes of its stack frame."""
        return [(name, int(size)) for name, size in _FRAME.findall(self.stack_usage)]


class CompileError(CompilerOptError):
    """Clang did not turn a module into an object file."""

    def __init__(self, module: str, cause: str, output: str, command: str) -> None:
        details = f":\n{output}" if output else ""
        super().__init__(f"module {module}: {cause}{details}", f"reproduce it with: {command}")
        self.module, self.cause, self.output, self.command = module, cause, output, command

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return type(self), (self.module, self.cause, self.output, self.command)


def compile_module(
    llvm: Llvm,
    module: Module,
    advisor: Advisor = PLAIN,
    limits: process.Limits = process.Limits(),
    warm: WarmClangs | None = None,
) -> Compiled:
    """Raises CompileError if the fault lies with this module. `warm` serves the training plugin."""
    started = time.monotonic()
    records = isinstance(advisor, PluginAdvisor | ChannelAdvisor)
    with files.scratch_folder() as scratch:
        out, usage = scratch / "module.o", scratch / "module.su"
        measured = replace(module, arguments=(*module.arguments, "-stack-usage-file", str(usage)))
        try:
            if isinstance(advisor, PluginAdvisor):
                done, decisions = _through_plugin(llvm, measured, advisor, limits, out, warm)
            else:
                done, decisions = _run(llvm, measured, advisor, limits, out)
        except ChannelError as error:
            broken = f"clang broke the protocol of the interactive channel: {error}"
            raise CompileError(module.name, broken, "", module.reproducer(llvm)) from None
        done.raise_for_disk(scratch.parent)
        cause = _cause(done, limits)
        if cause is None and not out.exists():
            cause = "clang wrote no object file"
        elif cause is None and records and decisions is None:
            cause = "clang never ran the inliner (is the module compiled with -O0?)"
        if cause is None:
            data = module.object_file(out).read_bytes()
            code = read_sizes(data) if is_machine_code(data) else None
            if code or module.pre_link:
                return Compiled(
                    object_file=data,
                    size=code.text_bytes() if code else 0,
                    function_sizes=code.function_sizes() if code else np.zeros(0, FUNCTION_SIZE),
                    decisions=decisions,
                    seconds=time.monotonic() - started,
                    rules=advisor.rules if isinstance(advisor, PluginAdvisor) else "",
                    stack_usage=usage.read_bytes() if usage.exists() else b"",
                )
            cause = "its object file is not ELF or WebAssembly, the formats that can be measured"
    raise CompileError(module.name, cause, process.excerpt(done.stderr), module.reproducer(llvm))


def _run(
    llvm: Llvm, module: Module, advisor: Advisor, limits: process.Limits, out: Path
) -> tuple[process.Finished, Decisions | None]:
    if isinstance(advisor, ChannelAdvisor):
        return compile_through_channel(llvm, module, advisor, limits, out)
    if isinstance(advisor, LauncherAdvisor):
        command = [advisor.launcher, *module.command(llvm, out)]
        return process.run([*map(str, command)], limits, cwd=out.parent), None
    plugin = advisor.plugin if isinstance(advisor, DeployedAdvisor) else None
    return process.run(module.command(llvm, out, plugin), limits, cwd=out.parent), None


def _through_plugin(
    llvm: Llvm,
    module: Module,
    advisor: PluginAdvisor,
    limits: process.Limits,
    out: Path,
    warm: WarmClangs | None,
) -> tuple[process.Finished, Decisions | None]:
    log = out.with_name("log")
    command = module.command(llvm, out, advisor.plugin or training_plugin(llvm))
    run = warm.run if warm else process.run
    done = run(command, limits, env=advisor.environment(log), cwd=out.parent)
    return done, parse_log(log.read_bytes()) if done.status == 0 and log.exists() else None


def _cause(done: process.Finished, limits: process.Limits) -> str | None:
    if done.timed_out:
        return f"clang did not finish in {limits.seconds:g} s (--timeout)"
    if done.status == 0:
        return None
    signs = ("out of memory", "bad_alloc", "Cannot allocate memory", "failed to map segment")
    if limits.memory_bytes and any(sign in done.stderr for sign in signs):
        return f"clang exceeded the memory cap of {limits.memory_bytes >> 20} MiB (--memory-limit)"
    if done.status < 0:
        return f"clang crashed ({signal.strsignal(-done.status)})"
    return f"clang failed with exit status {done.status}"
