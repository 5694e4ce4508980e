"""Extraction from hand-written databases: odd commands, selection, and doing it again."""

import json
import shutil

import pytest
from builds import c_source, database, modules_of, run, sizes_of, snapshot, text_size, write

from compiler_opt.corpus import emit
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.extract import extract, extract_units
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import feature_set
from compiler_opt.outputs import kinds
from compiler_opt.policy import blob
from compiler_opt.toolchain.compile import PluginAdvisor, compile_module
from compiler_opt.toolchain.llvm import find_llvm
from compiler_opt.toolchain.workers import Workers

COROUTINE = """
#include <coroutine>
struct Task {
  struct promise_type {
    Task get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
};
void work(int);
Task count(int n) { for (int i = 0; i < n; ++i) { work(i); co_await std::suspend_always{}; } }
"""
UNFAITHFUL_CLANG = """#!/bin/sh
case "$*" in *"-x ir "*) exec clang-22 "$@" -disable-llvm-passes; esac
exec clang-22 "$@"
"""
IR_PROFILE = ":ir\nf\n742261418966908927\n1\n1000\n"


@pytest.fixture
def tree(tmp_path):
    files = {"a.c": '#include "a h#$.h"\n' + c_source("f"), "a h#$.h": "", "b.c": c_source("g", 5)}
    return write(tmp_path / "tree", files)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "corpus"


def plain(tree, flags="-Oz", compiler="clang-22"):
    return database(tree, [(name, f"{compiler} {flags} -c {name}") for name in ("a.c", "b.c")])


FLAG_SETS = {
    "debug": "-g -gsplit-dwarf -Werror -Wall -Wmissing-prototypes -Wno-error=missing-prototypes",
    "records": "-MD -MF a.dep -MJ a.json -ftime-trace -fstack-usage -fsave-optimization-record "
    "--serialize-diagnostics a.dia -save-temps=obj",
    "forwarded": "-Wp,-MMD,a.dep -Xclang -stats-file=a.stats -mllvm -inline-threshold=500",
    "coverage": "--coverage",
    "instrumented": "-fprofile-instr-generate -fcoverage-mapping",
    "profile": "-fprofile-use=ir.profdata -Wno-backend-plugin",
    "samples": "-g -fprofile-sample-use=samples.txt",
    "sanitizer": "-fsanitize=address,undefined -fsanitize-ignorelist=ignore.txt",
    "fuzzing": "-fsanitize-coverage=trace-pc-guard -fsanitize-coverage-ignorelist=ignore.txt",
    "hardened": "-fPIC -fstack-protector-all",
    "coroutine": "-xc++ -std=c++20 -include coroutine.h",
}


@pytest.mark.parametrize("flags", FLAG_SETS.values(), ids=FLAG_SETS)
def test_a_moved_corpus_gives_the_size_of_the_users_command(tree, out, each_llvm, flags):
    extras = {"ignore.txt": "fun:step\n", "ir.txt": IR_PROFILE, "samples.txt": "f:900:9\n 0: 900\n"}
    write(tree, {**extras, "coroutine.h": COROUTINE})
    run(each_llvm.tool("llvm-profdata"), "merge", "ir.txt", "-o", "ir.profdata", cwd=tree)
    command = [str(each_llvm.clang), "-Oz", *flags.split(), "-c", "a.c", "-o", "a.o"]
    path = database(tree, [("a.c", command)])
    before = snapshot(tree)
    result = extract(path, out)
    sizes = sizes_of(out, each_llvm)
    assert snapshot(tree) == before
    assert find_llvm(result.clang).major == each_llvm.major
    assert result.notes == ()
    run(*command, cwd=tree)
    assert sizes == {"tree/a.c": text_size(each_llvm, tree / "a.o")}
    shutil.rmtree(tree)
    assert sizes_of(out.rename(out.with_name("moved")), each_llvm) == sizes


def test_the_source_name_is_spelled_as_the_command_spells_it(tree, out, llvm):
    spellings = ["./a.c", "../tree/a.c", str(tree / "a.c")]
    extract(database(tree, [("a.c", f"clang-22 -Oz -c {name}") for name in spellings]), out)
    advisor = PluginAdvisor(blob.encode(None, feature_set("llvm")))
    modules = modules_of(out, llvm)
    assert [compile_module(llvm, m, advisor).decisions.source for m in modules] == spellings
    assert [m.name for m in modules] == ["tree/a.c", "tree/a.c~2", "tree/a.c~3"]


def test_verification_notices_a_difference(tree, out, cli):
    write(tree, {"cc": UNFAITHFUL_CLANG})
    (tree / "cc").chmod(0o755)
    text = cli("extract", plain(tree), "--out", out, "--clang", tree / "cc").out
    assert "Verified: 0 of 2" in text
    assert "tree/a.c gives" in text and "from its own command" in text


def test_a_sample_that_gives_no_object_does_not_lose_the_corpus(tree, out):
    write(tree, {"b.c": 'void g(void) { __asm__("no_such_instruction"); }'})
    result = extract(plain(tree), out)
    assert [verified.module for verified in result.verified] == ["tree/a.c"]
    assert "tree/b.c could not be verified" in result.notes[0]


def test_a_build_that_already_uses_a_policy_is_measured_without_it(tree, out):
    assert extract(plain(tree, "-Oz -fpass-plugin=/gone/policy.so"), out).modules == 2


def test_launchers_and_other_forms_of_command(tree, out, llvm):
    write(tree, {"outer.rsp": "\ufeff@inner.rsp\r\n-c\r\n", "inner.rsp": "-Oz '-DX=a b'"})
    write(tree, {"m.cppm": "export module m; export int h(int x) { return x; }", "x.s": "nop"})
    commands = [
        ("a.c", "sccache clang-22 @outer.rsp a.c -oa.o"),
        ("a.c", "sccache clang-22 @outer.rsp a.c -oa.o"),
        ("b.c", "cd .. && env LANG=C /usr/bin/ccache clang-22 -Oz -c tree/b.c ; true"),
        ("a.c", "clang-22 -Oz a.c b.c -o program -lm"),
        ("m.cppm", "clang++-22 -std=c++20 -Oz -fmodule-output=m.pcm -c m.cppm"),
        ("x.s", "as x.s"),
        ("x.f90", "gfortran -c x.f90"),
        ("a.c", "clang-22 -E a.c"),
        ("a.c", "cp a.c copy.c"),
        ("a.c", "clang-22 -O2 -c a.c"),
    ]
    result = extract(database(tree, commands), out)
    assert result.failed == ()
    assert list(sizes_of(out, llvm)) == ["tree/a.c", "tree/b.c", "tree/a.c~2", "tree/m.cppm"]
    assert result.skipped == {
        "repeated entry": 1,
        "assembly": 1,
        "another language": 1,
        "not a compile": 2,
        "not optimised for size": 1,
    }


@pytest.mark.parametrize(("flags", "level"), [("", "-O0"), ("-Oz -O2", "-O2")])
def test_other_levels_are_explained(tree, out, llvm, cli, flags, level):
    refused = cli("extract", plain(tree, flags), "--out", out)
    assert refused.status == 1 and not out.exists()
    assert f"2 at {level}" in refused.err and "--opt-level Oz" in refused.err
    assert cli("extract", tree, "--out", out, "--opt-level", "Oz").status == 0
    run("clang-22", "-Oz", "-c", "b.c", cwd=tree)
    assert sizes_of(out, llvm)["tree/b.c"] == text_size(llvm, tree / "b.o")


def test_what_clang_cannot_compile_is_listed(tree, out, cli):
    write(tree, {"b.c": "int g(int x) { int nested(void) { return x; } return nested(); }"})
    path = plain(tree, "-Os -fconserve-stack -fno-ipa-sra", "x86_64-linux-gnu-gcc-12")
    text = cli("extract", path, "--out", out).out
    assert "1 module\n" in text and f"Failed, and left out: 1\n  {tree}/b.c" in text
    assert "function definition is not allowed here" in text
    assert "-fconserve-stack -fno-ipa-sra" in text
    kept = snapshot(out)
    (tree / "a h#$.h").unlink()
    outcome = cli("extract", path, "--out", out)
    assert outcome.status == 1 and "none of the units" in outcome.err and "not found" in outcome.err
    assert snapshot(out) == kept
    assert sorted(p.name for p in out.parent.iterdir()) == ["corpus", "tree"]


def test_units_in_memory_are_all_or_nothing(tree, out, llvm):
    units = [Unit(tree, ("clang", "-Oz", "-c", name), "p", name) for name in ("b.c", "a.c", "c.c")]
    with pytest.raises(CompilerOptError, match=r"cannot compile .*c\.c"):
        extract_units(units, out)
    assert not out.exists()
    extract_units(units[:2], out)
    assert json.loads((out / "corpus_description.json").read_text()) == {
        "has_thinlto": False,
        "modules": ["p/b.c", "p/a.c"],
    }
    assert json.loads((out / "projects.json").read_text()) == {
        "version": 1,
        "generator": kinds.CORPUS.mark,
        "clang": {"major": llvm.major, "path": str(llvm.clang)},
        "projects": {"p": ["p/b.c", "p/a.c"]},
    }


def test_selection_and_projects(tree, out, cli):
    write(tree, {"tests/t.c": c_source("t"), "lib/l.c": c_source("l")})
    names = ["a.c", "b.c", "tests/t.c", "lib/l.c"]
    path = database(tree, [(name, f"clang-22 -Oz -c {name} -o obj/{name}.o") for name in names])

    def projects(*options):
        return cli("extract", path, "--out", out, "--json", *options).json["projects"]

    assert projects("--exclude", "test") == {"tree": 3}  # which is also in pytest's folder
    assert projects("--exclude", "/tests/", "--exclude", f"{tree}/lib") == {"tree": 2}
    assert projects("--include", r"^obj/[ab]\.", "--exclude", "^b") == {"tree": 1}
    shared = ["--project=one=^a|lib/", "--project=two=^b", "--project=two=lib/"]
    assert projects(*shared) == {"one": 2, "two": 2, "other": 1}
    for options, message in [
        (["--include=nowhere"], "such as a.c and obj/a.c.o"),
        (["--exclude=*.c"], "not a regular expression"),
        (["--exclude=."], "excluded: 4"),
        (["--project=../up=a"], "cannot name a project"),
        (["--project=a"], "NAME=REGEX"),
    ]:
        outcome = cli("extract", path, "--out", out, *options)
        assert outcome.status != 0 and message in outcome.err


def test_only_what_changed_is_done_again(tree, out, llvm):
    def counts():
        result = extract(tree, out)
        return result.compiled, result.reused

    plain(tree)
    assert counts() == (2, 0)
    first = sizes_of(out, llvm)
    assert counts() == (0, 2)
    write(tree, {"a h#$.h": "int more(int x) { return x / 9; }"})
    assert counts() == (1, 1)
    assert sizes_of(out, llvm)["tree/a.c"] > first["tree/a.c"]
    (out / "tree/b.c.bc").write_bytes(b"BC")
    assert counts() == (1, 1)
    database(tree, [("b.c", "clang-22 -Oz -c b.c")])
    assert counts() == (0, 1)
    assert sorted(path.name for path in out.glob("tree/*")) == ["b.c.bc", "b.c.cmd"]
    plain(tree, "-Os")
    assert counts() == (2, 0)


def test_an_interrupted_extraction_resumes(tree, out, monkeypatch):
    real = emit.FrontEnd.emit

    def interrupt_at_b(self, unit, bitcode):
        if unit.source.endswith("b.c"):
            raise KeyboardInterrupt
        return real(self, unit, bitcode)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(emit.FrontEnd, "emit", interrupt_at_b)
        extract(plain(tree), out, workers=Workers(jobs=1))
    assert not out.exists()
    result = extract(tree, out)
    assert (result.compiled, result.reused) == (1, 1)
    assert sorted(path.name for path in out.parent.iterdir()) == ["corpus", "tree"]


def test_no_folder_of_the_users_is_replaced(tree, out, cli):
    path = plain(tree)
    write(out, {"notes.txt": "mine"})
    before = snapshot(tree.parent)
    for target in (tree, tree.parent, out):
        assert "would be lost" in cli("extract", path, "--out", target).err
    assert snapshot(tree.parent) == before


@pytest.mark.parametrize(
    ("compiler", "kind"),
    [
        ("clang-22 --target=arm64-apple-macos14", "Mach-O"),
        ("clang-22 --target=x86_64-pc-windows-msvc", "COFF"),
        ("x86_64-w64-mingw32-gcc", "COFF"),
        ("clang-cl.exe", "COFF"),
    ],
)
def test_other_object_formats_are_refused(tree, out, cli, compiler, kind):
    outcome = cli("extract", plain(tree, compiler=compiler), "--out", out)
    assert outcome.status == 1 and not out.exists()
    assert f"objects are {kind}; only ELF" in outcome.err and "a.c" in outcome.err


def test_emscripten_is_refused(tree, out, cli):
    outcome = cli("extract", plain(tree, compiler="emcc"), "--out", out)
    assert outcome.status == 1 and "Emscripten" in outcome.err and "wasm32-wasi" in outcome.err
