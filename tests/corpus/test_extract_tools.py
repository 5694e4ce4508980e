"""Extraction from databases that the build tools themselves wrote."""

import os

import pytest
from builds import c_source, run, sizes_of, text_size, write
from linked_builds import extracted

SOURCES = {
    "main.cpp": 'extern "C" int one(int), two(int);\n'
    "int main(int n, char **) { return one(twice(n)) + two(sizeof GREETING); }\n",
    "common.h": "#ifndef H\n#define H\ninline int twice(int x) { return 2 * x; }\n#endif\n",
    "a/util.c": c_source("one", 2),
    "b é/util.c": c_source("two", 5),
    "start.S": ".text\n.globl start\nstart: ret\n",
}
CMAKE = """
cmake_minimum_required(VERSION 3.16)
project(shop C CXX ASM)
add_executable(app main.cpp a/util.c "b é/util.c" start.S)
target_compile_definitions(app PRIVATE GREETING="it's here")
target_precompile_headers(app PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${CMAKE_SOURCE_DIR}/common.h>")
add_library(again STATIC a/util.c)
target_compile_options(again PRIVATE -fno-asynchronous-unwind-tables)
"""
MESON = """
project('shop', 'c', 'cpp', default_options: ['buildtype=minsize', 'werror=true'])
executable('app', 'main.cpp', 'a/util.c', 'b é/util.c', 'start.S',
           cpp_pch: 'pch/common.h', cpp_args: '-DGREETING="it is here"')
"""
NINJA = """
rule cc
  command = : && ccache clang-22 -MD -MF $out.d @$out.rsp -c $in -o $out && :
  rspfile = $out.rsp
  rspfile_content = -Oz -g $extra
rule link
  command = clang++-22 $in -o $out
build main.o: cc main.cpp
  extra = -include common.h '-DGREETING="a b"'
build one.o: cc a/util.c
build two.o: cc b$ é/util.c
build start.o: cc start.S
build app: link main.o one.o two.o start.o
"""
MAKE = """
app: main.o one.o two.o start.o ; clang++-22 $^ -o $@
main.o: main.cpp ; clang++-22 -Os -include common.h '-DGREETING="a b"' -c $<
one.o: a/util.c ; clang-22 -Oz -c $< -o '$(CURDIR)/$@'
two.o: ; cd 'b é' && clang-22 -Oz -c util.c -o ../$@
start.o: start.S ; clang-22 -c $<
"""


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    return write(tmp_path / "my shøp", SOURCES)


def assert_same_sizes(result, llvm, objects):
    expected = sorted(text_size(llvm, path) for path in objects)
    assert sorted(sizes_of(result.corpus, llvm).values()) == expected


def configure_cmake(tree, *options):
    write(tree, {"CMakeLists.txt": CMAKE})
    settings = ("-DCMAKE_BUILD_TYPE=MinSizeRel", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    run("cmake", "-GNinja", "-S", tree, "-B", tree / "build", *settings, *options)


def test_cmake_before_and_after_building(tree, llvm):
    configure_cmake(tree, "-DCMAKE_C_COMPILER=clang-22", "-DCMAKE_CXX_COMPILER=clang++-22")
    groups = {"app": "/app.dir/", "again": "/again.dir/"}
    result = extracted(tree, tree / "build", projects=groups)
    assert result.projects == {"app": 3, "again": 1}
    assert result.skipped == {"assembly": 1, "precompiled header": 1}
    run("ninja", "-C", tree / "build")
    objects = [*tree.glob("build/**/util.c.o"), *tree.glob("build/**/main.cpp.o")]
    assert_same_sizes(result, llvm, objects)
    assert_same_sizes(extracted(tree, tree, no_links=True), llvm, objects)


def test_cmake_with_gcc(tree):
    flags = "-DCMAKE_C_FLAGS=-fno-tree-switch-conversion -Werror -Wlogical-op"
    configure_cmake(tree, "-DCMAKE_C_COMPILER=gcc", "-DCMAKE_CXX_COMPILER=g++", flags)
    run("ninja", "-C", tree / "build")
    result = extracted(tree, tree / "build")
    assert result.modules == 3 and result.skipped["in no chosen artefact"] == 1
    assert [(a.path, a.state) for a in result.artefacts] == [("app", "verified")]
    assert "gcc; its commands were run with clang" in result.notes[0]
    assert result.notes[1].endswith(": -fno-tree-switch-conversion")


@pytest.mark.parametrize(("cc", "cxx"), [("ccache clang-22", "ccache clang++-22"), ("gcc", "g++")])
def test_meson(tree, llvm, monkeypatch, cc, cxx):
    write(tree, {"meson.build": MESON, "pch/common.h": SOURCES["common.h"]})
    monkeypatch.setenv("CC", cc)
    monkeypatch.setenv("CXX", cxx)
    run("meson", "setup", "build", cwd=tree)
    result = extracted(tree, tree / "build/compile_commands.json")
    assert result.projects == {"my shøp": 3}
    assert result.skipped == {"assembly": 1, "precompiled header": 1}
    if cc != "gcc":
        run("ninja", "-C", tree / "build")
        assert_same_sizes(result, llvm, tree.glob("build/app.p/*.c*.o"))


def test_ninja(tree, llvm, cli):
    write(tree, {"build.ninja": NINJA})
    write(tree, {"compile_commands.json": run("ninja", "-t", "compdb", cwd=tree)})
    assert "-t compdb -x" in cli("extract", tree, "--no-links", "--out", tree.parent / "c").err
    run("ninja", "-d", "keeprsp", cwd=tree)
    objects = [tree / name for name in ("main.o", "one.o", "two.o")]
    result = extracted(tree, tree, no_links=True)
    assert result.skipped == {"assembly": 1, "not a compile": 1}
    assert_same_sizes(result, llvm, objects)
    write(tree, {"compile_commands.json": run("ninja", "-t", "compdb", "-x", cwd=tree)})
    for path in tree.glob("*.rsp"):
        path.unlink()
    assert_same_sizes(extracted(tree, tree, no_links=True), llvm, objects)
    (tree / "compile_commands.json").unlink()
    result = extracted(tree, tree)
    assert [(a.path, a.state) for a in result.artefacts] == [("app", "verified")]
    assert_same_sizes(result, llvm, objects)


def test_bear(tree, llvm, monkeypatch):
    write(tree, {"Makefile": MAKE})
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)  # Bear talks to itself on loopback
    run("bear", "--", "make", cwd=tree)
    result = extracted(tree, tree)
    assert_same_sizes(result, llvm, [tree / name for name in ("main.o", "one.o", "two.o")])
