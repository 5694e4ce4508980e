"""Clangs that are already loaded, and that fork for each compile (cpp/fork_server.cpp)."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt.files import StrPath
from compiler_opt.toolchain import process
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.plugin_build import fork_server

_SUCCESS = b"\0"


class WarmClangs:
    """Saves each compile the time that loading LLVM takes. Any number of threads may share it."""

    def __init__(self, llvm: Llvm) -> None:
        self._llvm = llvm
        self._idle: list[_Server] = []
        # In a script the shell would wait, not clang. A statically linked clang preloads nothing,
        # which shows when the first one is started.
        with llvm.clang.open("rb") as program:
            self._works = program.read(2) != b"#!"

    def run(
        self,
        command: Sequence[StrPath],
        limits: process.Limits,
        *,
        env: Mapping[str, str],
        cwd: Path,
    ) -> process.Finished:
        """Like `process.run`, but a compile that succeeds prints nothing.

        One that fails is run again in a process of its own, which gives the status and the message.
        """
        if self._works and os.fspath(command[0]) == str(self._llvm.clang):
            process.log(command, env, cwd)
            before = set(cwd.iterdir())
            words = [cwd, *(f"{name}={value}" for name, value in env.items()), "", *command[1:]]
            answer = self._ask(b"".join(os.fsencode(word) + b"\0" for word in words), limits)
            if answer is None:
                return process.Finished(-signal.SIGKILL, b"", "", timed_out=True)
            if answer == _SUCCESS:
                return process.Finished(0, b"", "", timed_out=False)
            for leftover in set(cwd.iterdir()) - before:
                leftover.unlink()
        return process.run(command, limits, env=env, cwd=cwd)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _ask(self, request: bytes, limits: process.Limits) -> bytes | None:
        try:
            server = self._idle.pop()
        except IndexError:
            server = _Server(self._llvm, limits)
            if server.answer(limits.seconds) != _SUCCESS:
                self._works = False
                server.close()
                return b""
        answer = server.ask(request, limits.seconds)
        if answer == _SUCCESS:
            self._idle.append(server)
        else:
            server.close()
        return answer


class _Server:
    """One waiting clang. Its copies inherit `limits`, and end when it is closed."""

    def __init__(self, llvm: Llvm, limits: process.Limits) -> None:
        preloaded = f"{fork_server(llvm)}:{os.environ.get('LD_PRELOAD', '')}"
        env = {"LD_PRELOAD": preloaded, "COMPILER_OPT_FORK_SERVER": "1"}
        self._stack = contextlib.ExitStack()
        child = self._stack.enter_context(
            process.started(
                [llvm.clang], limits, env=env, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        )
        assert child.stdin and child.stdout
        self._requests, self._answers = child.stdin, child.stdout.fileno()

    def ask(self, request: bytes, seconds: float) -> bytes | None:
        with contextlib.suppress(BrokenPipeError):  # the answer then says that it has ended
            self._requests.write(len(request).to_bytes(4, "little") + request)
            self._requests.flush()
        return self.answer(seconds)

    def answer(self, seconds: float) -> bytes | None:
        """Its next byte: empty if it has ended, and None if none comes in time."""
        waiting = select.poll()
        waiting.register(self._answers, select.POLLIN)
        return os.read(self._answers, 1) if waiting.poll(1000 * seconds) else None

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stack.close()
