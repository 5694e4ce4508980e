"""-O2 with an instrumented profile: plain, beside `plugin pretrained --cold-only`.

Each program is profiled on one input, and measured on another.
"""

from __future__ import annotations

import argparse
import functools
import os
import resource
import shutil
import statistics
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import valgrind
from benchmarks.bench import Bench, table
from benchmarks.sources import compile_variants
from compiler_opt.corpus.catalogue import PublicProject, public_projects
from compiler_opt.toolchain.llvm import find_llvm

_PROGRAMS = Path(__file__).with_name("programs")
_TIMED_SECONDS = 15  # of CPU, for all the timed runs of one row
_LINK = ("-fuse-ld=lld", "-Wl,--gc-sections", "-Wl,--icf=all", "-pthread", "-ldl")
_LUA_TESTS = ("strings", "pm", "utf8", "tpack", "closure", "events", "goto", "vararg", "calls")
_FASTTEXT_FLAGS = ("-thread", "1", "-seed", "1", "-epoch", "2", "-bucket", "20000", "-verbose", "0")


@dataclass(frozen=True)
class Run:
    arguments: Sequence[Any]
    cwd: Path
    stdin: Path = Path(os.devnull)
    writes: Path | None = None  # the file that holds its result, if it does not print that


Workload = tuple[list[Run], Run]  # the runs that are profiled, and the one that is measured


def _lua_folder() -> Path:
    return public_projects(["lua"])[0].folder / "third-party" / "lua54"


def _lua(scratch: Path) -> Workload:
    """Lua's own tests, then its manual turned into HTML."""
    folder = _lua_folder()
    convert = ["-e", "os.date = function() return '' end", folder / "manual" / "2html"]
    tests = [Run([f"{test}.lua"], folder / "testes") for test in _LUA_TESTS]
    return tests, Run(convert, scratch, folder / "manual" / "manual.of")


def _fasttext(scratch: Path) -> Workload:
    """Word vectors learned from a source file of Lua, then from its manual."""

    def learn(text: str) -> Run:
        arguments = ["skipgram", "-input", _lua_folder() / text, "-output", "words"]
        return Run([*arguments, *_FASTTEXT_FLAGS], scratch, writes=scratch / "words.vec")

    return [learn("lparser.c")], learn("manual/manual.of")


def _sass(scratch: Path) -> Workload:
    """A grid of 24 columns, then one of 400."""

    def grid(columns: int) -> Run:
        sheet = scratch / f"grid-{columns}.scss"
        sheet.write_text(f"$columns: {columns};\n{(_PROGRAMS / 'grid.scss').read_text()}")
        return Run([sheet.name], scratch)

    return [grid(24)], grid(400)


@dataclass(frozen=True)
class Row:
    project: str  # of the catalogue
    workload: Callable[[Path], Workload]
    main: str | None = None  # in programs/


ROWS = {
    "sass": Row("libsass", _sass, "sassc.c"),
    "fasttext": Row("fasttext", _fasttext),
    "lua": Row("lua", _lua),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("fast_builds").add_argument
    add("--programs", nargs="+", choices=ROWS, default=list(ROWS), help="default: all")


def measure(bench: Bench) -> str:
    lines = []
    for name in bench.options.programs if bench.options else ROWS:
        found = bench.remember(f"fast-builds-{name}", functools.partial(_compare, bench, name))
        cells = [name]
        for key, style in (("bytes", ","), ("seconds", ".3f"), ("instructions", ",")):
            plain, policy = found["plain"][key], found["policy"][key]
            if plain is None:
                cells += ["no valgrind", ""]
            else:
                cells += [f"{plain:{style}}", f"{policy:{style}} ({policy / plain - 1:+.2%})"]
        noise = found["again"] / found["plain"]["seconds"] - 1
        lines.append([*cells, found["runs"], f"{noise:+.2%}"])
    headings = ["bytes", "cold-only", "CPU seconds", "cold-only", "instructions", "cold-only"]
    return table(["program", *headings, "runs", "plain, timed again"], lines)


def _compare(bench: Bench, name: str) -> dict[str, Any]:
    row, llvm, folder = ROWS[name], find_llvm(), bench.out / "builds" / f"fast-{name}"
    (project,) = public_projects([row.project])
    folder.mkdir(parents=True, exist_ok=True)
    profiled, measured = row.workload(folder)
    profile, plugin = folder / "counts.profdata", folder / "policy.so"
    bench.command("plugin", "pretrained", "--cold-only", "--out", plugin)

    if not profile.exists():
        counting = {"counting": [f"-fprofile-generate={folder / 'raw'}"]}
        shutil.rmtree(folder / "raw", ignore_errors=True)
        (program,) = _build(project, row, counting, folder).values()
        for run in profiled:
            _run([program], run)
        merge = [llvm.tool("llvm-profdata"), "merge", folder / "raw", "-o", profile]
        subprocess.run(merge, check=True)

    use = f"-fprofile-use={profile}"
    variants = {"plain": [use], "policy": [use, f"-fpass-plugin={plugin}"]}
    programs = _build(project, row, variants, folder)
    times = _times({**programs, "again": programs["plain"]}, measured)
    found: dict[str, Any] = {
        variant: {
            "bytes": _shipped_bytes(program),
            "seconds": statistics.median(times[variant]),
            "instructions": _instructions(program, measured),
        }
        for variant, program in programs.items()
    }
    return found | {"runs": len(times["plain"]), "again": statistics.median(times["again"])}


def _times(programs: Mapping[str, Path], run: Run) -> dict[str, list[float]]:
    """The programs run in turn, to share any noise. They must all give the same result."""
    times: dict[str, list[float]] = {name: [] for name in programs}
    _, expected = _run([programs["plain"]], run)
    while sum(map(sum, times.values())) < _TIMED_SECONDS:
        for name, program in programs.items():
            seconds, result = _run([program], run)
            if not result or result != expected:
                raise SystemExit(f"{program} prints nothing, or not what the plain build prints")
            times[name].append(seconds)
    return times


def _build(
    project: PublicProject, row: Row, variants: Mapping[str, Sequence[str]], folder: Path
) -> dict[str, Path]:
    """The program of each variant, at -O2."""
    llvm, programs = find_llvm(), {name: folder / name for name in variants}
    if all(program.exists() for program in programs.values()):
        return programs
    variants = {name: ["-O2", *flags] for name, flags in variants.items()}
    for name, objects in compile_variants(project, variants, folder / "objects").items():
        main = ["-xc", _PROGRAMS / row.main] if row.main else []
        command = [llvm.tool("clang++"), *project.flags, *variants[name], *objects.paths, *main]
        subprocess.run([*command, *_LINK, "-o", programs[name]], cwd=project.folder, check=True)
    return programs


def _run(command: Sequence[Any], run: Run) -> tuple[float, bytes]:
    """Its CPU time, and its result."""
    before = _children_seconds()
    with run.stdin.open("rb") as stdin:
        done = subprocess.run(
            [*command, *run.arguments], cwd=run.cwd, stdin=stdin, capture_output=True
        )
    seconds = _children_seconds() - before
    if done.returncode:
        raise SystemExit(f"{command[-1]} failed:\n{done.stderr.decode(errors='replace')}")
    return seconds, run.writes.read_bytes() if run.writes else done.stdout


def _children_seconds() -> float:
    """User and system time together. Linux only samples how they divide, too coarsely for this."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _instructions(program: Path, run: Run) -> int | None:
    return valgrind.instructions(lambda tool: _run([*tool, program], run))


def _shipped_bytes(program: Path) -> int:
    """By llvm-size, which shares no code with the product."""
    listing = subprocess.check_output([find_llvm().tool("llvm-size"), program])
    text, data, *_ = listing.splitlines()[1].split()
    return int(text) + int(data)
