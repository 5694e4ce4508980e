"""A corpus remembers the clang that it was extracted with."""

import json
import shutil

import pytest
from builds import database, write

from compiler_opt import api
from compiler_opt.corpus.own_clang import with_own_clang
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """By the major version of the build's clang."""
    source = "static int twice(int x) { return 2 * x; } int f(int x) { return twice(twice(x)); }"
    folder = write(tmp_path_factory.mktemp("build"), {"a.c": source})
    for major in (19, 22):
        api.extract(database(folder, [("a.c", f"clang-{major} -Oz -c a.c")]), folder / str(major))
    return {major: folder / str(major) for major in (19, 22)}


def moved(corpus, place, **clang):
    """The corpus as another machine sees it, where its clang's path leads nowhere."""
    path = shutil.copytree(corpus, place / "corpus") / "projects.json"
    stored = json.loads(path.read_text())
    stored["clang"] |= {"path": str(place / "clang"), **clang}
    path.write_text(json.dumps(stored))
    return path.parent


def test_commands_use_it_unless_another_is_named(corpora, tmp_path):
    old, new = find_llvm("clang-19"), find_llvm("clang-22")
    assert api.evaluate(corpora[19], "pretrained").clang == old.version
    assert api.adapt(corpora[19], tmp_path / "run").plugin.llvm_major == 19
    named = Workers(clang="clang-22")
    assert api.evaluate(corpora[19], "pretrained", workers=named).clang == new.version


def test_on_another_machine_its_major_version_is_sought(corpora, tmp_path):
    assert find_llvm(with_own_clang(Workers(), moved(corpora[19], tmp_path)).clang).major == 19


def test_a_missing_clang_is_an_error(corpora, tmp_path):
    with pytest.raises(api.CompilerOptError, match="extracted with clang 99, which is neither"):
        api.evaluate(moved(corpora[19], tmp_path, major=99), "pretrained")


def test_corpora_that_disagree_are_refused(corpora):
    with pytest.raises(api.CompilerOptError, match="different compilers"):
        api.evaluate(list(corpora.values()), "pretrained")
