"""Steers a stock clang through LLVM's interactive channel: a pair of FIFOs, and no plugin.

Clang writes a JSON header with its features, then for each decision a JSON line, the raw tensors
and a newline, and waits for eight bytes of advice.

The channel has only LLVM's features and no function names, and like release mode it asks about all
code. It serves other tools' models and a clang without development headers. It is also the
plugin's reference: both give the same object files for the same policy. Clang 19 writes the
heuristic's decision over `callee_basic_block_count`, so there a module is compiled once for each.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process
from compiler_opt.toolchain.decisions import FUNCTION, SITE, Column, Decisions, numpy_dtype
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module

_DEFAULT = "inlining_default"
_OVERWRITTEN = "callee_basic_block_count"  # where clang 19 puts the default decision
_MAX_MESSAGE_BYTES = 1 << 20
_PROBE = """
define internal i32 @callee(i32 %x) minsize optsize { ret i32 %x }
define i32 @caller(i32 %x) minsize optsize {
  %y = call i32 @callee(i32 %x)
  ret i32 %y
}
"""
# Clang spins for ever on a FIFO that nobody writes to, as happens when we are killed.
_DIE_WITH_US = ("setpriv", "--pdeathsig", "KILL") if shutil.which("setpriv") else ()
_misplaces_default: dict[Llvm, bool] = {}


class Scorer(Protocol):
    def score(self, observation: np.void) -> float:
        """Above zero to inline. The observation has a field for each feature that clang sent."""


@dataclass(frozen=True)
class ChannelAdvisor:
    """Decisions made in this process. They come back without the names of functions."""

    scorer: Scorer | None  # None follows LLVM's heuristic
    seed: int | None = None  # if given, decisions are drawn from sigmoid(score)


class ChannelError(Exception):
    """Clang sent something that is not the protocol."""


def compile_through_channel(
    llvm: Llvm, module: Module, advisor: ChannelAdvisor, limits: process.Limits, out: Path
) -> tuple[process.Finished, Decisions | None]:
    """Compiles to `out`. There are no decisions if clang failed or never opened the channel."""
    if module.lto == "full":
        raise CompilerOptError(
            f"module {module.name} uses full LTO, where LLVM never consults its ML advisor, "
            "so only the plugin can steer it",
            "install LLVM's development headers and give a compiler-opt policy, or use ThinLTO",
        )
    scores: list[float] = []
    random = np.random.default_rng(advisor.seed)
    scorer = advisor.scorer
    misplaced = _default_is_misplaced(llvm, limits, out.parent)
    default = _OVERWRITTEN if misplaced else _DEFAULT

    def decide(observation: np.void) -> bool:
        if scorer is None:
            scores.append(0.0)
            return bool(observation[default].item())
        scores.append(scorer.score(observation))
        return scores[-1] > (0 if advisor.seed is None else random.logistic())

    asks_default = scorer is None or not misplaced
    done, talk = _converse(llvm, module, limits, out, decide, asks_default)
    features = defaults = talk
    if misplaced and done.status == 0 and talk.advice:
        # One pass has the true features and the other the default; both make the same decisions.
        replay = iter(talk.advice)
        done, again = _converse(
            llvm, module, limits, out, lambda _: next(replay, False), not asks_default
        )
        if done.status == 0 and len(again.advice) != len(talk.advice):
            raise ChannelError("it asked different questions when the compile was repeated")
        features, defaults = (again, talk) if asks_default else (talk, again)
    if done.status != 0 or talk.layout is None:
        return done, None
    if scorer is None and talk.advice:
        # LLVM settles a few calls without asking, and not always as its heuristic would.
        done = process.run(module.command(llvm, out), limits, cwd=out.parent)

    sites = np.zeros(len(scores), SITE)
    sites["score"], sites["inline"], sites["done"] = scores, talk.advice, talk.advice
    if len(sites):
        sites["heuristic"] = defaults.observations()[default].ravel()
    return done, _decisions(features.observations(), sites)


class Conversation:
    """The protocol, apart from the pipes: bytes from clang in, advice out."""

    def __init__(self, decide: Callable[[np.void], bool]) -> None:
        self.layout: np.dtype[np.void] | None = None  # of an observation, once the header came
        self.advice: list[bool] = []
        self._decide = decide
        self._rows = bytearray()
        self._unread = bytearray()

    def hear(self, data: bytes) -> bytes:
        """Takes any piece of clang's output, and gives what to answer."""
        self._unread += data
        answer = b""
        while (start := self._unread.find(b"\n") + 1) > 0:
            end = start
            try:
                line = json.loads(self._unread[:start])
                if "features" in line:
                    self.layout = np.dtype(
                        [
                            (spec["name"], numpy_dtype(spec["type"]), tuple(spec["shape"]))
                            for spec in line["features"]
                        ]
                    )
                asked = "observation" in line
            except (ValueError, TypeError, KeyError, AttributeError):
                raise ChannelError(f"it sent {bytes(self._unread[:start][:80])!r}") from None
            if asked:
                if self.layout is None:
                    raise ChannelError("it sent an observation before the header")
                end += self.layout.itemsize + 1
                if len(self._unread) < end:
                    break
                if self._unread[end - 1] != ord("\n"):
                    raise ChannelError("an observation is not of the size that the header gives")
                row = bytes(self._unread[start : end - 1])
                self._rows += row
                self.advice.append(bool(self._decide(np.frombuffer(row, self.layout)[0])))
                answer += np.int64(self.advice[-1]).tobytes()
            del self._unread[:end]
        return answer

    def observations(self) -> NDArray[np.void]:
        return np.frombuffer(bytes(self._rows), self.layout)


def require_fields(observation: np.void, widths: dict[str, int]) -> None:
    """For scorers: stops unless clang sends each of these features, with this many values."""
    sent = observation.dtype.names or ()
    if missing := [n for n, w in widths.items() if n not in sent or observation[n].size != w]:
        raise CompilerOptError(
            f"this clang does not supply the feature(s) {', '.join(missing)} as the policy "
            "wants them",
            "use the clang that the policy was trained with (--clang)",
        )


def _decisions(observations: NDArray[np.void], sites: NDArray[Any]) -> Decisions:
    layout = observations.dtype
    columns = tuple(
        Column(name, layout[name].base.name, math.prod(layout[name].shape))
        for name in layout.names or ()
        if name != _DEFAULT
    )
    values = [observations[c.name].reshape(-1, c.width).astype(np.float32) for c in columns]
    return Decisions(
        columns=columns,
        values=np.hstack(values),
        sites=sites,
        source="",
        names=(),
        functions=np.zeros(0, FUNCTION),
        first_calls=np.zeros((0, 2), np.uint32),
        inlinings=np.zeros((0, 2), np.uint32),
    )


def _default_is_misplaced(llvm: Llvm, limits: process.Limits, scratch: Path) -> bool:
    """Whether clang has 19's bug; found by showing it a call that any heuristic inlines."""
    if llvm.major >= 22:
        return False
    if llvm not in _misplaces_default:
        (scratch / "probe.ll").write_text(_PROBE)
        probe = Module("probe", scratch / "probe.ll", ("-cc1", "-Oz", "-emit-obj"))
        _, talk = _converse(llvm, probe, limits, scratch / "probe.o", lambda _: True, True)
        if not talk.advice:
            return True  # this clang is broken, as the real compile will report
        _misplaces_default[llvm] = not talk.observations()[_DEFAULT].any()
    return _misplaces_default[llvm]


def _converse(
    llvm: Llvm,
    module: Module,
    limits: process.Limits,
    out: Path,
    decide: Callable[[np.void], bool],
    include_default: bool,
) -> tuple[process.Finished, Conversation]:
    base = out.with_name("channel")
    options = ["-enable-ml-inliner=release", f"-inliner-interactive-channel-base={base}"]
    options += ["-inliner-interactive-include-default"] if include_default else []
    flags = [flag for option in options for flag in ("-mllvm", option)]
    command = dataclasses.replace(module, arguments=(*module.arguments, *flags)).command(llvm, out)
    talk, message = Conversation(decide), b""
    with (
        _fifo(base.with_suffix(".in")) as to_clang,
        _fifo(base.with_suffix(".out")) as from_clang,
        process.started(
            [*_DIE_WITH_US, *command], limits, cwd=out.parent, stdout=subprocess.DEVNULL
        ) as child,
    ):
        assert child.stderr is not None
        deadline = time.monotonic() + limits.seconds
        watched = select.poll()
        watched.register(from_clang, select.POLLIN)
        watched.register(child.stderr, select.POLLIN)
        patience = 50  # milliseconds; the end of standard error tells of an exit sooner
        while not (timed_out := time.monotonic() > deadline):
            exited = child.poll() is not None
            ready = watched.poll(0 if exited else patience)
            if exited and not ready:
                break
            for descriptor, _ in ready:
                data = os.read(descriptor, 1 << 16)
                if descriptor == from_clang:
                    with contextlib.suppress(BlockingIOError):  # it asks and does not listen
                        os.write(to_clang, talk.hear(data))
                elif not data:
                    watched.unregister(descriptor)
                    patience = 2
                elif len(message) < _MAX_MESSAGE_BYTES:
                    message += data
    text = message.decode(errors="replace")
    return process.Finished(child.returncode, b"", text, timed_out), talk


@contextlib.contextmanager
def _fifo(path: Path) -> Iterator[int]:
    """Opened at both ends, so that nothing waits for a clang that never opens it."""
    os.mkfifo(path, 0o600)
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
        path.unlink()
