"""The rules that bind every policy: stack frames, undefined inline functions and profiles."""

import dataclasses
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from programs import Program
from support import constant_policy, make_corpus

from compiler_opt.corpus.format import load_projects
from compiler_opt.features.spec import SUPERSEDED, feature_set
from compiler_opt.policy import blob
from compiler_opt.policy.policy import NO_FRAME_BOUND, Override
from compiler_opt.rollout.advisors import advisor_for, channel_advisor
from compiler_opt.toolchain.compile import compile_module
from compiler_opt.toolchain.decisions import PHASES, parse_log, parse_logs
from compiler_opt.toolchain.elf import Elf

PRELUDE = """
struct Wide { char bytes[600]; };
#define OPAQUE __attribute__((weak))
OPAQUE int fill(void *p, int n) { return n; }
OPAQUE int take(struct Wide w) { return 0; }
#define BUFFER(name, size) int name(int n) { char b[size]; return fill(b, n) * fill(b, n + 1); }
"""
MAIN = "int f(int); int main(int n, char **v) { return f(n) & 0; }"


@pytest.fixture(scope="module")
def always(random_policy):
    return dataclasses.replace(constant_policy(random_policy(), 5), growth_limit=100)


@pytest.fixture(scope="module")
def never(random_policy):
    return constant_policy(random_policy(), -5)


def inlined(program, source="a.c"):
    log = parse_log(program.log(source))
    return [log.names[site["callee"]] for site in log.sites if site["done"]]


@pytest.mark.parametrize(
    ("code", "allowed"),
    [
        ("BUFFER(a, 4096) int f(int n) { return a(n) + 1; }", []),
        ("BUFFER(a, 80) int f(int n) { return a(n) + a(2) + a(3) + a(4); }", ["a", "a"]),
        (
            "BUFFER(a, 128) int g(int n) { char b[128]; return fill(b, a(n)); }"
            "int f(int n) { return g(n) + 1; }",
            ["a"],
        ),
        (
            "int a(int n) { char b[n]; return fill(b, n) * fill(b, 2); }"
            "int f(int n) { return a(5000) + 1; }",
            [],
        ),
        (
            "#define TWICE(x) fill(&w, x) * fill(&w, x)\n struct Wide all;"
            "int a(struct Wide w) { return TWICE(TWICE(TWICE(1))); }"
            "int f(int n) { return a(all) + 1; }",
            [],
        ),
        (
            "struct Wide all; int a(int n) { return take(all) * take(all); }"
            "int f(int n) { return a(n) + 1; }",
            [],
        ),
        (
            "BUFFER(a, 100) BUFFER(small, 16)"
            "int f(int n) { return n ? 1 / fill(0, f(n - 1)) : 1 / (a(n) + small(n)); }",
            ["small"],
        ),
        (
            "BUFFER(a, 100) int f(int);"
            "__attribute__((noinline)) int g(int n) { return fill(0, f(n - 1)); }"
            "__attribute__((noinline)) int f(int n) { return n ? fill(0, g(n)) : a(n); }",
            [],
        ),
        ("BUFFER(a, 4) int f(int n) { if (!n) return 0; a(n); return f(n - 1); }", []),
        (  # inlining the first call must not make the second LLVM's last call to a static
            "static BUFFER(a, 150) int top(int n) { return a(n) + 1; }"
            "int f(int n) { return n ? fill(0, f(n - 1)) : a(n) + top(0); }",
            ["a"],
        ),
    ],
    ids=[
        "large",
        "total",
        "nested",
        "dynamic",
        "by-value",
        "outgoing",
        "recursive",
        "mutual",
        "tail",
        "last-call",
    ],
)
def test_what_the_stack_rule_allows(llvm, always, tmp_path, code, allowed):
    program = Program(llvm, tmp_path, {"a.c": PRELUDE + code, "main.c": MAIN})
    program.build(always)
    assert inlined(program) == allowed
    assert parse_log(program.log("a.c")).sites["inline"].all()  # the rule's refusals are not logged
    program.build(dataclasses.replace(always, max_frame_growth=NO_FRAME_BOUND))
    assert len(inlined(program)) > len(allowed)


def test_the_bound_can_be_set_and_binds_forced_decisions(each_llvm, never, tmp_path):
    code = PRELUDE + "BUFFER(a, 900) int f(int n) { return a(n) + 1; }"
    program = Program(each_llvm, tmp_path, {"a.c": code, "main.c": MAIN})
    forced = [Override(None, "a", True)]
    for model in (never, blob.encode(None)):
        assert Elf(program.build(model, forced=forced)).frames()[b"f"] < 100
    roomy = dataclasses.replace(never, max_frame_growth=1024)
    assert 900 < Elf(program.build(roomy, forced=forced)).frames()[b"f"] < 1024


def test_what_plain_oz_inlines_is_free(llvm, always, tmp_path):
    code = PRELUDE + "static BUFFER(a, 4096) BUFFER(b2, 8) int f(int n) { return b2(n) + a(n); }"
    program = Program(llvm, tmp_path, {"a.c": code, "main.c": MAIN})
    program.build(always)
    assert inlined(program) == ["b2", "a"]


def test_a_kept_call_adds_no_frame_to_each_level_of_a_recursion(each_llvm, never, tmp_path):
    code = PRELUDE + (
        "int f(int); static BUFFER(leaf, 8)"
        "static int level(int n) { char b[64]; return fill(b, f(n - 1)) + 1; }"
        "int f(int n) { return n ? fill(0, level(n)) + 1 : leaf(n); }"
    )
    program = Program(each_llvm, tmp_path, {"a.c": code, "main.c": MAIN})
    both = {b"level", b"leaf"}
    assert both & Elf(program.build(never)).frames().keys() == {b"leaf"}
    log = parse_log(program.log("a.c"))
    assert "level" not in {log.names[site["callee"]] for site in log.sites}
    unbound = dataclasses.replace(never, max_frame_growth=NO_FRAME_BOUND)
    assert both <= Elf(program.build(unbound)).frames().keys()


@pytest.mark.parametrize("lto", ["thin", "full"])
def test_the_bound_covers_the_compile_and_the_link_together(llvm, always, tmp_path, lto):
    files = {
        "a.c": PRELUDE + "BUFFER(a, 160) int far(int); int f(int n) { return a(n) * far(n); }",
        "b.c": PRELUDE + '__attribute__((visibility("protected"))) BUFFER(far, 160)',
    }
    program = Program(llvm, tmp_path, files, lto, ("-fPIC",))

    def inlined_in_link(phases):
        program.build(dataclasses.replace(always, phases=phases, link_round=True), link=["-shared"])
        logs = parse_logs(program.log())
        return [log.names[site["callee"]] for log in logs for site in log.sites if site["done"]]

    assert inlined_in_link(dict.fromkeys(PHASES, "network")) == []
    assert inlined(program) == ["a"]
    assert len(inlined_in_link({"thin-link": "network", "full-link": "network"})) == 1


UNDEFINED = {
    "c99": "inline int g(int x) { return x + 1; } int f(int x) { return g(x) * g(2 * x); }",
    "gnu": "extern inline __attribute__((gnu_inline)) int g(int x) { return x + 1; }"
    "int f(int x) { return g(x); }",
    "chain": "inline int h(int x) { return x + 1; } inline int g(int x) { return h(h(x)); }"
    "int f(int x) { return g(x); }",
    "indirect": "inline int g(int x) { return x + 1; }"
    "int apply(int (*h)(int), int x) { return h(x); } int f(int x) { return apply(g, x); }",
    "constant": "inline int g(int x) { return x ? fill(0, x) * fill(0, 2) * fill(0, 3) : 0; }"
    "int same(int x) { return x; } int f(int x) { return g(same(0)) + x; }",
    "dead": "inline int g(int x) { return fill(0, x) * fill(0, 2) * fill(0, 3); }"
    "int same(int x) { return x; } int f(int x) { return same(0) ? g(x) : x; }",
}


@pytest.mark.parametrize("kind", UNDEFINED)
def test_an_inline_function_without_a_definition_still_links(llvm, never, tmp_path, kind):
    program = Program(llvm, tmp_path, {"a.c": PRELUDE + UNDEFINED[kind], "main.c": MAIN})
    program.build(never)
    assert program.output() == ""
    log = parse_log(program.log("a.c"))
    assert not {log.names[site["callee"]] for site in log.sites} & {"g", "h"}


def test_an_inline_function_with_a_definition_is_not_copied(llvm, always, tmp_path):
    code = (
        "inline int g(int x) { return fill(0, x) * fill(0, 2) * fill(0, 3); } BUFFER(a, 8)"
        "int f(int x) { return g(x) + a(x); } int (*address)(int) = g;"
    )
    files = {"a.c": PRELUDE + code, "main.c": MAIN + "int g(int x) { return x; }"}
    program = Program(llvm, tmp_path, files)
    program.build(always)
    assert inlined(program) == ["a"]
    assert b"g" in Elf((tmp_path / "a.c.o").read_bytes()).undefined()


def test_a_profile_fits_with_and_without_the_plugin(constant_plugins, tmp_path):
    (tmp_path / "a.c").write_text(
        "int out(int); static int sign(int v) { return v < 0 ? out(1) : v; }"
        "int f(int n) { return sign(n) + sign(n - 9); }"
    )

    def hashes(*flags):
        command = ["clang-22", "-Oz", "-fprofile-generate", "-S", "-emit-llvm", "-o-", "a.c"]
        text = subprocess.check_output([*command, *flags], cwd=tmp_path, text=True)
        return re.findall(r"@(__profd_\S+) = .*?\{ i64 \S+ i64 (\S+),", text)

    assert hashes(f"-fpass-plugin={constant_plugins}/never/policy.so") == hashes() != []


def test_counts_of_many_uses_stay_exact_as_calls_come_and_go(llvm, random_policy, tmp_path):
    """The plugin tracks these counts where they are large, in place of walking every use."""
    count = 150
    code = "struct S { S(); ~S(); }; int out(int, S *);\n"
    code += "static int h(int x, S *s) { return out(x, s) * out(x + 1, s); }\n"
    code += f"int f() {{ S s; return {'+'.join(f'h({i}, &s)' for i in range(count))}; }}\n"
    code += "".join(f"int g{i}(S *s) {{ return h({i}, s); }}\n" for i in range(count))
    program = Program(llvm, tmp_path, {"a.cpp": code}, flags=("-fPIC",))
    coin = dataclasses.replace(constant_policy(random_policy(), 0), growth_limit=100)
    program.build(blob.encode(coin, feature_set("extended")), seed=1, link=["-shared"])
    log = parse_log(program.log("a.cpp"))
    done = log.sites["done"]
    assert len(log) == 2 * count and count / 2 < done.sum() < 3 * count / 2
    earlier = done.cumsum() - done
    calls, callers, sharers, holders = log.select(
        [
            "callee_call_sites",
            "callee_distinct_callers",
            "call_landing_pad_sharers",
            "call_stack_slot_holders",
        ]
    ).T
    assert (calls == 2 * count - earlier).all()
    assert (callers[count:] == 1 + count - (earlier[count:] - earlier[count])).all()
    # Each inlining puts two calls of `out` in place of one; S's own two calls hold the slot too.
    assert (sharers[:count] == count + earlier[:count]).all()
    assert (holders[:count] == 3 + count + earlier[:count]).all()


def test_a_destructor_is_known_whatever_its_abi_tag(llvm, tmp_path):
    code = """
    void out(); struct Plain { ~Plain() { out(); } void aD2() { out(); } };
    struct Tagged { [[gnu::abi_tag("nqe220108")]] ~Tagged() { out(); } Tagged() { out(); } };
    int f() { { Plain p; Tagged t; p.aD2(); } out(); return 1; }
    """
    program = Program(llvm, tmp_path, {"a.cpp": code}, flags=("-fPIC",))
    features = [*feature_set("extended"), *SUPERSEDED.values()]
    program.build(blob.encode(None, features), link=["-shared"])
    log = parse_log(program.log("a.cpp"))
    values = log.select(["callee_is_dtor", "callee_is_destructor"]).tolist()
    found = {log.names[site["callee"]]: row for site, row in zip(log.sites, values, strict=True)}
    assert found == {
        "_ZN5PlainD2Ev": [1, 1],
        "_ZN6TaggedD2B9nqe220108Ev": [1, 0],  # stored policies still see what they learned from
        "_ZN5Plain3aD2Ev": [0, 1],
        "_ZN6TaggedC2Ev": [0, 0],
    }


def test_llvms_features_stay_exact_in_a_large_caller(each_llvm, random_policy, tmp_path):
    """There the plugin keeps LLVM's counts itself. The channel has LLVM's own."""
    code = """
    struct S { S(); ~S(); }; int out(int); [[noreturn]] void stop();
    inline int calm(int x) { return x > 9 ? x / 3 : x * x; }
    inline int wild(int x) { S s; return x ? out(calm(x)) : out(1); }
    inline int last(int x) { out(x); stop(); }
    inline int loop(int x) { while (out(x)) x += wild(x); return x; }
    """
    # LLVM 22's own count can be a block out after a callee that does not return.
    callees = ["calm", "wild", "loop"] + ["last"] * (each_llvm.major == 19)
    chance, body = random.Random(0), ""
    for i in range(110):
        code += f"static int once{i}(int x) {{ return x > {i} ? wild(x) : 3; }}\n"
        first, second = chance.choices(callees, k=2)
        body += f"if (out({i})) {{ S s; x = {first}(x); x = {second}(x); }} x = once{i}(x);\n"
    code += f"int f(int x) {{ S s; {body} return x; }}"
    corpus = make_corpus(tmp_path, each_llvm, {"p": {"a.cpp": code}})
    (module,) = load_projects([corpus], each_llvm)[0].modules
    policy = dataclasses.replace(
        constant_policy(random_policy(), 5), max_frame_growth=NO_FRAME_BOUND
    )
    ours = compile_module(each_llvm, module, advisor_for(each_llvm, policy))
    theirs = compile_module(each_llvm, module, channel_advisor(policy))
    assert ours.decisions.select(["caller_basic_block_count"]).max() > 700
    np.testing.assert_array_equal(ours.decisions.values, theirs.decisions.values)
    assert ours.object_file == theirs.object_file


def test_the_flags_that_make_release_mode_safe(each_llvm, always, never, tmp_path):
    """The channel is LLVM's own advisor, as release mode is."""
    page = (Path(__file__).parents[2] / "docs/release-mode.md").read_text()
    flags = re.search(r"^SAFE=\"(.*?)\"", page, re.MULTILINE | re.DOTALL)[1].split()
    code = PRELUDE + UNDEFINED["c99"] + "BUFFER(a, 4096) BUFFER(c, 64)"
    code += "int wide(int n) { return a(n) + 1; }"
    code += "int deep(int n) { return n ? fill(0, deep(n - 1)) : c(n); }"

    def faults(name, *more):
        corpus = make_corpus(tmp_path / name, each_llvm, {"p": {"a.c": code}}, ("-Oz", *more))
        (module,) = load_projects([corpus], each_llvm)[0].modules
        eager, lazy = (
            compile_module(each_llvm, module, channel_advisor(p)) for p in (always, never)
        )
        frames = Elf(eager.object_file).frames()
        return frames[b"wide"] > 4000, frames[b"deep"], b"g" in Elf(lazy.object_file).undefined()

    bare = faults("bare", "-fstack-size-section")
    safe = faults("safe", "-fstack-size-section", *flags)
    assert bare[0] and bare[2] and not safe[0] and not safe[2] and safe[1] < bare[1]
