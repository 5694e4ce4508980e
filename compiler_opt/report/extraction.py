"""The result of an extraction, on the terminal."""

from __future__ import annotations

from compiler_opt.corpus.extract import Extraction

_FAILURES_SHOWN = 10


def describe(result: Extraction) -> list[str]:
    """The account of an extraction, as lines for the user."""
    work = f" ({result.compiled} compiled, {result.reused} unchanged)" if result.reused else ""
    lines = [f"Wrote {result.corpus} with {result.clang}: {_modules(result.modules)}{work}"]
    lines += [f"  {name}: {_modules(count)}" for name, count in result.projects.items()]
    if result.skipped:
        lines.append("Skipped: " + ", ".join(f"{n} {why}" for why, n in result.skipped.items()))
    if result.failed:
        lines.append(f"Failed, and left out: {len(result.failed)}")
        for failure in result.failed[:_FAILURES_SHOWN]:
            lines += [f"  {failure.source}", *(f"    {x}" for x in failure.cause.splitlines())]
        if len(result.failed) > _FAILURES_SHOWN:
            lines.append("  ... (extract --json lists them all)")
    if result.verified:
        equal = sum(v.own_bytes == v.corpus_bytes for v in result.verified)
        lines.append(
            f"Verified: {equal} of {len(result.verified)} sampled have the build's own size"
        )
    return [*lines, *result.notes]


def _modules(count: int) -> str:
    return f"{count} module{'s' * (count != 1)}"
