"""The ELF reader against LLVM's own tools, over many targets."""

import json
import random
import re

import pytest
from builds import run

from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.sizes.tables import compact_relocations

TARGETS = [
    *(f"{name}-linux-gnu" for name in ("x86_64", "i686", "aarch64", "aarch64_be", "riscv64")),
    *(f"{name}-linux-gnu" for name in ("powerpc", "powerpc64", "powerpc64le", "s390x")),
    *("mips-linux-gnu", "mips64-linux-gnuabi64", "mips64el-linux-gnuabi64"),
    *("mips64el-linux-gnuabin32", "loongarch64-linux-gnu", "riscv32"),
    *("thumbv7em-none-eabi", "armv7-linux-gnueabihf", "armebv7-linux-gnueabi"),
]
SOURCE = """
extern "C" {
void sink(void *), a(), b(), c(), d(), e(), f(), g();
__attribute__((weak)) void optional();
struct Guard { __attribute__((always_inline)) ~Guard() { sink(this); } };
int initialised[9] = {1}, zeroed[70];
int leaf(int x) { return x * 3; }
__attribute__((cold)) void rare() { Guard guard; char room[300]; sink(room); optional(); }
__attribute__((hot)) void often() { Guard one; a(); Guard two; b(); }
__attribute__((cold)) void choose(int x) {
  switch (x) { case 0: a(); case 1: b(); case 2: c(); case 3: d(); case 4: e(); case 5: f();
               case 6: g(); case 7: a(); case 8: b(); case 9: c(); case 10: d(); case 11: e();
               case 12: f(); case 13: g(); }
}
}
"""
TABLES = r"^\.(?:ARM\.exidx|ARM\.extab|gcc_except_table|rodata)\S*\.{}\s+(\d+)"


@pytest.fixture
def compiled(llvm, tmp_path):
    def compile_source(source, *flags, name="unit.cpp"):
        (tmp_path / name).write_text(source)
        run(llvm.clang, "-Oz", "-w", *flags, "-c", name, "-o", f"{name}.o", cwd=tmp_path)
        return tmp_path / f"{name}.o"

    return compile_source


def read(path):
    return Elf(path.read_bytes())


def sizes_by_name(path):
    elf = read(path)
    return dict(
        zip(
            (s.name.decode() for s in elf.functions()),
            elf.function_sizes()["bytes"].tolist(),
            strict=True,
        )
    )


def shipped(llvm, path):
    return sum(map(int, run(llvm.tool("llvm-size"), path).splitlines()[1].split()[:2]))


def nm(llvm, path, *flags):
    return [row.split() for row in run(llvm.tool("llvm-nm"), "-P", *flags, path).splitlines()]


@pytest.mark.parametrize("target", TARGETS)
def test_an_object_as_llvm_reads_it(llvm, compiled, target):
    flags = (f"--target={target}", "-fexceptions", "-fstack-size-section", "-fstack-usage")
    path = compiled(SOURCE, *flags, "-ffunction-sections")
    elf = read(path)
    assert elf.shipped_bytes() == shipped(llvm, path) > elf.text_bytes()
    symbols = nm(llvm, path)
    assert elf.undefined() == {row[0].encode() for row in symbols if row[1] == "U"}
    assert b"sink" in elf.undefined() and b"optional" not in elf.undefined()

    code = {row[0]: int(row[3], 16) for row in symbols}
    sections = run(llvm.tool("llvm-size"), "-A", path)
    entries = re.findall(
        r"^\w+ (\w+) \w+ FDE", run(llvm.tool("llvm-dwarfdump"), "--eh-frame", path), re.M
    )
    sizes = sizes_by_name(path)
    unwind = {
        name: size - code[name] - sum(map(int, re.findall(TABLES.format(name), sections, re.M)))
        for name, size in sizes.items()
    }
    assert sorted(filter(None, unwind.values())) == sorted(int(n, 16) + 4 for n in entries)
    assert sizes["rare"] > code["rare"] + 8

    usage = [row.split("\t") for row in path.with_suffix(".su").read_text().splitlines()]
    frames = {row[0].rpartition(":")[2].encode(): int(row[1]) for row in usage}
    assert elf.frames() == frames and frames[b"rare"] > 300

    # In one text section the tables are shared, and padding goes to the table before it.
    together = compiled(SOURCE, *flags)
    assert read(together).frames() == frames
    for name in ("leaf", "rare", "often"):
        assert abs(sizes_by_name(together)[name] - sizes[name]) < 8
    if not target.startswith("mips"):  # where LLVM has no compact relocations
        compact = compiled(
            SOURCE, *flags, "-ffunction-sections", "-Wa,--crel,--allow-experimental-crel"
        )
        assert ".crel" in run(llvm.tool("llvm-readelf"), "--sections", compact)
        assert (sizes_by_name(compact), read(compact).frames()) == (sizes, frames)


@pytest.mark.parametrize("seed", range(3))
def test_compact_relocations_decode_as_llvm_decodes_them(llvm, compiled, seed):
    draw = random.Random(seed)
    lines = (
        f".zero {draw.choice([0, 8, 3 * seed, 4000])}\n"
        f".quad s{draw.randrange(300)} + {draw.randint(-9, 9) << draw.choice([0, 6, 40])}\n"
        for _ in range(200)
    )
    path = compiled(".data\n" + "".join(lines), "-Wa,--crel,--allow-experimental-crel", name="r.s")
    options = ("--elf-output-style=JSON", "--relocations", "--sections")
    (listing,) = json.loads(run(llvm.tool("llvm-readobj"), *options, path))
    (table,) = listing["Relocations"]
    rows = (row["Relocation"] for row in table["Relocs"])
    expected = [(r["Offset"], r["Symbol"]["Value"], r["Addend"] % 2**64) for r in rows]
    section = listing["Sections"][table["SectionIndex"]]["Section"]
    data = path.read_bytes()[section["Offset"] :][: section["Size"]]
    assert [(o, s, a % 2**64) for o, s, a in compact_relocations(data, 8)] == expected
    assert len(expected) == 200


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_program(llvm, compiled, tmp_path, linker):
    own = "__attribute__((noinline)) static int own(char *s) {{ char b[{}]; return puts(b) + *s; }}"
    head = "int puts(const char *), other(char *), data = 1, zeroed[99];\n"
    objects = [
        compiled(text, "-fstack-size-section", name=name)
        for name, text in {
            "a.c": head
            + own.format(64)
            + "int main(int n, char **v) { return own(*v) + other(*v); }",
            "b.c": "int puts(const char *);"
            + own.format(512)
            + "int other(char *s) { return own(s); }",
        }.items()
    ]
    program = tmp_path / "program"
    run(llvm.clang, f"-fuse-ld={linker}", *objects, "-o", program)
    elf = read(program)
    assert elf.shipped_bytes() == shipped(llvm, program)
    sources = sorted((s.name, s.source) for s in elf.functions() if s.name in (b"own", b"main"))
    assert sources == [(b"main", b""), (b"own", b"a.c"), (b"own", b"b.c")]
    assert elf.frames() == read(objects[0]).frames() | read(objects[1]).frames()
    assert elf.dynamic_bytes() == {}
    assert elf.undefined() == {b"puts", b"__libc_start_main"}
    run(llvm.tool("llvm-strip"), program)
    assert read(program).undefined() == elf.undefined()
    assert read(objects[0]).dynamic_bytes() == {} == read(compiled("int x;")).frames()


@pytest.mark.parametrize(
    ("target", "linker", "flags"),
    [
        ("x86_64-linux-gnu", "bfd", ["--hash-style=gnu"]),
        ("x86_64-linux-gnu", "bfd", ["-z", "now", "-z", "ibtplt", "--default-symver"]),
        ("x86_64-linux-gnu", "lld", ["--hash-style=both"]),
        ("i686-linux-gnu", "lld", ["--hash-style=sysv"]),
        ("aarch64-linux-gnu", "lld", []),
        ("armv7-linux-gnueabihf", "lld", []),
        ("riscv64-linux-gnu", "lld", []),
    ],
)
def test_dynamic_bytes_are_what_a_library_loses_with_the_functions(
    llvm, compiled, tmp_path, target, linker, flags
):
    def library(count):
        """Functions that are called, or have their address taken, or are only exported."""
        names = [f"function_{'x' * (n % 7)}{n}" for n in range(count)]
        source = "".join(f"__attribute__((weak)) void {name}() {{}}\n" for name in names)
        source += "void take(void (*)()); void user() {"
        source += "".join(f"{name}();" for name in names[::3])
        source += "".join(f"take({name});" for name in names[1::3]) + "}"
        unit = compiled(source, f"--target={target}", "-fPIC", name="library.c")
        program = llvm.tool("ld.lld") if linker == "lld" else "ld.bfd"
        run(program, "-shared", *flags, unit, "-o", tmp_path / "library.so")
        rows = map(
            str.split, run(llvm.tool("llvm-size"), "-A", tmp_path / "library.so").splitlines()
        )
        tables = r"\.(dynsym|dynstr|hash|gnu\.hash|gnu\.version|got|plt|rela?\.)"
        measured = sum(int(row[1]) for row in rows if row and re.match(tables, row[0]))
        return measured, sum(read(tmp_path / "library.so").dynamic_bytes().values())

    (few, few_told), (many, many_told) = library(60), library(150)
    # Only the hash tables, which grow in steps, are not exact: 2 bytes of about 55 a function.
    assert many_told - few_told == pytest.approx(many - few, abs=2 * 90)
