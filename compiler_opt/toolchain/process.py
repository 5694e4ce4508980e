"""Child processes that cannot outlive their time limit, or us."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import shlex
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from absl import logging

from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath

_running: set[subprocess.Popen[bytes]] = set()
_lock = threading.Lock()


@dataclass(frozen=True)
class Limits:
    seconds: float = 600.0
    memory_bytes: int | None = None  # of address space


@dataclass(frozen=True)
class Finished:
    status: int  # negative for a signal
    stdout: bytes
    stderr: str
    timed_out: bool

    def raise_for_disk(self, folder: StrPath) -> None:
        """Raises OSError if `folder` was full, which is no fault of the tool's input."""
        for code in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            too_large = code == errno.EFBIG and self.status == -signal.SIGXFSZ
            if too_large or (self.status != 0 and os.strerror(code) in self.stderr):
                raise OSError(code, os.strerror(code), os.fspath(folder))


@contextlib.contextmanager
def started(
    command: Sequence[StrPath],
    limits: Limits,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.PIPE,
    stderr: int = subprocess.PIPE,
) -> Iterator[subprocess.Popen[bytes]]:
    """A process in its own group. Leaving the block kills whatever is left of the group."""
    log(command, env, cwd)
    try:
        child = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env={**os.environ, **env} if env else None,
            process_group=0,
        )
    except OSError as error:
        raise CompilerOptError(
            f"cannot run {os.fspath(command[0])}: {error.strerror}", "compiler-opt doctor"
        ) from None
    with child:
        try:
            with _lock:
                _running.add(child)
            with contextlib.suppress(OSError, ValueError):
                # The CPU limit also ends a spinning child after we ourselves were killed.
                cpu = int(limits.seconds * (os.cpu_count() or 1)) + 5
                resource.prlimit(child.pid, resource.RLIMIT_CPU, (cpu, cpu))
                resource.prlimit(child.pid, resource.RLIMIT_CORE, (0, 0))
                if limits.memory_bytes:
                    resource.prlimit(child.pid, resource.RLIMIT_AS, (limits.memory_bytes,) * 2)
            yield child
        finally:
            _kill(child)
            with _lock:
                _running.discard(child)


def run(
    command: Sequence[StrPath],
    limits: Limits = Limits(),
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Finished:
    with started(command, limits, env=env, cwd=cwd) as child:
        timed_out = False
        try:
            stdout, stderr = child.communicate(timeout=limits.seconds)
        except subprocess.TimeoutExpired:
            timed_out = True
            _kill(child)
            stdout, stderr = child.communicate()
    return Finished(child.returncode, stdout, stderr.decode(errors="replace"), timed_out)


def log(command: Sequence[StrPath], env: Mapping[str, str] | None, cwd: Path | None) -> None:
    """With --verbosity 1, prints the command as a shell would take it."""
    if logging.vlog_is_on(1):
        words = [f"{name}={shlex.quote(value)}" for name, value in (env or {}).items()]
        words += (shlex.quote(os.fspath(word)) for word in command)
        logging.vlog(1, "%s%s", f"cd {shlex.quote(str(cwd))} && " if cwd else "", " ".join(words))


def output_of(
    command: Sequence[StrPath], what: str, fix: str | None = None, *, cwd: Path | None = None
) -> str:
    """What a tool prints; if it fails, an error that says `what` could not be done."""
    done = run(command, cwd=cwd)
    if done.status != 0:
        cause = "it timed out" if done.timed_out else excerpt(done.stderr)
        raise CompilerOptError(f"cannot {what}:\n{cause or f'exit status {done.status}'}", fix)
    return done.stdout.decode(errors="surrogateescape")


def located(program: str, folder: StrPath) -> str:
    """`program` as a command that runs in `folder` means it: a bare name is left to PATH."""
    return os.path.join(folder, program) if "/" in program else program


def which(program: str, folder: StrPath) -> str | None:
    """The absolute path of `located(program, folder)`, if that is installed."""
    found = shutil.which(located(program, folder))
    return os.path.abspath(found) if found else None


def excerpt(stderr: str, lines: int = 8) -> str:
    """The first lines of a tool's message, which hold the cause."""
    return "\n".join(line[:400] for line in stderr.strip().splitlines()[:lines])


def kill_all() -> None:
    """Ends every child now, so that threads waiting for one return."""
    with _lock:
        children = list(_running)
    for child in children:
        _kill(child)


def _kill(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
