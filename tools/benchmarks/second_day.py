"""`run` on a build, an edit to one file, and the same `run` again. Rebuilds check both savings.

The first run is kept, so deleting results/second-day-*-after.json repeats the second alone.
"""

from __future__ import annotations

import argparse
import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench, file_name, table
from benchmarks.rows import Program
from benchmarks.shipped import budget, saved


@dataclass(frozen=True)
class Edit:
    """A new function and a call to it."""

    file: str
    insertions: dict[str, str]  # by the text that each goes before

    def apply(self, original: Path, copy: Path) -> None:
        text = (original / self.file).read_text()
        for anchor, added in self.insertions.items():
            at = text.index(anchor)
            text = text[:at] + added + text[at:]
        (copy / self.file).write_text(text)


_EDITS = {
    "sass": Edit(
        "libsass/src/output.cpp",
        {
            "Output::Output(": "static sass::string summary(StyleRule* rule) {\n"
            '  return "/* " + std::to_string(rule->block()->length()) + " statements */";\n}\n',
            "scheduled_crutch = s;": "append_string(summary(r));\n",
        },
    ),
    "marisa": Edit(
        "marisa-trie/lib/marisa/keyset.cc",
        {
            "Keyset::Keyset(": "static std::size_t trimmed(const char *key, std::size_t n) {\n"
            "  while (n > 1 && (key[n - 1] == '.' || key[n - 1] == ',')) --n;\n  return n;\n}\n",
            "push_back(str, length);": "length = trimmed(str, length);\n",
        },
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("second-day").add_argument
    add("--edited", choices=_EDITS, default="sass", help="the program (default: sass)")


def measure(bench: Bench) -> str:
    options = bench.options
    name = options.edited
    key = file_name("second-day", name, options.per_module, *options.run_flag)
    home, out = bench.out / "builds" / key, bench.run_folder(key)
    build, kept = home / "build", home / "first-run"
    program = Program(bench.out, name, "none", home / "sources")
    original = program.project.folder
    modules = len(program.project.commands()) + len(program.row.own_sources)
    flags = [*program.selection, *budget(bench, modules), *options.run_flag]

    def day(first: bool) -> dict[str, object]:
        shutil.rmtree(out, ignore_errors=True)
        if first:
            shutil.rmtree(home, ignore_errors=True)
            shutil.copytree(original, program.root)
        else:
            shutil.copytree(kept, out, symlinks=True)
            _EDITS[name].apply(original, program.root)
        plain = program.build(build)
        bench.warm_up()
        watched = bench.watch("run", build, "--out", out, *flags)
        if first:
            shutil.copytree(out, kept, symlinks=True)
        (reported,) = watched.result["artefacts"]
        return {
            "heuristic": plain.shipped_bytes,
            "policy": program.check(plain, out / "policy.cmake", reported).shipped_bytes,
            **dataclasses.asdict(watched),
        }

    before = bench.remember(f"{key}-before", lambda: day(first=True))
    after = bench.remember(f"{key}-after", lambda: day(first=False))
    if before["heuristic"] == after["heuristic"]:
        raise SystemExit(f"the edit to {_EDITS[name].file} did not change {name}")
    lines = [
        [
            label,
            f"{found['seconds']:.0f}",
            f"{found['seconds'] / before['seconds']:.3f}",
            f"{found['heuristic']:,}",
            f"{found['policy']:,}",
            f"{saved(found['heuristic'], found['policy']):.2f}%",
        ]
        for label, found in (("first run", before), ("after the edit", after))
    ]
    return table(
        [name, "seconds", "share of the first run's time", "-Oz", "policy", "saved"], lines
    )
