"""The result of an extraction, on the terminal."""

from __future__ import annotations

import collections

from compiler_opt.corpus.extract import Extraction, Replayed

_SHOWN = 10


def describe(result: Extraction) -> list[str]:
    """The account of an extraction, as lines for the user."""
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
    if result.verified:
        equal = sum(v.own_bytes == v.corpus_bytes for v in result.verified)
        lines.append(
            f"Verified: {equal} of {len(result.verified)} sampled have the build's own size"
        )
    return [*lines, *result.notes]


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
