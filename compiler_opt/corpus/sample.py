"""Checks that a few modules of a new corpus compile to what the build's own commands give."""

from __future__ import annotations

from dataclasses import dataclass

from compiler_opt import progress
from compiler_opt.corpus.emit import UnitError
from compiler_opt.corpus.writer import Writer, Written
from compiler_opt.toolchain.compile import PLAIN, CompileError, compile_module
from compiler_opt.toolchain.threads import run_each

_SAMPLE = 3


@dataclass(frozen=True)
class Verified:
    """A module's bytes, under the heuristic, by two routes."""

    module: str
    own_bytes: int  # from the build's own command, or from its LTO link
    corpus_bytes: int


def verify_sample(writer: Writer) -> tuple[tuple[Verified, ...], list[str]]:
    """The sizes of a sample, and a note for each of it that differs or gives no object file."""
    front_end, written, modules = writer.store.front_end, writer.written(), writer.modules()
    count = min(_SAMPLE, len(written))
    sample = [written[(2 * n + 1) * len(written) // (2 * count)] for n in range(count)]

    def check(module: Written) -> Verified | str:
        name, origin = module.name, module.origin
        try:
            compiled = compile_module(front_end.llvm, modules[name], PLAIN, front_end.limits)
            own = origin if isinstance(origin, int) else front_end.own_size(origin)
            return Verified(name, own, front_end.code_size(compiled.object_file))
        except (CompileError, UnitError) as error:
            return f"{name} could not be verified, and may be set aside: {error.message}"

    outcomes: list[Verified | str] = []
    with progress.stage("verifying a sample"):
        run_each(check, sample, writer.jobs, lambda _, outcome: outcomes.append(outcome))
    verified = tuple(outcome for outcome in outcomes if isinstance(outcome, Verified))
    differences = [
        f"{v.module} gives {v.corpus_bytes} bytes from the corpus but {v.own_bytes} from its own "
        "command, so measured savings may be off by as much."
        for v in verified
        if v.corpus_bytes != v.own_bytes
    ]
    return verified, differences + [outcome for outcome in outcomes if isinstance(outcome, str)]
