"""Corpora joined by the real combine_training_corpus of mlgo-utils."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from builds import build, c_source, database, run, write

from compiler_opt import progress
from compiler_opt.corpus.description import DESCRIPTION
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError

SOURCES = {"a.c": c_source("a"), "main.c": "int a(int);\nint main(int n) { return a(n); }\n"}


def combine(folder):
    run(Path(sys.executable).with_name("combine_training_corpus"), f"--root_dir={folder}")


@pytest.fixture(scope="module")
def combined(llvm, tmp_path_factory):
    """Of ours, one corpus with a link and one with two projects; and one of ml-compiler-opt's."""
    tree, root = write(tmp_path_factory.mktemp("build"), SOURCES), tmp_path_factory.mktemp("all")
    flags = ["-Oz", "-Xclang", "-fembed-bitcode=all", "-c"]
    commands = [(name, [str(llvm.clang), *flags, name, "-o", f"{name}.o"]) for name in SOURCES]
    for _, command in commands:
        run(*command, cwd=tree)
    compiles = database(tree, commands)
    extract(compiles, root / "linked", links=[f"{llvm.clang} main.c.o a.c.o -o app"])
    extract(compiles, root / "split", projects={"library": r"a\.c", "program": r"main\.c"})
    run(
        Path(sys.executable).with_name("extract_ir"),
        *(f"--input={compiles}", "--input_type=json", f"--output_dir={root / 'theirs'}"),
        f"--llvm_objcopy_path={llvm.tool('llvm-objcopy')}",
    )
    combine(root)
    return root


def outline(projects):
    return [(p.name, [m.bitcode for m in p.modules], len(p.links)) for p in projects]


def test_projects_and_links_survive(combined, llvm):
    apart = load_projects([combined / name for name in ("linked", "split", "theirs")], llvm)
    together = load_projects([combined], llvm)
    assert outline(together) == outline(apart)
    assert [(len(p.modules), len(p.links)) for p in together] == [(2, 1), (1, 0), (1, 0), (2, 0)]
    listed = json.loads((combined / DESCRIPTION).read_text())["modules"]
    assert sorted(m.name for p in together for m in p.modules) == sorted(listed)
    assert build(llvm, together[0]).linked_bytes == build(llvm, apart[0]).linked_bytes


def test_a_combined_corpus_can_be_combined_again(combined, llvm, tmp_path):
    shutil.copytree(combined, tmp_path / "inner")
    combine(tmp_path)
    assert outline(load_projects([tmp_path], llvm)) == outline(
        load_projects([tmp_path / "inner"], llvm)
    )


def test_edits_of_the_combined_list_count(combined, llvm, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(progress, "_enabled", True)
    root = shutil.copytree(combined, tmp_path / "all")
    description = json.loads((root / DESCRIPTION).read_text())
    kept = [name for name in description["modules"] if "main" in name and "theirs" not in name]
    override = {"global_command_override": ["-cc1", "-emit-obj", "-Os"]}
    (root / DESCRIPTION).write_text(json.dumps(description | {"modules": kept} | override))
    projects = load_projects([root], llvm)
    assert [(len(p.modules), len(p.links)) for p in projects] == [(1, 0), (1, 0)]
    assert all("-Os" in p.modules[0].arguments for p in projects)
    assert "not using the links" in capfd.readouterr().err

    (root / DESCRIPTION).write_text(json.dumps(description | {"modules": ["split/gone.c"]}))
    with pytest.raises(CompilerOptError, match="run combine_training_corpus again"):
        load_projects([root], llvm)
