"""Small builds with real links, and how to hold a corpus against their binaries."""

import contextlib
import shutil
from pathlib import Path

from builds import run, snapshot, write
from support import SOURCES

from compiler_opt.corpus.builds.recording import record
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.format import load_projects
from compiler_opt.toolchain.compile import compile_module
from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.link.replay import run_link

BOARD = Path(__file__).parents[1] / "tools/benchmarks/programs"
PRINTS_A_SUM = """
int printf(const char *, ...);
long calculate(const char *);
int main(void) { printf("%ld\\n", calculate("2 * (3 + 4) - 5")); }
"""


def calc_tree(folder, files):
    """parse.c, version.c and a main.c that prints 9, beside `files`."""
    shutil.copytree(SOURCES / "calc", folder, dirs_exist_ok=True)
    return write(folder, {"main.c": PRINTS_A_SUM, **files})


def recorded(tree, *command):
    with contextlib.chdir(tree):
        return record(command, tree.parent / "recording")


def extracted(tree, source, **options):
    """Extracts beside `tree`, which must stay as it is."""
    before = snapshot(tree)
    result = extract(source, tree.parent / "corpus", **options)
    assert snapshot(tree) == before
    assert result.failed == ()
    assert result.verified and all(v.own_bytes == v.corpus_bytes for v in result.verified)
    return result


def states(result):
    return {artefact.path: artefact.state for artefact in result.artefacts}


def shipped_sizes(llvm, folder, names):
    """Text plus data by llvm-size, which shares no code with the product."""
    rows = run(llvm.tool("llvm-size"), *names, cwd=folder).splitlines()[1:]
    return {name: sum(map(int, row.split()[:2])) for name, row in zip(names, rows, strict=True)}


def replayed(llvm, corpus):
    """By artefact: the result of its link, from nothing but the corpus."""
    results = {}
    for project in load_projects([corpus], llvm):
        objects = {m.name: compile_module(llvm, m).object_file for m in project.modules}
        for link in project.links:
            libraries = {name: linked.binary for name, linked in results.items()}
            results[link.artefact] = run_link(llvm, link, objects, libraries)
    return results


def replayed_sizes(llvm, corpus):
    return {name: Elf(done.binary).shipped_bytes() for name, done in replayed(llvm, corpus).items()}
