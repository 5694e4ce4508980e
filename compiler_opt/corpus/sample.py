"""Checks that a few modules of a new corpus compile to what the build's own commands give."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from compiler_opt import progress
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.compilers.driver import Kind
from compiler_opt.corpus.emit import FrontEnd, UnitError
from compiler_opt.corpus.writer import Writer, Written
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain.compile import PLAIN, CompileError, compile_module
from compiler_opt.toolchain.threads import map_each

_SAMPLE = 3


@dataclass(frozen=True)
class Verified:
    """A module's bytes, under the heuristic, by two routes."""

    module: str
    own_bytes: int  # from the build's own command, or from its LTO link
    corpus_bytes: int
    stand_in: bool = False  # the clang in use gave `own_bytes`, in place of the build's compiler
    original_bytes: int | None = None  # then: from that compiler, if it could be run


def verify_sample(writer: Writer) -> tuple[tuple[Verified, ...], list[str]]:
    """The sizes of a sample, and a note for each of it that differs or gives no object file."""
    front_end, written, modules = writer.store.front_end, writer.written(), writer.modules()
    count = min(_SAMPLE, len(written))
    sample = [written[(2 * n + 1) * len(written) // (2 * count)] for n in range(count)]

    def check(module: Written) -> Verified | str:
        name, origin = module.name, module.origin
        try:
            compiled = compile_module(front_end.llvm, modules[name], PLAIN, front_end.limits)
            if isinstance(origin, int):
                return Verified(name, origin, front_end.code_size(compiled.object_file))
            return _against_source(front_end, name, origin, compiled.object_file)
        except (CompileError, UnitError) as error:
            return f"{name} could not be verified, and may be set aside: {error.message}"

    with progress.stage("verifying a sample"):
        outcomes = map_each(check, sample, writer.jobs).values()
    verified = tuple(outcome for outcome in outcomes if isinstance(outcome, Verified))
    differences = [
        f"{v.module} gives {v.corpus_bytes} bytes from the corpus but {v.own_bytes} from its own "
        "command, so measured savings may be off by as much."
        for v in verified
        if v.corpus_bytes != v.own_bytes
    ]
    return verified, differences + [outcome for outcome in outcomes if isinstance(outcome, str)]


def _against_source(front_end: FrontEnd, name: str, unit: Unit, from_corpus: bytes) -> Verified:
    size = front_end.code_size
    stand_in = front_end.compilers.kind(unit) not in (Kind.OURS, Kind.WRAPPER)
    own = None
    # Another compiler may refuse what the user has added for clang.
    with contextlib.suppress(*[CompilerOptError] * stand_in):
        own = front_end.own_object(unit)
    is_elf = own is not None and own.startswith(b"\x7fELF")
    if own and is_elf and from_corpus[:4] == own[:4] and _processor(own) != _processor(from_corpus):
        raise CompilerOptError(
            f"{unit.arguments[0]} compiles {unit.source_path} for another processor than its "
            "command shows, and does not say which. It may be a wrapper that adds flags.",
            "give those flags, as in --flags='--target=thumbv7m-none-eabi'",
        )
    if own and not stand_in:
        return Verified(name, size(own), size(from_corpus))
    original = (
        size(own) if own and is_elf and not any("-flto" in w for w in unit.arguments) else None
    )
    return Verified(name, size(front_end.clang_object(unit)), size(from_corpus), stand_in, original)


def _processor(elf: bytes) -> bytes:
    """The word size, the byte order and the machine, from the header."""
    return elf[4:6] + elf[18:20]
