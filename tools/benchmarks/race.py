"""`run` beside release 0.1's, on the same corpus, with half of the time that the release took.

The release fetches the corpus. It knows no real link, so both savings are in linked bytes, the
estimate; the two versions must agree on the heuristic's size to the byte.
"""

from __future__ import annotations

import argparse
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.bench import COMPILES, Bench, file_name, linked, table

_RELEASE = "1145c30"
_PROJECTS = ("libsass", "jsonnet", "marisa")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("race").add_argument
    add("--projects", nargs="+", choices=_PROJECTS, default=_PROJECTS, help="default: all")
    add(
        "--release-compiles",
        type=int,
        default=COMPILES,
        metavar="N",
        help=f"the release's budget (default: {COMPILES})",
    )


def measure(bench: Bench) -> str:
    home = bench.out / "release"
    release = Bench(home, release=_checked_out(home / _RELEASE))
    lines = [_race(bench, release, project) for project in bench.options.projects]
    sides = ["release, seconds", "saved", "today, seconds", "saved"]
    return table(["project", *sides, "level after, seconds", "share of the release's time"], lines)


def _race(bench: Bench, release: Bench, project: str) -> list[str]:
    corpus, compiles = release.corpus(project), bench.options.release_compiles

    def run(side: Bench, key: str, *flags: object) -> tuple[float, Any]:
        out = side.run_folder(key)
        watched = side.watch_once(key, "run", corpus, "--out", out, *flags, afresh=out)
        return watched.seconds, watched.result["training"]

    name, flags = ("race", project, compiles), bench.options.run_flag
    old_seconds, old = run(release, file_name(*name), "--compiles", compiles)
    seconds, new = run(bench, file_name(*name, *flags), "--minutes", old_seconds / 2 / 60, *flags)
    sizes = [side["evaluation"]["total"]["heuristic_linked"] for side in (old, new)]
    if sizes[0] != sizes[1]:
        raise SystemExit(
            f"the two versions measure {project} differently at -Oz, {sizes}: "
            "was a budget so small that only a sample of the modules was judged?"
        )
    goal, reached = linked(old["evaluation"]), linked(new["evaluation"])
    times = [p["seconds"] for p in new["curve"] if p["best"] and p["linked_percent"] >= goal]
    level = min([*times, seconds])
    return [
        project,
        f"{old_seconds:.0f}",
        f"{goal:.2f}%",
        f"{seconds:.0f}",
        f"{reached:.2f}%",
        *([f"{level:.0f}", f"{level / old_seconds:.2f}"] if reached >= goal else ["never", ""]),
    ]


def _checked_out(out: Path) -> Path:
    command = ["git", "archive", _RELEASE, "compiler_opt"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        raise SystemExit(f"`race` needs a clone with commit {_RELEASE}: {archive.stderr.decode()}")
    out.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", out], input=archive.stdout, check=True)
    return out
