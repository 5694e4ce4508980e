"""How a command ends: its exit status, its error in words, and its one JSON document."""

from __future__ import annotations

import argparse
import errno
import json
import os
import signal
import sys
from typing import Any, NoReturn

from compiler_opt.errors import CompilerOptError

ERROR, USAGE, INTERRUPTED = 1, 2, 130
_DISK_ERRORS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_signalled = False


class UsageError(CompilerOptError):
    """The command line cannot be parsed."""


class Parser(argparse.ArgumentParser):
    """Raises its errors, so that they end like any other."""

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise UsageError(message, f"{self.prog} --help")


def handle_signals() -> None:
    """Pre-emption gets the same clean ending as Ctrl-C, and so does a script's background job."""

    def interrupt(*_: object) -> NoReturn:
        global _signalled
        _signalled = True
        raise KeyboardInterrupt

    def unraisable(event: Any) -> None:
        # Python drops an exception that a finaliser raises, so a timer raises it again.
        if isinstance(event.exc_value, KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        else:
            sys.__unraisablehook__(event)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, interrupt)
    sys.unraisablehook = unraisable


def stop_handling_signals() -> None:
    """While Python shuts down, a signal ends it at once."""
    signal.setitimer(signal.ITIMER_REAL, 0)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


def explain(error: BaseException, resumes: bool) -> tuple[int, CompilerOptError] | None:
    """The exit status and the words for an exception, or None if it is a bug of ours."""
    # A library that is interrupted while it loads raises whatever it likes.
    if _signalled or isinstance(error, KeyboardInterrupt):
        hint = " Run the same command again to resume." if resumes else ""
        return INTERRUPTED, CompilerOptError(f"Interrupted.{hint}")
    if isinstance(error, CompilerOptError):
        return USAGE if isinstance(error, UsageError) else ERROR, error
    if isinstance(error, MemoryError):
        return ERROR, CompilerOptError("out of memory", "lower --jobs, or use a smaller corpus")
    if isinstance(error, OSError):
        fix = "check the path and its permissions"
        if error.errno in _DISK_ERRORS:
            fix = "make room and run the same command again; what was saved is intact"
        place = f"{error.filename}: " if error.filename else ""
        return ERROR, CompilerOptError(f"{place}{error.strerror or error}", fix)
    return None


def show_error(status: int, error: CompilerOptError) -> None:
    print(f"\n{error}" if status == INTERRUPTED else f"error: {error}", file=sys.stderr)


def finish(status: int, document: object) -> int:
    """Prints `document` as JSON unless it is None, and gives the status to exit with."""
    try:
        if document is not None:
            print(json.dumps(document, indent=1))
        print(end="", flush=True)
    except OSError as error:
        # What is still buffered would fail again when Python shuts down.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not status and not isinstance(error, BrokenPipeError):
            show_error(ERROR, CompilerOptError(f"cannot write standard output: {error.strerror}"))
        return status or ERROR
    return status
