"""The readers of commands, linker options, scripts and archives."""

import contextlib
import random

import pytest
from builds import run

from compiler_opt.corpus.builds.database import Entry
from compiler_opt.corpus.builds.shell import split
from compiler_opt.corpus.builds.steps import Steps
from compiler_opt.corpus.links import archive, scripts
from compiler_opt.corpus.links.options import Role, parse
from compiler_opt.toolchain.link import regions


def steps_of(line):
    steps = Steps()
    steps.add([Entry("/b", "", split(line))])
    return steps


@pytest.mark.parametrize(
    ("line", "compiles", "links"),
    [
        ("cd sub && gomacc arm-none-eabi-gcc -c a.c b.S", ["sub/a.o", "sub/b.o"], []),
        ("cmake -E __run_co_compile --source=a.c -- ccache cc -oa.obj -c a.c", ["a.obj"], []),
        ("python3 wrapper.py --output=x -- clang++ -shared a.o -o x.so", [], ["x.so"]),
        ("cc -MT a.c -include b.c main.c", ["a.out-5-main.o"], ["a.out"]),
        ("ld.lld-22 a.o --output=app && strip app", [], ["app"]),
        ("cc -Wl,--whole-archive,l.a -o app", [], ["app"]),
        ("echo cc a.c -o app", [], []),
        ("cc -E a.c -o a.i && cc --version", [], []),
        ("cc CMakeFiles/3.25.1/CompilerIdC/id.c", [], []),
    ],
)
def test_commands_are_sorted_by_what_they_make(line, compiles, links):
    steps = steps_of(line)
    assert (list(steps.compiles), list(steps.links)) == tuple(
        [f"/b/{path}" for path in paths] for paths in (compiles, links)
    )


def test_an_archive_grows_over_several_commands():
    steps = steps_of("gcc-ar-12 qc l.a a.o && ar -r -s --plugin p l.a b.o a.o && ar t l.a c.o")
    assert list(steps.archives["/b/l.a"].members) == ["/b/a.o", "/b/b.o"]


def test_every_spelling_of_an_option_reads_alike():
    draw = random.Random(0)
    names = {"T": Role.SCRIPT, "L": Role.FOLDER, "l": Role.LIBRARY, "o": Role.DROPPED}
    names |= {"version-script": Role.READ, "soname": Role.KEPT, "Map": Role.DROPPED, "": Role.INPUT}
    for _ in range(500):
        given = [(draw.choice(list(names)), f"x{draw.choice('/=. é')}{n}") for n in range(5)]
        words = []
        for name, value in given:
            long = [[f"--{name}={value}"], [f"-{name}={value}"], [f"--{name}", value]]
            spellings = [[f"-{name}", value], *(long if len(name) > 1 else [[f"-{name}{value}"]])]
            words += draw.choice(spellings) if name else [value]
        options = list(parse(words))
        assert [(o.role, o.value) for o in options] == [(names[n], v) for n, v in given]
        changed = [word for option in options for word in option.with_value("new")]
        assert [(o.name, o.value) for o in parse(changed)] == [(n, "new") for n, _ in given]


@pytest.mark.parametrize("mode", ["qcS", "qcST"])
def test_archives_read_as_ar_wrote_them(tmp_path, mode):
    draw = random.Random(mode)
    files = {f"{n}{'é x' * draw.randrange(9)}.o": draw.randbytes(1 + n % 8) for n in range(30)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    run("ar", mode, "l.a", *files, cwd=tmp_path)
    data = (tmp_path / "l.a").read_bytes()
    assert dict(archive.members(data)) == (dict.fromkeys(files, b"") if "T" in mode else files)
    for _ in range(200):
        with contextlib.suppress(ValueError):
            assert len(list(archive.members(data[: draw.randrange(8, len(data) - 2)]))) < len(files)


def test_the_files_that_a_script_names():
    script = """/* INPUT(no.o) */ SEARCH_DIR("=/usr/lib") INCLUDE "my memory.ld"
        GROUP ( /usr/lib/libc.so.6, -lm AS_NEEDED ( ld.so ) )
        SECTIONS { .a : { lib/*(.z) out/start.o (.text) */end.o(.x) . = (8) /SIZE/2; }
          /DISCARD/ : { *(.y) } }"""
    names = ["=/usr/lib", "my memory.ld", "/usr/lib/libc.so.6", "-lm", "ld.so", "out/start.o"]
    assert [name for _, name in scripts.named_files(script)] == names
    expected = script.replace("=/usr", "/usr").replace("/usr", "~usr")
    assert scripts.with_paths_mirrored(script, "", False).split() == expected.split()


def test_the_overflow_of_regions_however_they_are_written(tmp_path, llvm):
    draw = random.Random(0)
    run(llvm.clang, "-c", "-xassembler", "/dev/null", "-o", tmp_path / "a.o")
    for linker in ["ld.bfd", llvm.tool("ld.lld")] * 6:
        lengths, used = [draw.randrange(1, 4) << 10 for _ in "AB"], draw.sample(range(1, 4000), 2)
        memory = "".join(
            f"{name} {draw.choice(['', '(rx)', '(!w)'])} : {draw.choice(['ORIGIN', 'org'])} = "
            f"{at}K, {draw.choice(['LENGTH', 'len', 'l'])} = "
            + draw.choice([f"{size >> 10}K", f"{size >> 2} << 2", f"({size} + 8) - 8 /* }} */"])
            + draw.choice(" \n")
            for name, at, size in zip("AB", (0, 3), lengths, strict=True)
        )
        sections = "".join(
            f".{name} : {{ BYTE(1) . += {size - 1}; }} > {name}\n"
            for name, size in zip("AB", used, strict=True)
        )
        sections += "/DISCARD/ : { *(.text) }"
        script = f"MEMORY {{ {memory} }} SECTIONS {{ {sections} }} length = LENGTH(B);"
        (tmp_path / "a.ld").write_text(regions.with_room(script))
        usage = run(linker, "a.o", "-Ta.ld", "-e0", *regions.FLAGS, cwd=tmp_path)
        over = (max(size - length, 0) for size, length in zip(used, lengths, strict=True))
        assert regions.overflow(usage) == sum(over), script
        assert f"{lengths[1]:x} A length" in run("nm", "a.out", cwd=tmp_path)
