"""What clang and lld may take over from a build, and what must stay as it is."""

import json
import shlex
import subprocess
from pathlib import Path

import firmware
import pytest
from builds import c_source, database, run, write

from compiler_opt.corpus import free_bytes, rebuild
from compiler_opt.corpus.builds.recording import record
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.route.faults import faults
from compiler_opt.report.extraction import building_with_clang
from compiler_opt.toolchain.clang_for_gcc.links import script_for_lld
from compiler_opt.toolchain.clang_for_gcc.meaning import attributes_in
from compiler_opt.toolchain.workers import Workers

ONE_JOB = Workers(jobs=1)
ARM = f"{firmware.GCC} {firmware.CPU}"


def by_name(reasons):
    return {Path(source).name: why for source, why in reasons.items()}


def recorded(tree, monkeypatch, *command):
    monkeypatch.chdir(tree)
    record(command, tree.parent / "recording")
    return tree.parent / "recording"


def test_lto_spares_what_it_would_break_and_the_checkout_can_move(tmp_path, monkeypatch):
    tree = write(tmp_path / "tree", {**firmware.SOURCES, "Makefile": firmware.makefile()})
    recording = recorded(tree, monkeypatch, "make")
    firmware.boot(tree / "firmware")
    result = extract(recording, tree / "corpus", lto="full", workers=ONE_JOB)
    assert by_name(result.left_to_gcc) == {"delay.c": "clang ignores the attribute optimize"}
    assert by_name(result.outside_lto) == {
        "vectors.c": "it has something in the section .vectors",
        "port.c": "its assembly names next_task",
        "eraser.c": "the linker script places *eraser*",
    }
    (artefact,) = result.artefacts
    assert artefact.clang_bytes < artefact.gcc_bytes == firmware.shipped_bytes(tree / "firmware")
    assert str(tmp_path) not in (result.corpus / rebuild.SETTINGS).read_text()

    settings = building_with_clang(result.with_clang)[-1].replace(str(tree), ".")
    moved = tree.rename(tmp_path / "moved")
    run("make", "-B", *shlex.split(settings), cwd=moved)
    assert firmware.shipped_bytes(moved / "firmware") == artefact.clang_bytes
    firmware.boot(moved / "firmware")


@pytest.mark.parametrize(
    ("flags", "source", "why"),
    [
        ("-funsigned-bitfields", "", "clang does not act on -funsigned-bitfields"),
        ("-fpic -msingle-pic-base", "", "clang does not act on -msingle-pic-base"),
        ("-fstack-check", "", "clang does not act on -fstack-check"),
        ("", '#pragma GCC optimize("O0")', "clang ignores #pragma GCC optimize"),
        (
            "",
            '#ifndef __clang__\n__attribute__((optimize("O0")))\n#endif\nvoid wait(void) {}',
            "clang ignores the attribute optimize",
        ),
        (
            "",
            'struct __attribute__((scalar_storage_order("big-endian"))) s { int x; };',
            "clang ignores the attribute scalar_storage_order",
        ),
        (
            "",
            "#if defined(__arm__) && !__clang__\nint only_for_gcc;\n#endif",
            "its source has other code for clang than for GCC",
        ),
    ],
    ids=["warned", "refused", "silent", "pragma", "hidden", "layout", "conditional"],
)
def test_a_unit_that_would_change_its_meaning_stays_with_gcc(tmp_path, flags, source, why):
    tree = write(tmp_path / "tree", {"a.c": f"{source}\n{c_source('f')}", "b.c": c_source("g")})
    own = f"{ARM} -Os {flags} -c a.c"
    path = database(tree, [("a.c", own), ("b.c", f"{ARM} -Os -c b.c")])
    result = extract(path, tmp_path / "corpus", workers=ONE_JOB)
    assert (by_name(result.left_to_gcc), result.modules) == ({"a.c": why}, 1)
    run(*own.split(), "-o", "by-gcc.o", cwd=tree)
    run(result.with_clang.launcher, *own.split(), cwd=tree)
    assert (tree / "a.o").read_bytes() == (tree / "by-gcc.o").read_bytes()


def test_the_launcher_checks_a_unit_that_has_changed_since(tmp_path):
    tree = write(tmp_path / "tree", {"a.c": c_source("f")})
    command = f"{ARM} -Os -c a.c"
    result = extract(database(tree, [("a.c", command)]), tmp_path / "corpus", workers=ONE_JOB)
    write(tree, {"a.c": '__attribute__((optimize("O0"))) void wait(void) {}'})
    launched = [result.with_clang.launcher, *command.split()]
    done = subprocess.run(launched, cwd=tree, capture_output=True, text=True)
    assert done.returncode == 0 and "a.c stays with GCC: clang ignores the" in done.stderr
    assert b"clang version" not in (tree / "a.o").read_bytes()


@pytest.mark.parametrize(
    ("command", "check"),
    [
        (f"{ARM} -ffreestanding", "sizeof(int_fast8_t) == 4 && INT_FAST16_MAX > 32767"),
        ("gcc -ffreestanding", "sizeof(int_fast16_t) == 8"),
        ("gcc -specs=hardened.specs", "__SSP_STRONG__ && (char)-1 > 0"),
    ],
    ids=["arm", "host", "specs"],
)
def test_clang_gets_what_gcc_assumes(tmp_path, command, check):
    sources = {
        "a.c": f'#include <stdint.h>\n_Static_assert({check}, "");\n{c_source("f")}',
        "hardened.specs": "*cc1_options:\n+ -fstack-protector-strong -funsigned-char\n\n",
    }
    tree, command = write(tmp_path / "tree", sources), f"{command} -Os -c a.c"
    run(*command.split(), cwd=tree)
    result = extract(database(tree, [("a.c", command)]), tmp_path / "corpus", workers=ONE_JOB)
    assert b"\0-Oz\0" in (result.corpus / "tree/a.c.cmd").read_bytes()
    run(result.with_clang.launcher, *command.split(), cwd=tree)
    assert b"clang version" in (tree / "a.o").read_bytes()


def test_attributes_are_found_in_both_spellings():
    text = '__attribute__((cold, __section__(".boot"), aligned((4)))) [[gnu::optimize("O0")]] f();'
    found = dict(attributes_in(text))
    assert found == {"cold": "", "section": ".boot", "aligned": "", "optimize": "O0"}


def test_a_unit_that_deepens_the_stack_stays_with_gcc(tmp_path, monkeypatch):
    deep = """
#ifdef __clang__
#define BYTES 400
#else
#define BYTES 8
#endif
void delay(void) { char locals[BYTES]; __asm__ volatile("" : : "r"(locals) : "memory"); }
"""
    sources = {**firmware.SOURCES, "delay.c": deep, "Makefile": firmware.makefile()}
    recording = recorded(write(tmp_path / "tree", sources), monkeypatch, "make")
    result = extract(recording, tmp_path / "corpus", workers=ONE_JOB)
    ((name, why),) = by_name(result.left_to_gcc).items()
    assert name == "delay.c" and "the deepest chain of calls from" in why


def test_each_row_of_free_bytes_is_what_its_flags_give(tmp_path, monkeypatch):
    main = "int f(int); int main(int n, char **) { return f(n); }"
    sources = {"main.c": main, "f.c": c_source("f", 6), "unused.c": c_source("unused", 9)}
    tree = write(tmp_path / "tree", sources)
    command = ["clang-22", "-w", "-Os", *sources, "-o", "app"]
    recording = recorded(tree, monkeypatch, *command)
    extract(recording, tmp_path / "corpus", free_bytes=True, workers=ONE_JOB)
    rows = free_bytes.read(tmp_path / "corpus")
    assert len({row.bytes for row in rows}) == 4
    for row in rows:
        command += row.flags.partition(", or")[0].split()
        run(*command, cwd=tree)
        assert row.bytes == sum(map(int, run("size", tree / "app").splitlines()[1].split()[:2]))


def test_a_row_that_cannot_be_built_says_why(tmp_path, monkeypatch):
    tree = write(tmp_path / "tree", {"main.c": c_source("f") + "int main(void) { return f(1); }"})
    command = f"{ARM} -Os --specs=nosys.specs main.c -o app"
    recording = recorded(tree, monkeypatch, *command.split())
    extract(recording, tmp_path / "corpus", free_bytes=True, workers=ONE_JOB)
    *_, last = free_bytes.read(tmp_path / "corpus")
    assert last.bytes is None and "names no linker script" in last.why_not


def test_the_first_version_of_the_table_is_read(tmp_path):
    row = {"change": "with -Oz", "flags": "-Oz", "bytes": 7, "why_not": None}
    stored = {"format_version": 1, "inputs": "", "rows": [row]}
    write(tmp_path, {free_bytes.NAME: json.dumps(stored)})
    assert free_bytes.read(tmp_path) == (free_bytes.Row("with -Oz", "-Oz", 7),)


@pytest.mark.parametrize(
    ("section", "for_lld"),
    [
        (".h : { . = ALIGN(8); PROVIDE (e = .); . = . + N; }", ".h  (NOLOAD) : { . = ALIGN(8);"),
        (".h 0x20 : AT(9) { /* *(.h) */ . += 4; }", ".h 0x20  (NOLOAD) : AT(9) {"),
        (".h (COPY) : { . += 4; }", ".h (COPY) : {"),
        (".h : { . += 4; KEEP(*(.h)) }", ".h : {"),
        (".h : { LONG(7); . += 4; }", ".h : {"),
        (".h : { *(EXCLUDE_FILE(*m.a: *c.a:x.o) .h) }", ".h : { *(EXCLUDE_FILE(*m.a:* *c.a:x.o)"),
        (".h (READONLY) : { *(.h) }", ".h  : {"),
    ],
)
def test_a_script_is_put_into_the_words_of_lld(section, for_lld):
    before = "MEMORY { RAM (rw) : ORIGIN = 0, LENGTH = 9 } SECTIONS { .t : { *(.t) } > RAM "
    assert script_for_lld(f"{before}{section} }}").startswith(before + for_lld)


def test_lld_is_not_used_where_it_would_wrap_more_calls(tmp_path, monkeypatch):
    sources = {
        "f.c": "__attribute__((noinline, weak)) int f(int x) { return x + 1; }"
        "int g(int x) { return 2 * f(x); }",
        "main.c": "int f(int), g(int); int __wrap_f(int x) { return 9; }"
        "int main(int n, char **v) { return f(n) + g(n) - 13; }",
    }
    command = ["gcc", "-Os", *sources, "-Wl,--wrap=f", "-o", "app"]
    recording = recorded(write(tmp_path / "tree", sources), monkeypatch, *command)
    result = extract(recording, tmp_path / "corpus", lto="full", workers=ONE_JOB)
    assert "LTO is not used: with lld, --wrap would send a call in g to __wrap_f" in result.notes
    run(result.with_clang.launcher, *command)
    run("./app")


def test_a_table_that_only_gnu_ld_makes_is_not_missed(tmp_path, llvm):
    """Picolibc's `errno` is such a variable."""
    reader = "extern __thread int error; int reset(void) { return error; }"
    owner = "__thread int error; void *__aeabi_read_tp(void) { return 0; }"
    write(tmp_path, {"a.c": reader, "b.c": owner, "a.ld": "SECTIONS { .text : { *(.text) } }"})
    run(*ARM.split(), "-Os", "-c", "a.c", "b.c", cwd=tmp_path)
    images = []
    for linker in ("arm-none-eabi-ld", llvm.tool("ld.lld")):
        run(linker, "-e", "reset", "-Ta.ld", "a.o", "b.o", cwd=tmp_path)
        images.append((tmp_path / "a.out").read_bytes())
    assert b".got.plt" in images[0] and b".got.plt" not in images[1]
    assert not [fault for fault in faults(*images, "", True) if "is lost" in fault.message]
