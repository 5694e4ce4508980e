"""From a firmware's own build to a smaller image, by the one step that `adapt` prints."""

import shlex
import shutil

import firmware
import pytest
from builds import run, write

from compiler_opt.corpus.builds.recording import record

LLD = "-nostdlib -fuse-ld=lld -Wl,--gc-sections,-z,norelro"
MEMCPY = """
void *memcpy(void *to, const void *from, __SIZE_TYPE__ n) {
  for (volatile char *at = to; n--;) at[n] = ((const char *)from)[n];
  return to;
}
void __aeabi_memcpy(void *to, const void *from, __SIZE_TYPE__ n) __attribute__((alias("memcpy")));
"""


def cmake_build(tree, *options):
    run("cmake", "-GNinja", "-B", "build", *options, cwd=tree)
    said = run("ninja", "-j1", "-C", tree / "build")
    assert "warning" not in said
    firmware.boot(tree / "build/firmware")
    return firmware.shipped_bytes(tree / "build/firmware")


def test_gccs_lto_becomes_clangs_by_one_include_in_any_checkout(tmp_path, cli, monkeypatch):
    lists = firmware.cmake_lists(flags="-flto")
    lists += "set_source_files_properties(eraser.c PROPERTIES COMPILE_OPTIONS -fno-lto)"
    tree = write(tmp_path / "my fw", {**firmware.SOURCES, "CMakeLists.txt": lists})
    # GCC's own LTO cannot beat clang's on so little code, unless it is held back.
    by_gcc = cmake_build(tree, "-DCMAKE_C_FLAGS=-fno-ipa-cp -fno-inline-functions-called-once")
    command = ("adapt", tree / "build", "--out", tree / "inlining", "--jobs", 1, "--json")
    result = cli(*command).json
    first, *_, last = result["training"]["sizes"]
    assert first["bytes"] == by_gcc > last["bytes"] and result["with_clang"]["lto"] == "full"
    evaluation = result["training"]["evaluation"]
    assert evaluation["stack_is_from_original"] and evaluation["chains"]
    page = (tree / "inlining/report.html").read_text()
    assert "the build as it is, by GCC" in page
    assert f"<title>{100 - 100 * last['bytes'] / by_gcc:.2f}% saved" in page
    assert (
        cmake_build(tree, f"-DCMAKE_PROJECT_INCLUDE={tree}/inlining/policy.cmake") == last["bytes"]
    )
    again = cli(*command).json["training"]["sizes"]  # the folder now holds clang's objects
    assert (again[0], again[-1]) == (first, last)

    clone = tmp_path / "clone"
    run("git", "init", "-q", cwd=tree)
    run("git", "add", ".", ":!build", cwd=tree)
    run("git", "checkout-index", "-a", f"--prefix={clone}/", cwd=tree)
    shutil.rmtree(tree)
    assert not [p for p in clone.rglob("*") if p.is_file() and b"my fw" in p.read_bytes()]
    assert (
        cli("plugin", clone / "inlining/policy", "--out", clone / "inlining/policy.so").status == 0
    )
    include = f"-DCMAKE_PROJECT_INCLUDE={clone}/inlining/policy.cmake"
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    assert cmake_build(clone, include, "-DCMAKE_C_COMPILER_LAUNCHER=ccache") == last["bytes"]
    assert list((tmp_path / "ccache").glob("?/?/*R"))  # the project's launcher has stored objects


def test_a_clang_build_is_given_thin_lto_and_loses_it_again(tmp_path, cli):
    flags = "--target=arm-none-eabi -w -Oz -isystem/usr/include/newlib"
    lists = firmware.cmake_lists("clang-22", flags, LLD)
    sources = {**firmware.SOURCES, "CMakeLists.txt": lists}
    sources["delay.c"] += MEMCPY
    sources["heap.ld"] = ""
    tree = write(tmp_path / "tree", sources)
    plain = cmake_build(tree)
    command = ("adapt", tree / "build", "--out", tree / "inlining", "--jobs", 1, "--no-free-bytes")
    include = shlex.split(cli(*command, "--lto", "thin").out.splitlines()[-1])
    assert cmake_build(tree, *include) < plain
    assert b".llvm.lto" in (tree / "build/CMakeFiles/firmware.dir/main.c.obj").read_bytes()

    assert cmake_build(tree, "-UCMAKE_PROJECT_INCLUDE") == plain
    (artefact,) = cli(*command, "--json").json["training"]["evaluation"]["artefacts"]
    assert not (tree / "inlining/with-clang").exists()
    assert cmake_build(tree, *include) == artefact["policy"]


@pytest.mark.parametrize("clang_is_larger", [False, True])
def test_make_never_gets_a_larger_image(tmp_path, cli, monkeypatch, clang_is_larger):
    sources = {**firmware.SOURCES, "Makefile": firmware.makefile()}
    sources["tasks.c"] += (
        clang_is_larger
        * """
#ifdef __clang__
#define BYTES 2000
#else
#define BYTES 4
#endif
__attribute__((used, section(".vectors"))) const char padding[BYTES] = {1};
"""
    )
    tree = write(tmp_path / "tree", sources)
    monkeypatch.chdir(tree)
    record(["make"], "recording")
    by_gcc = firmware.shipped_bytes("firmware")
    said = cli("adapt", "recording", "--lto", "full", "--out", "inlining", "--jobs", 1).out
    (size,) = (line.split()[3] for line in said.splitlines() if "with the policy  " in line)
    assert ("So keep it" in said) == clang_is_larger == (int(size.replace(",", "")) > by_gcc)
    launched = f"{tree}/inlining/with-clang/clang-for-gcc {firmware.GCC}"
    settings = [f"CC={launched}", f"LD={launched}"]
    run("make", "-B", *(settings if clang_is_larger else shlex.split(said.splitlines()[-1])))
    assert firmware.shipped_bytes("firmware") == min(int(size.replace(",", "")), by_gcc)
    firmware.boot("firmware")
