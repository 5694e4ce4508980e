"""Sets aside the modules that clang fails on, and stops when too many do."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence

from compiler_opt import progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.savings import SetAside
from compiler_opt.toolchain.compile import Compiled, CompileError

_ALWAYS_TOLERATED = 2
_TOLERATED_SHARE = 0.25
_HOPELESS_START = 20


class Failures:
    """The modules set aside so far, out of a corpus of `modules`.

    Too many is all of them, or more than two and more than a quarter. So that a huge corpus does
    not have to fail for hours first, it is also twenty that outnumber the successes.
    """

    def __init__(self, modules: int, earlier: Iterable[SetAside] = ()) -> None:
        self._modules = modules
        # By command, because two corpora may use one module name.
        self._failed = {failure.command: failure for failure in earlier}
        self._successes = 0
        self._earlier = len(self._failed)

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
        new = count - self._earlier
        return (
            count >= self._modules
            or count > max(_ALWAYS_TOLERATED, _TOLERATED_SHARE * self._modules)
            or (new >= _HOPELESS_START and new > self._successes)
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
