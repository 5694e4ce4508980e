"""Finds whose fault a failed compile is, sets modules aside, and stops when too many fail.

A compile that fails on this machine before its timeout is tried once more. If a trivial module then
fails too, the fault is not the module's: the command stops, and sets nothing aside. It also stops,
and shows the most common cause, when every module has failed; when more than two have, and they are
over a quarter of the corpus; or when twenty have, and they outnumber the successes so far.
"""

from __future__ import annotations

import collections
import re
import time
from collections.abc import Sequence

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.savings import SetAside
from compiler_opt.toolchain.compile import Advisor, Compiled, CompileError, compile_module
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.process import Limits
from compiler_opt.toolchain.warm import WarmClangs

_ALWAYS_TOLERATED = 2
_TOLERATED_SHARE = 0.25
_HOPELESS_START = 20
_CONTROL = "define void @f() minsize optsize {\n  call void @f()\n  ret void\n}\n"


def compile_or_blame(
    llvm: Llvm, module: Module, advisor: Advisor, limits: Limits, warm: WarmClangs | None = None
) -> Compiled | CompileError:
    """The compiled module, or the error for which it is to be set aside.

    A quick failure is tried again, in case it came from outside. If clang then fails on a trivial
    module too, the fault is not this module's, and CompilerOptError is raised.
    """
    started = time.monotonic()
    try:
        return compile_module(llvm, module, advisor, limits, warm)
    except CompileError as error:
        failure = error
    if time.monotonic() - started < limits.seconds:
        try:
            return compile_module(llvm, module, advisor, limits)
        except CompileError as error:
            failure = error
    with files.scratch_folder() as scratch:
        control = Module("control", scratch / "control.ll", ("-cc1", "-emit-obj", "-Oz"))
        control.bitcode.write_text(_CONTROL)
        try:
            compile_module(llvm, control, advisor)
        except CompileError as error:
            lines = [f"stopped, because even a trivial module does not compile: {error.cause}"]
            raise CompilerOptError(
                "\n".join([*lines, *error.output.splitlines()]),
                "compiler-opt doctor; then run the same command again",
            ) from None
    return failure


class Failures:
    """The modules set aside so far, out of a corpus of `modules`.

    Too many is all of them, or more than two and more than a quarter. So that a huge corpus does
    not have to fail for hours first, it is also twenty that outnumber the successes.
    """

    def __init__(self, modules: int) -> None:
        self._modules = modules
        # By command, because two corpora may use one module name.
        self._failed: dict[str, SetAside] = {}
        self._successes = 0

    @property
    def set_aside(self) -> tuple[SetAside, ...]:
        return tuple(self._failed.values())

    def screen(self, outcome: Compiled | CompileError) -> Compiled | None:
        """The result of a good compile. For a failed one, None, or an error if many have failed."""
        if not isinstance(outcome, CompileError):
            self._successes += 1
            return outcome
        if outcome.command not in self._failed:
            failure = SetAside(outcome.module, outcome.cause, outcome.output, outcome.command)
            self._failed[failure.command] = failure
            if self._too_many():
                raise _common_cause(self.set_aside, self._modules)
            progress.say(f"set aside {failure.module}: {failure.cause}")
        return None

    def _too_many(self) -> bool:
        count = len(self._failed)
        return (
            count >= self._modules
            or count > max(_ALWAYS_TOLERATED, _TOLERATED_SHARE * self._modules)
            or (count >= _HOPELESS_START and count > self._successes)
        )


def _common_cause(failures: Sequence[SetAside], modules: int) -> CompilerOptError:
    kinds = collections.defaultdict(list)
    for failure in failures:
        kinds[_kind(failure)].append(failure)
    alike = max(kinds.values(), key=len)
    example = alike[0]
    lines = [
        f"stopped, because {len(failures)} of {modules} modules have failed",
        f"The most common cause, in {len(alike)} of them: {example.cause}",
        f"For example {example.module}" + (":" if example.output else ""),
        *example.output.splitlines(),
    ]
    return CompilerOptError("\n".join(lines), f"reproduce it with: {example.command}")


def _kind(failure: SetAside) -> tuple[str, str]:
    """The cause and clang's first error, less the paths and numbers that differ by module."""
    lines = failure.output.splitlines() or [""]
    first = next((line for line in lines if "error" in line.lower()), lines[0])
    return failure.cause, re.sub(r"\S*/\S*|\d+", "", first)
