"""The WebAssembly size reader, against generated modules and against LLVM's own tools."""

import contextlib
import random

import pytest
from builds import run, text_size, write

from compiler_opt.toolchain.readers import read_sizes
from compiler_opt.toolchain.wasm import labelled

SOURCE = """
extern int data[], missing(int), optional(int) __attribute__((weak));
__attribute__((import_module("host"), import_name("other_name"))) int renamed(int);
_Thread_local int own = 3;
__attribute__((noinline)) static int hidden(int x) { return missing(x) + data[x] + own++; }
int first(int x) { return hidden(x) + optional(x) + renamed(x); }
int second(int) __attribute__((alias("first")));
int indirect(int (*call)(int)) { return call(hidden(2)) + 1; }
"""


class Generated:
    """A random module. Its numbers are padded at random, as they are in objects."""

    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.imports = [b"import%d" % n for n in range(chance.randrange(4))]
        count = chance.choice([0, 1, 5, 140])
        types = [self.number(chance.randrange(300)) for _ in range(count)]
        bodies = [self.string(chance.randbytes(chance.randrange(200))) for _ in range(count)]
        names = {n: b"f%d" % n for n in range(count) if chance.random() < 0.8}
        self.sizes = {name: len(types[n]) + len(bodies[n]) for n, name in names.items()}
        others = [b"\1\x70\0\1", b"\1\x63\x70\1\1\2", b"\2\5\1\2", b"\3\x7f\1", b"\4\0\0"]
        imports = [self.string(name) + b"\0" + self.number(7) for name in self.imports]
        for other in chance.sample(others, 3):
            imports.insert(chance.randint(0, len(imports)), self.string(b"other") + other)
        code = self.vector(bodies)
        needed = [
            b"\0asm\1\0\0\0",
            self.part(2, self.vector([self.string(b"env") + entry for entry in imports])),
            self.part(3, self.vector(types)),
            self.part(10, code),
            self.part(11, chance.randbytes(chance.randrange(300))),
        ]
        first = len(self.imports)
        table = self.vector([self.number(first + n) + self.string(s) for n, s in names.items()])
        custom = {b"name": self.part(0, b"\1m") + self.part(1, table), b".debug": b"\xff" * 150}
        self.shipped, self.text = sum(map(len, needed)), len(code)
        for name, payload in custom.items():
            needed.insert(chance.randint(1, len(needed)), self.part(0, self.string(name) + payload))
        self.data = b"".join(needed)

    def number(self, value):
        width = self.random.choice([max(1, (value.bit_length() + 6) // 7), 5])
        return bytes(value >> 7 * n & 127 | 128 * (n + 1 < width) for n in range(width))

    def string(self, data):
        return self.number(len(data)) + data

    def vector(self, entries):
        return self.number(len(entries)) + b"".join(entries)

    def part(self, kind, payload):
        return bytes([kind]) + self.string(payload)


def test_generated_modules_are_read_exactly():
    for module in map(Generated, range(150)):
        sizes = read_sizes(module.data)
        assert (sizes.shipped_bytes(), sizes.text_bytes()) == (module.shipped, module.text)
        assert {symbol.name: symbol.size for symbol in sizes.functions()} == module.sizes
        assert sizes.undefined() == set(module.imports)


def compiled(llvm, folder, *flags):
    write(folder, {"a.c": SOURCE})
    run(llvm.clang, "-Oz", *flags, "-c", "a.c", cwd=folder)
    return folder / "a.o"


@pytest.mark.parametrize("flags", ["--target=wasm32 -g", "--target=wasm64 -fPIC"])
def test_an_object_agrees_with_llvm_nm(each_llvm, llvm, tmp_path, flags):
    path = compiled(each_llvm, tmp_path, *flags.split())
    sizes = read_sizes(path.read_bytes())
    rows = [line.split() for line in run(llvm.tool("llvm-nm"), "-PS", "-td", path).splitlines()]
    # A function also has one byte in the function section.
    expected = {r[0].encode(): (r[1] == "t", int(r[3]) + 1) for r in rows if r[1] in "tT"}
    assert {s.name: (s.local, s.size) for s in sizes.functions()} == expected and len(expected) == 4
    assert {b"data", b"missing", b"renamed"} <= sizes.undefined()
    assert sizes.undefined() <= {row[0].encode() for row in rows if row[1] == "U"}
    assert sizes.text_bytes() == text_size(llvm, path)
    assert len(set(sizes.function_sizes()["body"])) == 3
    assert f"--target={sizes.architecture}" in flags


def test_labels_bring_aliases_through_a_link_and_change_nothing_else(each_llvm, tmp_path):
    plain = compiled(each_llvm, tmp_path, "--target=wasm32", "-g").read_bytes()
    link = (each_llvm.tool("wasm-ld"), "--no-entry", "--allow-undefined", "--export=first", "a.o")

    def linked(object_file, *flags):
        (tmp_path / "a.o").write_bytes(object_file)
        run(*link, *flags, "-o", "out", cwd=tmp_path)
        return (tmp_path / "out").read_bytes()

    assert linked(labelled(plain), "--strip-all") == linked(plain, "--strip-all")
    own = {(s.name, s.local, s.source, s.size) for s in read_sizes(plain).functions()}
    module = read_sizes(linked(labelled(plain)))
    kept = {(s.name, s.local, s.source, s.size) for s in module.functions()}
    assert {name for name, *_ in own & kept} == {b"first", b"second", b"hidden"}
    assert module.dynamic_bytes()[b"first"] == len(b"\5first\0\2")


def test_damage_gives_sizes_or_a_value_error(llvm, tmp_path):
    chance = random.Random(0)
    originals = [compiled(llvm, tmp_path, "--target=wasm32").read_bytes(), Generated(1).data]
    for original in originals:
        with pytest.raises(ValueError, match="truncated"):
            read_sizes(original[:-1])
        for _ in range(300):
            data = bytearray(original)
            data[chance.randrange(min(len(data), 600))] = chance.randrange(256)
            with contextlib.suppress(ValueError):
                sizes = read_sizes(bytes(data))
                assert sizes.text_bytes() <= sizes.shipped_bytes() <= len(data)
                assert len(sizes.function_sizes()) == len(sizes.functions())
