"""`run` on one release of a program, and its policy unchanged on a release of a year later."""

from __future__ import annotations

from benchmarks.bench import Bench, file_name, table
from benchmarks.rows import Program
from benchmarks.shipped import budget, saved
from compiler_opt.corpus.download import Archive

_LUA = Archive(
    "lupa", "lupa-2.4.tar.gz", "5300d21f81aa1bd4d45f55e31dddba3b879895696068a3f84cfcb5fd9148aacd"
)
_JSONNET = Archive(
    "jsonnet",
    "jsonnet-0.21.0.tar.gz",
    "7fe2865e6e1dc2b9791d880fea3eba7e72334b256d85f027da3ae1f56a55b1da",
)
_MARISA = Archive(
    "marisa-trie",
    "marisa_trie-1.3.1.tar.gz",
    "97107fd12f30e4f8fea97790343a2d2d9a79d93697fe14e1b6f6363c984ff85b",
)
# By row: the earlier release and the later one. None is the one that the catalogue pins.
RELEASES = {"lua": (_LUA, None), "jsonnetfmt": (_JSONNET, None), "marisa": (None, _MARISA)}


def measure(bench: Bench) -> str:
    lines = []
    for name in (name for name in RELEASES if name in bench.options.rows):
        key = file_name("lasting", name, bench.options.per_module, *bench.options.run_flag)
        found = bench.remember(key, lambda name=name, key=key: _savings(bench, name, key))
        (_, before), (_, after) = found
        cells = (f"{release}: {percent:.2f}%" for release, percent in found)
        lines.append([name, *cells, f"{after / before:.0%}"])
    return table(["program", "trained on", "applied to", "kept"], lines)


def _savings(bench: Bench, name: str, key: str) -> list[tuple[str, float]]:
    """For each release: what the rebuilt program saves. It must print what the plain one does."""
    found, out = [], bench.run_folder(key)
    for release in RELEASES[name]:
        program = Program(bench.out, name, "none", release=release)
        label = program.project.archive.file.removesuffix(".tar.gz")
        folder = bench.out / "builds" / key / label
        plain = program.build(folder / "plain")
        if not found:
            flags = [*budget(bench, len(program.project.commands())), *bench.options.run_flag]
            bench.command("run", folder / "plain", "--out", out, *program.selection, *flags)
        rebuilt = program.build(folder / "policy", out / "policy.cmake")
        if rebuilt.printed != plain.printed:
            raise SystemExit(f"{label} prints something else when built with {out}")
        found.append((label, saved(plain.shipped_bytes, rebuilt.shipped_bytes)))
    return found
