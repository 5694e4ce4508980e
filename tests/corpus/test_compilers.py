"""What a database's command really runs: launchers, wrappers, repeats and configurations."""

import random

import pytest
from builds import c_source, database, run, write

from compiler_opt.corpus.builds.plan import plan
from compiler_opt.corpus.builds.units import without_launchers
from compiler_opt.corpus.extract import extract
from compiler_opt.toolchain import cc1, process
from compiler_opt.toolchain.clang_for_gcc.words import split_response_file
from compiler_opt.toolchain.workers import Workers

ARM = "--target=thumbv7m-none-eabi"


@pytest.fixture
def tree(tmp_path):
    return write(tmp_path / "tree", {"a.c": c_source("f")})


def wrapped(tree, script, flags=""):
    write(tree, {"bin/clang": f"#!/bin/sh\n{script}\n"})
    (tree / "bin/clang").chmod(0o755)
    return database(tree, [("a.c", f"bin/clang -Os {flags} -c a.c -o a.o")])


def test_response_files_are_split_as_clang_splits_them(tmp_path, llvm):
    assert split_response_file(r"""-DA="x\yz" '-DC=it\'s' "a b""") == ["-DA=xyz", "-DC=it's", "a b"]
    draw = random.Random(0)
    pieces = ["a", "é", "\\\\", "\\ ", "\\'", '\\"', "\\y", "' '", "'\"\\''", '"\' \\""', "''", "#"]
    words = ["-Dx" + "".join(draw.choices(pieces, k=draw.randrange(6))) for _ in range(500)]
    text = "".join(word + draw.choice([" ", "\n", "\t", "\r\n"]) for word in words) + "-Dy='open"
    (tmp_path / "flags").write_bytes(text.encode())
    command = [f"@{tmp_path}/flags", "-xc", "-c", "/dev/null"]
    (job,) = cc1.from_driver(llvm, command, process.Limits())
    assert split_response_file(text) == [f"-D{value}" for value in cc1.values(job, "-D")]


@pytest.mark.parametrize(
    "launcher",
    [
        "tools/gomacc",
        "remote-cc",
        "rewrapper -cfg=a.cfg -exec_root=/src",
        "nice -n 5 timeout 60 ccache",
        "python3 wrap.py -o log --",
        "cmake -E env A=1",
    ],
)
def test_any_launcher_is_dropped(launcher):
    command = ["arm-none-eabi-gcc", "-Os", "-c", "a.c"]
    assert without_launchers([*launcher.split(), *command]) == command


def test_what_is_no_launcher_stays(tree):
    for line in (
        "python3 gen.py --cc gcc -o x.c",
        "mycc -c a.c -o gcc",
        "ln -s a gcc",
        "mycc a.c -c",
    ):
        assert without_launchers(line.split(), str(tree)) == line.split()
    write(tree, {"bin/vendor": ""})
    (tree / "bin/vendor").chmod(0o755)
    assert without_launchers(["remote", "bin/vendor", "-c", "a.c"], str(tree))[0] == "bin/vendor"


def test_a_wrapper_is_asked_and_asked_again_when_it_changes(tree):
    for target, triple in ((ARM, b"thumbv7m"), ("--target=riscv32", b"riscv32")):
        result = extract(wrapped(tree, f'exec clang-22 {target} "$@"'), tree.parent / "corpus")
        assert b"\0-triple\0" + triple in (result.corpus / "tree/a.c.cmd").read_bytes()
        (verified,) = result.verified
        assert not verified.stand_in and verified.own_bytes == verified.corpus_bytes


def test_verification_runs_the_users_own_command(tree, cli):
    def secretive(flags):
        script = f'case "$*" in *-###*|*-dM*) exec clang-22 "$@"; esac; exec clang-22 "$@" {flags}'
        return cli("extract", wrapped(tree, script), "--out", tree.parent / "corpus")

    assert "Verified: 0 of 1" in secretive("-O0").out
    refused = secretive(ARM)
    assert refused.status == 1 and "another processor" in refused.err and "--target" in refused.err


def test_what_only_the_builds_clang_has_is_dropped(tree):
    write(tree, {"a.c": "#include <board.h>\n" + c_source("f"), "sdk dir/include/board.h": ""})
    flags = "-Xclang -add-plugin -Xclang checker -fno-split-stack -mllvm -enable-unsafe-fp-math=0"
    flags += " -fforce-enable-int128 -mllvm -vendor-pass -Xclang -vendor-flag"
    path = wrapped(tree, f'exec clang-19 {ARM} --sysroot="sdk dir" "$@"', flags)
    result = extract(path, tree.parent / "corpus", workers=Workers(clang="clang-22"))
    assert b"\0-triple\0thumbv7m" in (result.corpus / "tree/a.c.cmd").read_bytes()
    for flag in ("-add-plugin", "-mllvm -vendor-pass", "-Xclang -vendor-flag"):
        assert flag in result.notes[1]
    assert result.verified[0].stand_in


def test_one_compile_is_one_unit_and_the_command_decides_its_language(tree):
    commands = [(name, "cc -xc++ -Oz -c a.c -o a.o") for name in ("x.h", "a.c", "./a.c", "y.inc")]
    commands += [
        ("a.c", "ccache cc -xc++ -Oz -MD -MF a.d -c a.c -o a.o"),
        ("table.s", "cc -Oz -x c -c table.s"),
        ("impl.h", "cc -Oz -xc -c impl.h"),
        ("late.c", "cc -Oz -c late.c -x assembler"),
        ("start.c", "cc -Oz -x assembler-with-cpp -c start.c"),
        ("gpu.cc", "cc -Oz -xcuda -c gpu.cc"),
    ]
    planned = plan(database(tree, commands))
    languages = {unit.source_path.removeprefix(f"{tree}/"): unit.language for unit in planned.units}
    assert languages == {"a.c": "c++", "table.s": "c", "impl.h": "c", "late.c": "c"}
    assert planned.skipped == {"repeated entry": 4, "assembly": 1, "another language": 1}


@pytest.mark.parametrize(
    ("variants", "taken"),
    [
        (["-DCMAKE_INTDIR=Debug", "-DCMAKE_INTDIR=Ship -Os", "-DCMAKE_INTDIR=Release -O3"], 1),
        (["-o build-debug/a.o", "-O2 -o build-release/a.o"], 1),
        (["-Os -o bazel-out/k8-opt-exec-2B5/a.o", "-o bazel-out/k8-fastbuild/a.o"], 1),
    ],
)
def test_one_configuration_is_taken(tree, variants, taken):
    path = database(tree, [("a.c", f"cc {flags} -c a.c") for flags in variants])
    planned = plan(path, opt_level="Oz")
    assert [" ".join(unit.arguments[1:-3]) for unit in planned.units] == [variants[taken]]
    assert "several configurations" in planned.notes[0]


def test_a_source_that_is_compiled_twice_is_pointed_out(tree):
    path = database(tree, [("a.c", f"clang-22 -Oz -DBOARD={n} -c a.c -o {n}.o") for n in (1, 2)])
    assert "a.c more than once" in extract(path, tree.parent / "corpus").notes[-1]


def test_lto_with_no_link_keeps_what_assembly_reaches(tree, llvm):
    handlers = "".join(
        f"int {name}(int x) {{ return x / 7; }}\n" for name in ("tick", "irq_2", "dead")
    )
    start = "#define IRQ(n) irq_##n\n.weak tick\ntick: nop\n.word tick, IRQ(2)\n"
    write(tree, {"a.c": handlers + "int main(void) { for (;;); }", "start.S": start})
    commands = [(name, f"clang-22 {ARM} -Oz -flto -c {name}") for name in ("a.c", "start.S")]
    result = extract(database(tree, commands), tree.parent / "corpus")
    names = run(llvm.tool("llvm-nm"), "--extern-only", "-j", result.corpus / "tree/lto.bc").split()
    assert {"tick", "irq_2", "dead"}.intersection(names) == {"tick", "irq_2"}
    assert "linker script" in result.notes[-1]


@pytest.mark.parametrize("compiler", ["xtensa-esp32-elf-gcc", "clang-22 --target=m68k-linux-gnu"])
def test_a_processor_that_cannot_be_measured_is_refused_by_name(tree, cli, compiler):
    path = database(tree, [("a.c", f"{compiler} -Os -c a.c")])
    outcome = cli("extract", path, "--out", tree.parent / "corpus")
    name = "m68k" if "m68k" in compiler else "xtensa"
    assert outcome.status == 1 and f"processor {name}, which is not supported" in outcome.err
