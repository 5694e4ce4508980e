"""One plugin on the compiles and the link of an LTO build, and the round in a full link."""

import dataclasses
import subprocess

import pytest
from programs import Program, generate
from support import constant_policy

from compiler_opt.features.spec import LINK_FEATURES, feature_set
from compiler_opt.policy import blob
from compiler_opt.policy.policy import Override
from compiler_opt.toolchain.decisions import name_key, parse_log, parse_logs
from compiler_opt.toolchain.elf import Elf

HELPER = """
int out(int);
static int step(int x) { return out(x) * out(x + STEP) * out(3); }
int ENTRY(int x) { return step(x) + step(x + 1); }
"""
FILES = {
    "a.c": "#define STEP 1\n#define ENTRY first" + HELPER,
    "b.c": "#define STEP 2\n#define ENTRY second" + HELPER,
    "main.c": "int first(int), second(int); __attribute__((noinline)) int out(int x)"
    '{ return __builtin_printf("%d\\n", x); }'
    "int main(int n, char **v) { return (first(n) + first(7) + second(n) + second(9)) & 0; }",
}
LOGGED = (*feature_set("extended"), *LINK_FEATURES)


@pytest.fixture(scope="module")
def never(random_policy):
    return constant_policy(random_policy(), -5)


def phased(policy, phases, **more):
    return dataclasses.replace(policy, phases=phases, **more)


def inlined(logs):
    return [log.names[site["callee"]] for log in logs for site in log.sites if site["done"]]


@pytest.mark.parametrize("lto", ["thin", "full"])
def test_the_heuristic_and_unlisted_phases_give_plain_bytes(each_llvm, never, tmp_path, lto):
    program = Program(each_llvm, tmp_path, generate(1, cxx=True), lto)
    plain, bitcode = program.build(), (tmp_path / "unit1.cpp.o").read_bytes()
    assert program.build(phased(never, {"no-lto": "network"})) == plain
    assert not any(map(len, parse_logs(program.log())))

    assert program.build(blob.encode(None, LOGGED)) == plain
    assert (tmp_path / "unit1.cpp.o").read_bytes() == bitcode
    before, links = parse_log(program.log("unit1.cpp")), parse_logs(program.log())
    assert (before.phase, before.source) == (f"{lto}-pre-link", "unit1.cpp")
    sources = ["ld-temp.o"] if lto == "full" else [f"unit{i}.cpp" for i in range(3)]
    assert [(log.phase, log.source) for log in links] == [
        (f"{lto}-link", f"link:{s}") for s in sources
    ]
    flags = ["phase_is_pre_link", "phase_is_link", "phase_is_full_lto", "phase_is_round"]
    assert (before.select(flags) == [1, 0, lto == "full", 0]).all()
    assert (links[0].select(flags) == [0, 1, lto == "full", 0]).all()


def test_what_a_thin_link_knows(llvm, tmp_path):
    program = Program(llvm, tmp_path, FILES, "thin")
    program.build(blob.encode(None, LOGGED))
    log = parse_logs(program.log())[-1]
    names = ["callee_is_imported", "caller_is_imported", "caller_is_exported", "callee_live_calls"]
    rows = {
        log.names[site["callee"]]: row
        for site, row in zip(log.sites, log.select(names).tolist(), strict=True)
    }
    assert rows == {"step": [1, 1, 0, 0], "first": [1, 0, 1, 2], "second": [1, 0, 1, 2]}


def test_deferring_leaves_every_call_to_the_link(llvm, never, tmp_path):
    files = {
        "a.c": "static int one(int x) { return x + 1; } int main(int n) { return one(n) - 2; }"
    }
    program = Program(llvm, tmp_path, files, "full")
    program.build(phased(never, {"full-pre-link": "defer", "full-link": "heuristic"}))
    before = parse_log(program.log("a.c"))
    assert before.sites["heuristic"].all() and not inlined([before])
    assert (inlined(parse_logs(program.log())), program.output()) == (["one"], "")


@pytest.mark.parametrize(
    ("source", "phases", "expected"),
    [
        ("/moved/a.c", {"thin-pre-link": "heuristic", "thin-link": "heuristic"}, (2, 0)),
        ("link:/moved/a.c", {"thin-pre-link": "heuristic", "thin-link": "heuristic"}, (0, 2)),
        ("link:a.c", {"thin-pre-link": "network"}, (0, 0)),
        ("link:a.c", None, (2, 0)),  # a policy without phases has one table for a file
    ],
)
def test_tuned_decisions_keep_to_their_phase(llvm, never, tmp_path, source, phases, expected):
    program = Program(llvm, tmp_path, FILES, "thin")
    program.build(phased(never, phases, overrides={source: (Override("first", "step", True),)}))
    logs = [parse_log(program.log("a.c"))], parse_logs(program.log())
    assert tuple(inlined(part).count("step") for part in logs) == expected


@pytest.mark.parametrize("lto", ["thin", "full"])
def test_a_static_keeps_its_key_when_the_link_renames_it(llvm, never, tmp_path, lto):
    program = Program(llvm, tmp_path, FILES, lto)
    policy = phased(never, {f"{lto}-link": "network"}, link_round=True)
    names = [name for name in Elf(program.build(policy)).frames() if name.startswith(b"step")]
    assert len(names) == 2 and {name_key(name) for name in names} == {name_key("step")}
    program.build(policy, forced=[Override(None, "step", True)])
    done = inlined(parse_logs(program.log()))
    assert len(done) >= 4 and {name_key(name) for name in done} == {name_key("step")}


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("f.llvm.12", "f"),
        ("f.3.45", "f"),
        ("f.3.llvm.9", "f"),
        ("f.cfi", None),
        ("f.__uniq." + "1" * 30, None),
    ],
)
def test_name_key(name, stem):
    assert name_key(name) == name_key(stem or name, exact=True)
    assert stem or name_key(name) != name_key("f")


TWINS = """
#define KEPT __attribute__((noinline))
struct A { int x; }; struct B { int x; char more[40]; };
template <class T> KEPT int get(T *&p, T &q) { p->x += 3; return p->x * q.x; }
template <int N> KEPT int pick(int x) {
  switch (x) {
  case 1: return __builtin_printf("one\\n");
  case N: return __builtin_printf("%d\\n", x);
  }
  return 0;
}
template <class T> KEPT int stride(T *p, int i) { return p[i].x; }
template <class T> KEPT bool less(T a, T b) { return a < b; }
KEPT int left(int x) { return x * x + 5; }
KEPT int right(int x) { return x * x + 5; }
int (*volatile table[])(int) = {left, right};
A as[3] = {{1}, {2}, {3}}, *a = as; B bs[3] = {{4}, {5}, {6}}, *b = bs;
int main(int n, char **) {
  __builtin_printf("%d %d\\n", get(a, as[n]) + get(a, as[2]), get(b, bs[n]) + get(b, bs[2]));
  for (int x = n; x < 9; ++x) pick<4>(x), pick<7>(x);
  __builtin_printf("%d %d\\n", stride(a, n), stride(b, n));
  __builtin_printf("%d %d\\n", less(-n, n), less<unsigned>(-n, n));
  __builtin_printf("%d %d\\n", table[0] == table[1], left(n) + right(n + 1));
}
"""


@pytest.mark.parametrize("flags", [(), ("-g",)])
def test_the_round_merges_only_what_is_the_same(each_llvm, never, tmp_path, flags):
    program = Program(each_llvm, tmp_path, {"a.cpp": TWINS}, "full", flags)

    def copies(binary):
        names = Elf(binary).frames()
        stems = (b"get", b"pick", b"stride", b"less", b"left", b"right")
        return [sum(stem in name for name in names) for stem in stems]

    assert copies(program.build()) == [2, 2, 2, 2, 1, 1]
    expected = program.output()
    merged = program.build(phased(never, {"full-link": "network"}, link_round=True))
    assert (copies(merged), program.output()) == ([1, 2, 2, 2, 1, 1], expected)


def test_a_merged_function_promises_only_what_both_did(llvm, random_policy, tmp_path):
    """Inlined with the other instance's alias tag, a store would be thought to miss `i` or `e`."""
    files = {
        "a.cpp": "template <class T> void put(T *p, int n) { *p = n ? T(7) : T(9); }"
        "enum class E : int {}; template void put(int *, int); template void put(E *, int);",
        "b.cpp": "template <class T> void put(T *, int); enum class E : int {};"
        "template <class T> [[gnu::noinline]] int use(T *p, T *q, int n)"
        "{ *p = T(1); put(q, n); return int(*p) + __is_enum(T); }"
        "int i, *volatile pi = &i; E e, *volatile pe = &e;"
        'int main(int n, char **) { __builtin_printf("%d %d", use(pi, pi, n), use(pe, pe, n)); }',
    }
    program = Program(llvm, tmp_path, files, "full")
    always = constant_policy(random_policy(), 5)
    program.build(phased(always, {"full-link": "network"}, link_round=True))
    assert len(set(names := inlined(parse_logs(program.log())))) == 1 and len(names) == 2
    assert program.output() == "7 8"


def test_the_round_leaves_code_for_speed_alone(llvm, never, tmp_path):
    policy = phased(never, {"full-pre-link": "network", "full-link": "network"}, link_round=True)
    program = Program(llvm, tmp_path, {"a.cpp": TWINS}, "full", ("-O2",))
    assert program.build(policy) == program.build()
    small = "[[clang::minsize]] int small(int x) { return x; } auto *volatile keep = small;"
    program = Program(llvm, tmp_path, {"a.cpp": small + TWINS}, "full", ("-O2",))
    link = ["-Wl,-u,keep"]
    assert program.build(policy, link=link) == program.build(link=link)


def test_the_command_can_drop_the_round_and_set_the_bound(cli, tmp_path):
    (tmp_path / "a.cpp").write_text(TWINS)

    def instances(*options):
        result = cli("plugin", "pretrained", "--out", tmp_path / "p.so", "--json", *options).json
        flags = [f"-fpass-plugin={result['path']}", f"-Wl,--load-pass-plugin={result['path']}"]
        command = ["clang++-22", "-Oz", "-flto", "-fuse-ld=lld", *flags, "a.cpp"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return (tmp_path / "a.out").read_bytes().count(b"_Z3getI"), result["sha256"]

    usual, without = instances(), instances("--no-link-round")
    assert (usual[0], without[0]) == (1, 2)
    assert instances("--max-frame-growth", 64)[1] != usual[1]
    refused = cli("plugin", "pretrained", "--out", tmp_path / "p.so", "--max-frame-growth=-1")
    assert refused.status == 1 and "--max-frame-growth" in refused.err
