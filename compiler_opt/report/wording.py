"""What the terminal, the CSV and the page say about an evaluation, so that they agree."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from compiler_opt.corpus.free_bytes import Row
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath
from compiler_opt.report.text import percent
from compiler_opt.rollout.savings import Artefact, Chain, Evaluation
from compiler_opt.toolchain.cxx_names import short_names
from compiler_opt.toolchain.demangle import demangle
from compiler_opt.toolchain.knobs import parse_knob
from compiler_opt.toolchain.llvm import find_llvm

_PLACES = {
    "compile": "Compile: ",
    "round": "LTO round: ",
    "link": "Link: ",
    "code": "Code generator: ",
    "build": "",
}
_VERBS = {"skip": "skip", "again": "repeat", "set": "set"}
# Results of format 1 do not record it.
_FIRST_ASSUMPTIONS = (
    "each project's modules are linked together by lld, with nothing garbage-collected; "
    "code, read-only data and unwind tables are counted"
)


@dataclass(frozen=True)
class Stage:
    name: str
    saved: int
    percent: float  # of the heuristic's bytes


@dataclass(frozen=True)
class Name:
    full: str  # demangled
    short: str  # unlike that of any other symbol that is shown with it


def assumptions(evaluation: Evaluation) -> str | None:
    """What the figures assume, or None if they all come from the user's own links."""
    return evaluation.estimate or (None if evaluation.artefacts else _FIRST_ASSUMPTIONS)


def measure(evaluation: Evaluation) -> str:
    """The word before "bytes"."""
    return "linked" if assumptions(evaluation) else "shipped"


def caveat(evaluation: Evaluation) -> str | None:
    """A sentence that labels an estimate as one."""
    assumed = assumptions(evaluation)
    if assumed is None:
        return None
    extent = "partly " if evaluation.artefacts else ""
    return f"Linked bytes are {extent}an estimate: {assumed.rstrip('.')}."


def fit(artefact: Artefact) -> str:
    """Whether firmware fits its memory regions; empty if it does both with and without."""
    before, after = artefact.heuristic_overflow, artefact.policy_overflow
    if not after:
        return f"now fits (was {before:,} bytes over)" if before else ""
    if not before:
        return f"NO LONGER FITS: {after:,} bytes over"
    return f"still {after:,} bytes over (was {before:,})"


def unknown(chain: Chain, names: Mapping[str, Name]) -> str:
    """Why the stack may go deeper than the chain shows. `names` is from `readable_names`."""
    return "; ".join(f"{u.kind} in {names[u.function].short}" for u in chain.unknown)


def stack_symbols(evaluation: Evaluation) -> Iterator[str]:
    """The functions that its frames and chains name."""
    yield from (frame.function for frame in evaluation.frames)
    for chain in evaluation.chains:
        yield chain.entry
        yield from (x.function for x in (*chain.heuristic_steps, *chain.policy_steps))
        yield from (x.function for x in chain.unknown)


def stages(evaluation: Evaluation) -> list[Stage]:
    """Where the saving came from, in order. Only a full LTO link has a round of its own."""
    gains, whole = evaluation.gains, evaluation.total.heuristic_linked
    if gains is None or not whole:
        return []
    saved = {"the full LTO round": gains.link_round} if gains.link_round else {}
    saved |= {
        "the starting policy": gains.start,
        "training": gains.training,
        "tuning": gains.tuning,
    }
    saved |= {"choosing passes": gains.passes} if gains.passes else {}
    return [Stage(name, size, 100 * size / whole) for name, size in saved.items()]


def stack_base(evaluation: Evaluation) -> str:
    """The heading of the column that a policy's frames and chains are compared with."""
    return "as it is" if evaluation.stack_is_from_original else "heuristic"


def frames_note(evaluation: Evaluation) -> str:
    """Why a frame may differ from the build's own by more than a policy may add; or nothing."""
    if not evaluation.stack_is_from_original:
        return ""
    return (
        "Clang and LTO inline other calls than the build as it is, and a frame holds the variables "
        "of what was inlined. The bound on a frame counts from clang with no policy."
    )


def size_cells(rows: Sequence[Row]) -> Iterator[tuple[str, str, str, str]]:
    """For each row: its name, its bytes, their saving on the first row's, and what gets them."""
    for row in rows:
        if row.bytes is None:
            yield row.change, "", "", f"not built: {' '.join((row.why_not or '').split())}"
        elif row is rows[0]:
            yield row.change, f"{row.bytes:,}", "", ""
        else:
            saved = percent(100 * (1 - row.bytes / rows[0].bytes)) if rows[0].bytes else ""
            yield row.change, f"{row.bytes:,}", saved, row.flags or "the build has it already"


def knobs(texts: Collection[str]) -> str:
    """Such as "Link: skip gvn#2, licm. Code generator: repeat dse"."""
    parts = []
    for stage, place in _PLACES.items():
        own = [knob for knob in map(parse_knob, sorted(texts)) if knob.stage == stage]
        named = {
            verb: [k.name + f"#{k.instance}" * bool(k.instance) for k in own if k.action == action]
            for action, verb in _VERBS.items()
        }
        deeds = [f"{verb} {', '.join(names)}" for verb, names in named.items() if names]
        parts += [place + "; ".join(deeds)] if deeds else []
    return ". ".join(parts) or "LLVM's own"


def readable_names(symbols: Iterable[str], clang: StrPath | None = None) -> dict[str, Name]:
    """The names of symbols that are shown together, also on a machine that has no clang."""
    try:
        llvm = find_llvm(clang)
    except CompilerOptError:
        if clang:
            raise
        llvm = None
    full = demangle(symbols, llvm)
    return {symbol: Name(full[symbol], short) for symbol, short in short_names(full).items()}
