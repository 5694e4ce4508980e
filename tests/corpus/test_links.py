"""Finding a build's links, and replaying them from the corpus alone."""

import json
import os
import shutil
from pathlib import Path

import pytest
from builds import database, run, write
from linked_builds import (
    calc_tree,
    extracted,
    recorded,
    replayed,
    replayed_sizes,
    shipped_sizes,
    states,
)

from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain.compile import compile_module
from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.link.replay import LinkError, run_link

STORED = Path(__file__).parents[1] / "fixtures/corpus-v2"
OBJECTS = "clang-22 -Oz -fPIC -ffunction-sections -c main.c parse.c version.c"
NINJA = """
rule cc
  command = clang-22 -Oz $flags -MD -MF $out.d -c $in -o $out
rule link
  command = clang-22 @$out.rsp $flags -o $out > $out.log 2>&1
  rspfile = $out.rsp
  rspfile_content = $in
build main.o: cc main.c
build again.o: cc main.c
build parse.o: cc parse.c
  flags = -O2
build alone.o: cc alone.c
build one: link main.o parse.o
build two: link again.o parse.o
build alone: link alone.o
build extra: link alone.o
default one two alone
"""
# Each is a whole build of `app`, with some trait that a replay must keep.
BUILDS = {
    "one command": "clang-22 -Oz main.c parse.c -s -o app",
    "gold": f"{OBJECTS}; clang-22 -fuse-ld=gold -Wl,--icf=all,--gc-sections *.o -o app",
    "thin archive": f"""{OBJECTS}; mkdir lib; ar rcT lib/libcalc.a parse.o version.o
        clang-22 main.o -Llib -Wl,--whole-archive -lcalc -Wl,--no-whole-archive -o app""",
    "nested thin archives": f"""{OBJECTS}; printf '!<arch>\\n' >none.a; ar cDPrsT in.a parse.o
        ar cDPrsT all.a none.a in.a
        clang-22 main.o -Wl,--whole-archive,all.a,--no-whole-archive -o app""",
    "boot code from another link": f"""{OBJECTS}; echo '.globl _start; _start: nop' >boot.S
        clang-22 -c boot.S; ld boot.o -o boot; objcopy -Obinary boot boot.bin
        sh -c 'echo ".data; .long $(wc -c <"$0")" >"$1"' boot.bin sum.s; clang-22 -c sum.s
        clang-22 main.o parse.o sum.o -o app""",
    "archive by script": f"""{OBJECTS}; echo 'int x = 1;' | gcc -xc -c - -o other.o
        printf 'create l.a\\naddmod parse.o other.o version.o\\nsave\\n' | ar -M
        clang-22 -fuse-ld=lld main.o l.a -o app""",
    "archive for speed": f"""{OBJECTS}; clang-22 -O2 -c parse.c; ar rc l.a parse.o
        clang-22 main.o l.a -o app""",
    "unpacked archive": f"""{OBJECTS}; ar rc part.a parse.o; mkdir x; (cd x; ar x ../part.a)
        ar rc whole.a x/parse.o version.o; rm -r x; clang-22 main.o whole.a -o app""",
    "objcopy and strip": f"""{OBJECTS} -Dcalculate=b; clang-22 -Oz -c parse.c
        echo calculate a >names; objcopy --redefine-syms=names parse.o; ar rc l.a parse.o
        strip -g l.a; llvm-objcopy-22 --redefine-sym a=b l.a new.a; clang-22 main.o new.a -o app""",
    "library that an object asks for": f"""echo '#pragma comment(lib, "calc")' >>main.c; {OBJECTS}
        mkdir lib; ar rc lib/libcalc.a parse.o; clang-22 -fuse-ld=lld main.o -Llib -o app""",
    "archive that only a script names": f"""{OBJECTS}; mkdir lib; ar rc lib/libv.a version.o
        echo 'SECTIONS {{ /DISCARD/ : {{ libv.a ( * ) }} }} INSERT AFTER .text;' >extra.ld
        clang-22 -Textra.ld -Llib main.o parse.o -o app""",
    "precompiled module": """echo 'export module m; export int f(int x) { return x; }' >m.cppm
        echo 'import m; int main() { return f(0); }' >a.cpp; cxx='clang-22 -std=c++20 -Oz'
        $cxx --precompile m.cppm -o m.pcm; $cxx -c m.pcm; $cxx -fprebuilt-module-path=. -c a.cpp
        clang-22 a.o m.o -o app""",
    "relocatable": f"""{OBJECTS}; cp parse.o copy.o; ld -r copy.o version.o -o all.o
        clang-22 main.o all.o -o app""",
    "deleted response file": f"""{OBJECTS}; echo main.o parse.o -Wl,@more >list; echo -z now >more
        ccache clang-22 @list -Wl,--dependency-file=$PWD/app.d -o app; rm list""",
    "no soname": f"""{OBJECTS}; echo '{{ global: calc*; local: *; }};' >exports
        clang-22 -shared parse.o version.o -Wl,--version-script=$PWD/exports -o $PWD/libcalc.so
        clang-22 main.o $PWD/libcalc.so -o app""",
    # The inner library uses a symbol of the program, which GNU ld exports for that reason.
    "indirect library": f"""{OBJECTS}; echo 'int version(); int f() {{ return version(); }}' >f.c
        clang-22 -Oz -shared -fPIC f.c -o libinner.so
        clang-22 -shared parse.o -Wl,--no-as-needed -L. -linner -o libcalc.so
        clang-22 main.o version.o -L. -lcalc -Wl,-rpath-link,. -o app""",
    "script that matches names": f"""{OBJECTS}; ar rc libcalc.a parse.o version.o
        echo "INPUT($PWD/main.o) SECTIONS {{ /DISCARD/ : {{ *libcalc.a:version.o(.text*) }}
          .pad : {{ $PWD/main.o(.text*) . = ALIGN(512); }} }} INSERT AFTER .text;" >extra.ld
        clang-22 -fuse-ld=lld -Textra.ld -Wl,--whole-archive,libcalc.a,--no-whole-archive -o app""",
    "fat objects": f"""{OBJECTS} -flto -ffat-lto-objects
        clang-22 -fuse-ld=lld -flto -ffat-lto-objects *.o -o app""",
    "cached ThinLTO": f"""{OBJECTS} -flto=thin -g
        clang-22 -fuse-ld=lld -Wl,--thinlto-cache-dir=$PWD/cache *.o -o app; rm -r cache""",
    "CFI": """echo 'struct A { virtual int f() { return 1; } };
        struct B : A { int f() { return 2; } };
        A *make(int n) { return n > 1 ? new A : new B; }
        int main(int n, char **) { return make(n)->f(); }' >a.cpp
        clang++-22 -Oz -flto=thin -fwhole-program-vtables -fvisibility=hidden \\
          -fsanitize=cfi-vcall -fno-sanitize-ignorelist -fuse-ld=lld a.cpp -o app""",
}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    return calc_tree(tmp_path / "calc", {"alone.c": "int main(void) { return 0; }"})


def built(tree, script):
    recording = recorded(tree, "sh", "-ec", script)
    assert recording.status == 0
    return recording.path


@pytest.mark.parametrize("name", BUILDS)
def test_a_moved_corpus_gives_the_size_of_the_deleted_build(tree, llvm, name):
    result = extracted(tree, built(tree, BUILDS[name]))
    assert set(states(result).values()) == {"verified"} and result.notes == ()
    assert [a.path for a in result.artefacts if a.shipped and ".so" not in a.path] == ["app"]
    own = shipped_sizes(llvm, tree, states(result))
    shutil.rmtree(tree)
    assert replayed_sizes(llvm, result.corpus.rename(tree.with_name("moved"))) == own


def test_plain_ninja_before_building_and_when_stale(tree, llvm):
    write(tree, {"build.ninja": NINJA})
    result = extracted(tree, tree)
    assert states(result) == dict.fromkeys(["one", "two", "alone"], "missing")
    assert result.left_out == {"extra": "not built by default"}
    assert result.projects == {"two": 1, "alone": 1}  # main.c, compiled twice, is one module
    run("ninja", cwd=tree)
    assert replayed_sizes(llvm, result.corpus) == shipped_sizes(llvm, tree, states(result))

    os.utime(tree / "alone.c", (2**32, 2**32))
    run("llvm-objcopy-22", "--remove-section=.note.ABI-tag", tree / "two")
    assert states(extracted(tree, tree)) == {"one": "verified", "two": "differs", "alone": "stale"}


def test_choosing_artefacts(tree, cli):
    recording, out = built(tree, BUILDS["no soname"]), tree.with_name("corpus")
    result = cli("extract", recording, "--artefact", "^app$", "--out", out, "--json").json
    shipped = {a["path"]: a["shipped"] for a in result["artefacts"]}
    assert shipped == {"libcalc.so": False, "app": True}
    printed = cli("extract", recording, "--artefact", r"\.so", "--out", out).out
    assert "Left out app: not chosen" in printed and "1 in no chosen artefact" in printed
    for flags, message in (
        (["--artefact", "nothing"], "paths such as libcalc.so, app"),
        (["--artefact", "("], "not a regular expression"),
        (["--artefact", "app", "--no-links"], "leave out one or the other"),
        (["--link", "ls"], "runs no compiler or linker"),
        (["--link", "clang-22 main.o -o broken"], "undefined reference to `calculate'"),
        (["--link", "clang-22 main.o -lnone -o broken"], "-lnone, which was not found"),
    ):
        outcome = cli("extract", recording, *flags, "--out", out)
        assert outcome.status == 1 and message in outcome.err


def test_a_bare_database_is_an_estimate_until_a_link_is_given(tree, llvm, cli):
    sources = ("main.c", "parse.c", "alone.c")
    path = database(tree, [(name, f"clang-22 -Oz -c {name}") for name in sources])
    printed = cli("extract", path, "--out", tree.with_name("corpus")).out
    assert "will be an estimate" in printed and "defines main 2 times" in printed
    result = extracted(tree, path, links="clang-22 main.o parse.o -o app")
    run("clang-22", "-Oz", "main.c", "parse.c", "-o", "app", cwd=tree)
    assert result.estimate is None and result.modules == 2
    assert replayed_sizes(llvm, result.corpus) == shipped_sizes(llvm, tree, ["app"])


def test_a_link_that_cannot_be_replayed_is_left_out(tree):
    rules = NINJA + "rule make\n  command = touch $out\nbuild made.o: make\n"
    write(tree, {"build.ninja": rules.replace("link again.o", "link made.o again.o")})
    result = extracted(tree, tree)
    assert "made.o, which does not exist (build once first)" in result.left_out["two"]
    assert list(states(result)) == ["one", "alone"]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (
            """nm first >list; sh -c 'sed "s/.* /char _/; s/[.@].*//; s/$/[9];/" list >table.c'
            clang-22 -Oz -c table.c -o version.o""",
            "table.c, which is generated from first",
        ),
        ("sed -i s/version/VERSION/ version.o", "version.o is changed after its compile"),
    ],
    ids=["table from a first link", "patched object"],
)
def test_a_step_that_cannot_be_replayed_is_named(tree, step, cause):
    script = f"""{OBJECTS}; clang-22 main.o parse.o -o first; size main.o; {step}
        clang-22 main.o parse.o version.o -o app"""
    result = extracted(tree, built(tree, script))
    assert states(result) == {"first": "verified"}
    assert cause in result.left_out["app"] and "sed " in result.left_out["app"]


def test_a_source_that_a_tool_of_the_build_prints_is_no_obstacle(tree):
    script = f"""{OBJECTS}; clang-22 main.o parse.o -o tool; sh -c './tool > nine'
        sed 's/.*/int n = &;/' nine >n.c; clang-22 -Oz main.o parse.o n.c -o app"""
    assert states(extracted(tree, built(tree, script)))["app"] == "verified"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_cross_build_ships_neither_its_tests_nor_an_exact_second_pass(tree, generator):
    project = """cmake_minimum_required(VERSION 3.19)
    project(calc C)
    add_executable(first alone.c)
    add_executable(check alone.c)
    add_custom_command(OUTPUT n.c COMMAND nm first | sed "s,^,//," > n.c DEPENDS first VERBATIM)
    add_executable(second alone.c n.c)
    enable_testing()
    add_test(NAME check COMMAND check)"""
    write(tree, {"CMakeLists.txt": project})
    cross = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_CROSSCOMPILING_EMULATOR=board;--load"]
    flags = ["-DCMAKE_C_COMPILER=clang-22", "-DCMAKE_C_FLAGS=-Oz", f"-G{generator}"]
    run("cmake", "-Bbuild", *cross, *flags, cwd=tree)
    run("cmake", "--build", "build", cwd=tree)
    result = extracted(tree, tree / "build")
    assert list(states(result)) == ["first"] and result.left_out["check"] == "a test"
    assert "n.c, which is generated from first" in result.left_out["second"]


def test_lld_stands_in_for_a_linker_that_takes_no_policy(tree, llvm):
    result = extracted(tree, built(tree, "clang-22 -Oz -flto main.c parse.c -o app"))
    assert states(result) == {"app": "other linker"} and "-fuse-ld=lld" in result.notes[0]
    run("clang-22", "-Oz", "-flto", "-fuse-ld=lld", "main.c", "parse.c", "-o", "app", cwd=tree)
    assert replayed_sizes(llvm, result.corpus) == shipped_sizes(llvm, tree, ["app"])
    assert b"main" in Elf(replayed(llvm, result.corpus)["app"].lto_objects[0]).frames()

    result = extracted(tree, built(tree, "gcc -Os -flto main.c parse.c -o app"))
    assert states(result) == {"app": "verified"} and result.with_clang.lto == "full"


def test_recording(tree, cli, monkeypatch):
    monkeypatch.chdir(tree)
    out = tree.with_name("recording")
    script = f"echo busy; cp alone.c probe.c; clang-22 probe.c -o probe; rm probe.c; {OBJECTS}"
    outcome = cli("record", "--out", out, "--json", "--", "sh", "-c", script)
    assert (outcome.json["compiles"], outcome.json["artefacts"]) == (3, [])
    assert "busy" in outcome.err
    assert "shows no link" in extract(out, tree.with_name("corpus")).notes[-1]
    kept = (out / "build_commands.json").read_bytes()
    for command, message in (("true", "compiled nothing"), ("./no-such-tool", "cannot run")):
        outcome = cli("record", "--out", out, "--", command)
        assert outcome.status == 1 and message in outcome.err
    assert (out / "build_commands.json").read_bytes() == kept

    result = extracted(tree, built(tree, "gcc -Os main.c parse.o -o app"))
    assert "No compile is known for 1 of" in result.notes[-1]
    assert [(a.linker, a.own_bytes is None) for a in result.artefacts] == [("ld", False)]


def test_the_stored_version_2_corpus_links(each_llvm, tmp_path):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    (alone,), (first, second) = (load_projects(c, each_llvm) for c in ([copy], [STORED, copy]))
    assert [link.digest for link in alone.links] == [link.digest for link in first.links]
    library, program = second.links
    assert (program.needs, program.lto, library.lto) == ((library.artefact,), True, False)
    objects = {m.name: compile_module(each_llvm, m).object_file for m in second.modules}
    libraries = {library.artefact: run_link(each_llvm, library, objects, {}).binary}
    binary = Elf(run_link(each_llvm, program, objects, libraries).binary)
    assert b"_start" in {symbol.name for symbol in binary.functions()}
    assert binary.undefined() == {b"calculate"}
    only_version = objects[library.modules[-1]]
    with pytest.raises(LinkError, match="undefined symbol: calculate"):
        run_link(each_llvm, program, objects, {library.artefact: only_version})


def test_the_stored_version_3_corpus_links(llvm):
    (linked,) = replayed(llvm, STORED.with_name("corpus-v3")).values()
    assert {symbol.name for symbol in Elf(linked.binary).functions()} == {b"_start"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": "/app"}, "not relative"),
        ({"inputs": [["a.o", {"kind": "file", "name": "../projects.json"}]]}, "which is missing"),
        ({"needs": ["later.so"]}, "'later.so', which is not listed"),
        ({"modules": []}, "which is not listed"),
        ({"arguments": "-s"}, "is damaged"),
    ],
)
def test_a_damaged_link_is_refused(llvm, tmp_path, change, message):
    path = shutil.copytree(STORED, tmp_path / "copy") / "projects.json"
    data = json.loads(path.read_text())
    data["links"]["calc"][-1] |= change
    path.write_text(json.dumps(data))
    with pytest.raises(CompilerOptError, match=message) as raised:
        load_projects([path.parent], llvm)
    assert str(path) in raised.value.message


def test_the_stored_version_1_recording_opens(tree):
    stored = (STORED.with_name("recording-v1") / "build_commands.json").read_text()
    write(tree, {"build_commands.json": stored.replace('"/calc"', json.dumps(str(tree)))})
    write(tree, {"start.c": "void _start(void) {}", "extra.ld": "", "entry.S": ""})
    assert list(states(extracted(tree, tree))) == ["libcalc.so", "app"]
