"""The result of an extraction, on the terminal."""

from __future__ import annotations

import collections
import itertools
import shlex
from collections.abc import Mapping

from compiler_opt.corpus.extract import Extraction
from compiler_opt.corpus.links.verify import Replayed
from compiler_opt.corpus.rebuild import WithClang

_SHOWN = 10


def describe(result: Extraction, with_advice: bool = True) -> list[str]:
    """The account of an extraction, as lines for the user. The advice is how to build by hand."""
    work = f" ({result.compiled} compiled, {result.reused} unchanged)" if result.reused else ""
    lines = [f"Wrote {result.corpus} with {result.clang}: {_modules(result.modules)}{work}"]
    lines += [f"  {name}: {_modules(count)}" for name, count in result.projects.items()]
    lines += _links(result)
    if result.skipped:
        lines.append("Skipped: " + ", ".join(f"{n} {why}" for why, n in result.skipped.items()))
    if result.failed:
        lines.append(f"Failed, and left out: {len(result.failed)}")
        for failure in result.failed[:_SHOWN]:
            lines += [f"  {failure.source}", *(f"    {x}" for x in failure.cause.splitlines())]
        if len(result.failed) > _SHOWN:
            lines.append("  ... (extract --json lists them all)")
    lines += _reasons("Left to the build's own compiler", result.left_to_gcc)
    lines += _reasons("Kept out of LTO", result.outside_lto)
    if result.verified:
        equal = sum(v.own_bytes == v.corpus_bytes for v in result.verified)
        stand_in = any(v.stand_in for v in result.verified)
        size = "the size that this clang gives their source" if stand_in else "the build's own size"
        lines.append(f"Verified: {equal} of {len(result.verified)} sampled have {size}")
    lines += [*result.notes, *_beside_gcc(result)]
    if result.with_clang and with_advice:
        lines += [*_clang_flags(result.with_clang), *building_with_clang(result.with_clang)]
    return lines


def _reasons(heading: str, by_source: Mapping[str, str]) -> list[str]:
    lines = [f"  {source}: {why}" for source, why in list(by_source.items())[:_SHOWN]]
    lines += ["  ... (extract --json lists them all)"] * (len(by_source) > _SHOWN)
    return [f"{heading}: {len(by_source)}", *lines] if lines else []


def building_with_clang(how: WithClang, plugin: str | None = None) -> list[str]:
    """What to type to build a GCC project with clang, and with the policy in `plugin`."""
    if how.toolchain:
        words = [f"-DCMAKE_TOOLCHAIN_FILE={how.toolchain}"]
        words += [f"-DCOMPILER_OPT_PLUGIN={plugin}"] * bool(plugin)
        return [
            "To build with clang, configure a new folder with your usual options and:",
            f"  {shlex.join(words)}",
        ]
    return ["To build with clang, clean the build and give it:", f"  {for_make(how, plugin)}"]


def for_make(how: WithClang, plugin: str | None = None) -> str:
    """The variables that put the launcher in front of a Makefile's compilers and linker."""
    launcher = [str(how.launcher), *[f"-fpass-plugin={plugin}"] * bool(plugin)]
    settings = [
        f"{'CC' if language == 'c' else 'CXX'}={shlex.quote(shlex.join([*launcher, compiler]))}"
        for language, compiler in how.compilers.items()
    ]
    if how.linker:
        settings.append(f"{how.linker[0]}={shlex.quote(shlex.join([*launcher, how.linker[1]]))}")
    return " ".join(settings)


def _clang_flags(how: WithClang) -> list[str]:
    """Those that all languages begin with stand once."""
    if not how.flags:
        return []
    columns = zip(*how.flags.values(), strict=False)
    shared = [same[0] for same in itertools.takewhile(lambda c: len(set(c)) == 1, columns)]
    lines = [f"Clang's flags, besides the build's own: {shlex.join(shared)}"]
    for language, flags in how.flags.items():
        if rest := flags[len(shared) :]:
            lines.append(f"  and for {language.upper()}: {shlex.join(rest)}")
    return lines


def _beside_gcc(result: Extraction) -> list[str]:
    lines = []
    for artefact in (a for a in result.artefacts if a.shipped and a.clang_bytes):
        line = f"  {artefact.path}: {sizes_beside(artefact.clang_bytes or 0, artefact.gcc_bytes)}"
        over = artefact.clang_overflow
        lines.append(f"{line}; with clang it overflows its memory by {over:,}" if over else line)
    sample = [v for v in result.verified if v.original_bytes]
    if sample and result.with_clang and not lines:
        sizes = sizes_beside(
            sum(v.own_bytes for v in sample), sum(v.original_bytes or 0 for v in sample)
        )
        lines.append(f"  the objects of {_modules(len(sample))} that were sampled: {sizes}")
    return ["Bytes with no policy:", *lines] if lines else []


def sizes_beside(clang: int, gcc: int | None) -> str:
    against = f" against {gcc:,} with GCC ({clang / gcc - 1:+.1%})" if gcc else ""
    return f"{clang:,} with clang{against}"


def _links(result: Extraction) -> list[str]:
    if result.estimate:
        return [f"Sizes will be an estimate: {result.estimate}."]
    lines = ["Artefacts, in shipped bytes (--artefact REGEX chooses others):"]
    lines += [f"  {_artefact(artefact)}" for artefact in result.artefacts]
    by_reason = collections.defaultdict(list)
    for name, reason in result.left_out.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
        first, *rest = reason.splitlines()
        lines.append(f"Left out {', '.join(names[:_SHOWN])}{more}: {first}")
        lines += [f"  {line}" for line in rest]
    return lines if result.artefacts else []


def _artefact(artefact: Replayed) -> str:
    own = f"{artefact.own_bytes or 0:,}"
    verdict = {
        "verified": "the size of the build's own",
        "differs": f"but the build's own has {own}, so savings may be off by as much",
        "stale": f"not verified: the build's own, of {own}, is out of date",
        "missing": "not verified: the build has not made it",
        "other linker": f"against {own} by the build's own linker",
        "post-processed": f"against {own} once the build has optimised it further",
    }[artefact.state]
    line = (
        f"{artefact.path}: {_modules(artefact.modules)}, "
        f"{artefact.replayed_bytes:,} by {artefact.linker}, {verdict}"
    )
    if artefact.overflow:
        line += f"; it overflows its memory by {artefact.overflow:,}"
    return line if artefact.shipped else f"{line} (needed by another, and not counted)"


def _modules(count: int) -> str:
    return f"{count} module{'s' * (count != 1)}"
