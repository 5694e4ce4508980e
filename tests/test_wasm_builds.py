"""WebAssembly builds: extracted, measured, rebuilt with a policy, and run in Node."""

import dataclasses
import json
import os
import subprocess

import pytest
from builds import build, database, run, write
from support import constant_policy

from compiler_opt.corpus.format import load_projects
from compiler_opt.export.plugin import plugin
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.rollout.size_map import function_ids
from compiler_opt.toolchain.readers import read_sizes

# The two static functions called `step` differ, and the linker discards the one it sees first.
SOURCES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.19)
        project(app C CXX)
        add_library(parts STATIC parts.c)
        add_executable(app main.c list.cpp)
        target_link_libraries(app parts)
        """,
    "main.c": """
        #include <stdio.h>
        int total(int), walk(int);
        __attribute__((noinline)) static int step(int x) { return puts("unused") * x; }
        int unused(int x) { return step(x) + step(x + 1); }
        int main(void) { printf("%d %d\\n", total(getchar() + 10), walk(getchar() + 5)); }
        """,
    "parts.c": """
        int seen[8];
        static int step(int x) { return seen[x & 7] += x * x + x / 7; }
        static int both(int x) { return step(x) + step(x + 1); }
        int walk(int x) { return both(x) + both(x + 3); }
        """,
    "list.cpp": """
        #include <stdlib.h>
        template <class T> struct List {
          T *items = nullptr; int size = 0;
          ~List() { free(items); }
          void grow() { items = (T *)realloc(items, ++size * sizeof(T)); }
          void add(T item) { grow(); items[size - 1] = item; }
          T sum() const { T all = 0; for (int i = 0; i < size; i++) all += items[i]; return all; }
        };
        template <class T> T fill(int n) {
          List<T> list;
          for (int i = 0; i < n; i++) list.add(i);
          return list.sum();
        }
        extern "C" int total(int n) { return fill<int>(n) + fill<short>(n) + fill<double>(n); }
        """,
}
PRINTED = "108 156\n"
START = """
const wasi = new (require("node:wasi").WASI)({version: "preview1"});
const code = new WebAssembly.Module(require("node:fs").readFileSync(process.argv[1]));
wasi.start(new WebAssembly.Instance(code, {wasi_snapshot_preview1: wasi.wasiImport}));
"""


def configure(folder, *settings, flags="", link="--no-wasm-opt", target_in_flags=False):
    """Without the checks of the compilers, which take longer than the build."""
    target = "--target=wasm32-wasi" if target_in_flags else ""
    values = {"SYSTEM_NAME": "Generic", "EXE_LINKER_FLAGS": link, "EXPORT_COMPILE_COMMANDS": 1}
    for language, compiler in (("C", "clang-22"), ("CXX", "clang++-22")):
        values |= {f"{language}_COMPILER": compiler, f"{language}_COMPILER_FORCED": 1}
        values[f"{language}_FLAGS"] = f"-Oz -w -fno-exceptions {target} {flags}"
        values[f"{language}_COMPILER_TARGET"] = "" if target else "wasm32-wasi"
    defined = [f"-DCMAKE_{name}={value}" for name, value in values.items()]
    run("cmake", "-GNinja", "-S", write(folder, SOURCES), "-B", folder / "b", *defined, *settings)
    return folder / "b"


def built(llvm, folder, policy=None):
    """The program's bytes without custom sections, by llvm-strip. It must print what it should."""
    if policy:
        run("cmake", f"-DCMAKE_PROJECT_INCLUDE={policy}", folder)
    run("ninja", "-C", folder, "-j1")
    command = ["node", "-e", START, folder / "app"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.stdout == PRINTED, done.stderr
    custom = ("--strip-all", "--remove-section=target_features")
    run(llvm.tool("llvm-strip"), *custom, folder / "app", "-o", folder / "s")
    return (folder / "s").stat().st_size


def sizes(result):
    (artefact,) = result["artefacts"]
    return artefact["heuristic"], artefact["policy"]


@pytest.mark.parametrize("lto", ["", "-flto"])
def test_run_reports_the_bytes_of_the_rebuilt_module(llvm, tmp_path, cli, lto):
    folder, out = configure(tmp_path, flags=lto), tmp_path / "run"
    before = built(llvm, folder)
    result = cli("run", folder, "--out", out, "--compiles", 42, "--no-release", "--json").json
    assert sizes(result) == (before, built(llvm, folder, out / "policy.cmake"))
    if lto:  # this small a program leaves little to gain before the link
        policy = load_policy(out / "policy")
        assert policy.mode("full-pre-link") and not policy.mode("full-link")
    else:
        assert sizes(result)[1] < before
    assert result["flag"].startswith("-fpass-plugin=")
    assert "--load-pass-plugin" not in (out / "report.html").read_text()


@pytest.fixture(scope="module")
def always(random_policy):
    return constant_policy(random_policy(), 5)


@pytest.mark.parametrize("lto", ["thin", "full"])
def test_under_lto_a_policy_acts_before_the_link(llvm, tmp_path, cli, always, lto):
    folder = configure(tmp_path, flags=f"-flto={lto}", target_in_flags=True)
    before = built(llvm, folder)
    extracted = cli("extract", folder, "--out", tmp_path / "c").out
    assert "the size of the build's own" in extracted and "3 of 3 sampled" in extracted
    phases = dict.fromkeys((f"{lto}-pre-link", f"{lto}-link"), "network")
    policy = dataclasses.replace(always, phases=phases)
    save_policy(policy, tmp_path / "p")
    result = cli("evaluate", tmp_path / "c", "--policy", tmp_path / "p", "--json").json
    after = built(llvm, folder, plugin(policy, tmp_path / "before/policy.so").cmake_module)
    assert sizes(*result["evaluations"].values()) == (before, after) and after != before

    link_only = plugin(always, tmp_path / "link/policy.so").cmake_module
    assert built(llvm, folder, link_only) == before


def test_functions_cost_what_they_do_in_the_linked_module(llvm, tmp_path, cli):
    link = "--no-wasm-opt -s -Wl,--compress-relocations,--export,walk,-Map=map"
    folder = configure(tmp_path, link=link)
    size = built(llvm, folder)
    assert cli("extract", folder, "--out", tmp_path / "c").status == 0
    (project,) = load_projects([tmp_path / "c"], llvm)
    made = build(llvm, project)
    assert made.linked_bytes == size
    costs, in_objects = {}, {}
    for index, (module, done) in enumerate(zip(project.modules, made.compiled, strict=True)):
        ids = function_ids(done.function_sizes, index).tolist()
        for symbol, function in zip(read_sizes(done.object_file).functions(), ids, strict=True):
            key = os.path.basename(module.name), symbol.name.decode()
            costs[key], in_objects[key] = made.sizes.costs.get(function), symbol.size
    rows = map(str.split, (folder / "map").read_text().splitlines())
    mapped = {row[3]: int(row[2], 16) + 1 for row in rows if len(row) == 4 and row[0] == "-"}
    assert costs["main.c", "step"] is None and costs["main.c", "unused"] is None
    assert costs["parts.c", "step"] == mapped["step"] < in_objects["parts.c", "step"]
    assert costs["parts.c", "walk"] == mapped["walk"]
    assert costs["main.c", "main"] == mapped["__original_main"]


def test_wasm_opt_is_named_as_not_measured(tmp_path, cli, monkeypatch):
    tools = write(tmp_path / "tools", {"wasm-opt": "#!/bin/sh\n"})
    (tools / "wasm-opt").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    folder = configure(tmp_path, link="")
    run("ninja", "-C", folder, "-j1")
    result = cli("extract", folder, "--out", tmp_path / "c", "--json").json
    assert [artefact["state"] for artefact in result["artefacts"]] == ["post-processed"]
    assert "runs wasm-opt on app after the link" in json.dumps(result["notes"])


def test_without_a_link_the_code_is_estimated(each_llvm, tmp_path, cli):
    write(tmp_path, {"a.c": SOURCES["parts.c"], "b.c": "int f(int); int g() { return f(1) + 2; }"})
    command = [str(each_llvm.clang), "--target=wasm64", "-Oz", "-c"]
    commands = database(tmp_path, [(name, [*command, name]) for name in ("a.c", "b.c")])
    assert "2 of 2 sampled" in cli("extract", commands, "--out", tmp_path / "c").out
    (project,) = load_projects([tmp_path / "c"], each_llvm)
    made = build(each_llvm, project)
    (link,) = made.linked
    assert "wasm-ld" in link.estimate and len(made.sizes.costs) >= 3
    assert abs(made.linked_bytes - made.object_bytes) < 8  # one count, and an empty constructor

    refused = cli("extract", commands, "--out", tmp_path / "d", "--flags=-flto")
    assert refused.status == 1 and "only its own link can measure" in refused.err
