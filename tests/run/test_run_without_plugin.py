"""`run` on a build whose compiler loads no plugin: the static clang of Zig."""

import json
import shlex
import shutil
import sys

import pytest
from builds import c_source, database, run, write
from support import SOURCES, ZIG

from compiler_opt.corpus.extract import extract
from compiler_opt.policy.storage import load_policy
from compiler_opt.toolchain import llvm as llvm_module
from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.llvm import find_llvm

PROJECT = """
cmake_minimum_required(VERSION 3.19)
project(shop C CXX)
add_executable(shop main.cpp stock.cpp supply.cpp note.c)
"""
# The inline function has no external definition.
NOTE = """
volatile int count;
inline void note(void) { ++count; }
__attribute__((constructor)) static void begin(void) { note(); note(); note(); note(); }
"""


def shipped_bytes(path):
    return Elf(path.read_bytes()).shipped_bytes()


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("stock_clang", [True, False], ids=["counterfactual", "ppo"])
def test_the_rebuilt_program_has_the_reported_size(cli, tmp_path, monkeypatch, stock_clang):
    if not stock_clang:
        monkeypatch.setattr(llvm_module, "_on_path", lambda: iter(()))
    source, build, out = tmp_path / "src", tmp_path / "build", tmp_path / "out"
    shutil.copytree(SOURCES / "shop", source)
    write(source, {"CMakeLists.txt": PROJECT, "note.c": NOTE})
    # With the system's C++ library, as Zig takes minutes to build its own.
    flags = f"-Oz -target x86_64-linux-gnu -resource-dir {ZIG.parent}/lib -ffunction-sections"
    cxx = script(tmp_path / "vendor++", f'exec {ZIG} clang --driver-mode=g++ "$@"')
    options = [f"-DCMAKE_C_COMPILER={ZIG};clang", f"-DCMAKE_CXX_COMPILER={cxx}"]
    options += [f"-DCMAKE_{name}_FLAGS={flags}" for name in ("C", "CXX")]
    run("cmake", "-GNinja", "-S", source, "-B", build, *options)
    run("ninja", "-C", build)
    plain, output = shipped_bytes(build / "shop"), run(build / "shop")

    command = ["run", build, "--out", out, "--compiles", 16, "--no-release"]
    result = cli(*command, "--json").json
    assert result["plugin"] is None and not (out / "policy.so").exists()
    assert result["training"]["algorithm"] == ("counterfactual" if stock_clang else "ppo")
    assert result["training"]["features"] == "llvm"

    run("cmake", build, f"-DCMAKE_PROJECT_INCLUDE={result['launcher']['cmake_module']}")
    run("ninja", "-C", build)
    total = result["training"]["evaluation"]["projects"][0]
    assert total["heuristic_linked"] == plain
    assert total["policy_linked"] == shipped_bytes(build / "shop") < plain
    assert run(build / "shop") == output
    assert not load_policy(out).follows_heuristic
    again = cli(*command, "--json")
    assert again.json["training"]["evaluation"]["projects"] == [total], again.err
    assert not load_policy(out).follows_heuristic
    page = (out / "report.html").read_text()
    assert "policy-cc.cmake" in page and "-fpass-plugin" not in page


@pytest.mark.parametrize("form", ["two words", "module", "script"])
def test_zig_cc_is_read_with_its_own_flags_and_link(tmp_path, form):
    compiler = {
        "two words": f"ccache {ZIG} cc",
        "module": f"{sys.executable} -m ziglang cc",
        "script": script(tmp_path / "zig-cc", f'exec {ZIG} cc "$@"'),
    }[form]
    flags = "-target thumb-freestanding-eabi -mcpu=cortex_m4 -Oz"
    ninja = f"""
rule cc
  command = {compiler} {flags} -c $in -o $out
rule link
  command = {compiler} {flags} -nostdlib -Wl,-e,a $in -o $out
build a.o: cc a.c
build firmware: link a.o
"""
    write(tmp_path, {"a.c": "#include <stdint.h>\n" + c_source("a"), "build.ninja": ninja})
    run("ninja", "-C", tmp_path)
    built = (tmp_path / "firmware").stat().st_mtime_ns
    result = extract(tmp_path, tmp_path / "corpus")
    assert find_llvm(result.clang).zig == ZIG.resolve()
    assert [(link.path, link.state) for link in result.artefacts] == [("firmware", "verified")]
    assert (tmp_path / "firmware").stat().st_mtime_ns == built


def test_a_launcher_that_saves_nothing_changes_nothing_and_is_announced(cli, tmp_path):
    write(tmp_path, {"a.c": "static int g(int x) { return x + 1; } int f(int x) { return g(x); }"})
    commands = database(tmp_path, [("a.c", [str(ZIG), "cc", "-Oz", "-c", "a.c"])])
    done = cli("run", commands, "--out", tmp_path / "out", "--compiles", 4, "--no-release")
    assert done.status == 0, done.err
    path = tmp_path / "out" / "policy-cc"
    assert (
        "Launcher:      saves 0 " in done.out and f"{shlex.quote(str(path))} COMPILER" in done.out
    )
    assert not json.loads((tmp_path / "out/result.json").read_text())["beats_heuristic"]
    assert run(path, "echo", "-Oz", "-c", "a.c") == "-Oz -c a.c\n"


def test_a_start_that_needs_the_plugin_is_refused(cli, corpus, tmp_path):
    done = cli("run", corpus, "--clang", ZIG, "--from", "pretrained", "--out", tmp_path / "out")
    assert done.status == 1 and "loads no plugin" in done.err and "--from" in done.err


def test_headers_do_not_make_a_static_clang_load_plugins(llvm, tmp_path):
    for clang, loads in ((llvm.folder / "clang", True), (ZIG, False)):
        root = tmp_path / str(loads)
        (root / "bin").mkdir(parents=True)
        (root / "include").symlink_to(llvm.folder.parent / "include")
        (root / "bin/clang").symlink_to(clang)
        found = llvm_module.Llvm(root / "bin/clang", llvm.version, llvm.major, root / "bin")
        assert found.has_headers == loads
        assert found.with_plugins().has_headers
