"""Where what a program means depends on inlining, the plugin keeps LLVM's choice."""

import dataclasses
import re
import subprocess

import pytest
from programs import Program
from support import constant_policy

from compiler_opt.policy.policy import Override
from compiler_opt.toolchain.decisions import PHASES, parse_log

BULK = "x = x * x / 3 + x % 7; x = x / 5 + x % (x | 9); x = x / 11 + x % 13 * (x >> 3);"
MAIN = 'int f(int); int main(int n, char **v) { __builtin_printf("%d", f(n)); }'
# By kind: the index in HAZARDS, and a program whose `f` works only as plain -Oz inlines it.
FRAGILE = {
    "error attribute": (
        1,
        '__attribute__((error("no"))) void bad(void);'
        "static int g(int x, int k) { if (k == 8) bad(); return x + k; }"
        "static int h(int x, int k) { return g(x, k + 1); }"
        "int f(int x) { return h(x, 1) * h(x, 20); }",
    ),
    "constant_p": (
        1,
        "static int g(int k) { return __builtin_constant_p(k); }"
        "int f(int x) { return g(3) + 2 * g(x); }",
    ),
    "object_size": (
        1,
        "static int g(char *p) { return __builtin_object_size(p, 0); }"
        "int f(int x) { char a[3], b[5]; return g(a) * g(b); }",
    ),
    "immediate": (
        1,
        'static int g(int x, int k) { __asm__("" : "+r"(x) : "i"(k)); return x; }'
        "int f(int x) { return g(x, 1) + g(x, 2); }",
    ),
    "label": (
        2,
        f'int g(int x) {{ __asm__ volatile("once:"); {BULK} return x; }}'
        "int f(int x) { return g(x) + g(x + 1); }",
    ),
    "return address": (
        3,
        f"long g(int x) {{ {BULK} return (long)__builtin_return_address(0) + !x; }}"
        "volatile int one = 1; int f(int x) { return g(one) != g(one); }",
    ),
    "dead call": (
        4,
        "int nowhere(void); static int g(int x, int on) { return on ? nowhere() : x; }"
        "static int off(int k) { return k == 5; }"
        "int f(int x) { return g(x, off(1)) + g(x, off(20)); }",
    ),
}


@pytest.fixture(scope="module")
def extremes(random_policy):
    """A policy that inlines every call, and one that keeps every call, in all phases."""
    everywhere = {"phases": dict.fromkeys(PHASES, "network"), "link_round": True}
    return [
        dataclasses.replace(constant_policy(random_policy(), bias), growth_limit=99, **everywhere)
        for bias in (5, -5)
    ]


def outcome(program, model, **more):
    try:
        program.build(model, **more)
    except AssertionError:
        return "no build"
    return program.output()


def calls_in(program, function):
    """The targets of the function's calls and jumps."""
    command = [program.llvm.tool("llvm-objdump"), f"--disassemble-symbols={function}"]
    listing = subprocess.run([*command, program.binary], capture_output=True, text=True).stdout
    assert f"<{function}>:" in listing
    return re.findall(r"\t(call|jmp)q?\t\S+ <([\w@.]+)>", listing)


@pytest.mark.parametrize("kind", FRAGILE)
def test_a_fragile_program_breaks_without_the_rule_only(llvm, extremes, tmp_path, kind):
    hazard, code = FRAGILE[kind]
    program = Program(llvm, tmp_path, {"a.c": code, "main.c": MAIN})
    expected = outcome(program, None)
    assert expected != "no build"
    assert any(outcome(program, p.in_release_mode()) != expected for p in extremes)
    for policy in extremes:
        forced = [Override(None, name, policy is extremes[0]) for name in ("g", "h", "off")]
        assert outcome(program, policy, forced=forced) == expected
        assert any(found >> hazard & 1 for found in parse_log(program.log("a.c")).hazards)


@pytest.mark.parametrize("lto", ["thin", "full"])
def test_the_rule_binds_the_link(each_llvm, extremes, tmp_path, lto):
    files = {"main.c": MAIN.replace("f(n)", "+".join(f"f{i}(n)" for i in range(len(FRAGILE))))}
    for i, (_, code) in enumerate(FRAGILE.values()):
        files[f"a{i}.c"] = f"#define f f{i}\n#define g g{i}\n{code}"
        files["main.c"] = f"int f{i}(int);{files['main.c']}"
    program = Program(each_llvm, tmp_path, files, lto)
    expected = outcome(program, None)
    assert expected != "no build"
    assert [outcome(program, policy) for policy in extremes] == [expected] * 2


PLACED = f"""
static int inner(int x) {{ return x * 3; }}
static int helper(int x) {{ return inner(x) + 1; }}
PLACE int in_ram(int x) {{ {BULK} return helper(x) * helper(x + 1); }}
int f(int x) {{ return in_ram(x) + in_ram(helper(x)) + inner(x); }}
"""


@pytest.mark.parametrize(
    ("place", "named"),
    [
        ('__attribute__((section(".ram")))', ()),
        ("""_Pragma("clang section text=\\".ram\\"")""", ()),
        ("", ("in_ram",)),  # as a linker script would
    ],
)
def test_placed_code_gains_no_call_and_is_not_copied(llvm, extremes, tmp_path, place, named):
    code = f"#define PLACE {place}\n{PLACED}"
    program = Program(llvm, tmp_path, {"a.c": code, "main.c": MAIN})
    for policy in extremes:
        program.build(dataclasses.replace(policy, placed=frozenset(named)))
        assert calls_in(program, "in_ram") == []
        assert calls_in(program, "f").count(("call", "in_ram")) == 2


def test_a_jump_to_another_file_stays_a_jump(each_llvm, extremes, tmp_path):
    code = f"""
    int next(int), fill(char *, int);
    int note(int x) {{ char b[8]; {BULK} return fill(b, x); }}
    int f(int x) {{ return next(note(x)); }}"""
    other = "int next(int x) { return x; } int fill(char *b, int x) { return x; }"
    program = Program(each_llvm, tmp_path, {"a.c": code, "main.c": other + MAIN})
    for model in (None, *extremes):
        program.build(model)
        assert ("jmp", "next") in calls_in(program, "f")


# Two functions that differ in one property. The first has the text before the bar.
UNLIKE = {
    "nothing": "int NAME(int x) { return use(&x) + 1; }",
    "section": '«|__attribute__((section(".ram")))» int NAME(int x) { return use(&x) + 1; }',
    "alignment": "«|__attribute__((aligned(64)))» int NAME(int x) { return use(&x) + 1; }",
    "convention": "«|__attribute__((ms_abi))» int NAME(int x) { return use(&x) + 1; }",
    "target": '«|__attribute__((target("avx2")))» int NAME(int x) { return use(&x) + 1; }',
    "canary": "int NAME(int x) { «int b[4]|_Alignas(16) char b[16]»; return use(b) + 1; }",
    "volatile": "int NAME(int x) { return use(&x) + *(«|volatile» int *)&shared; }",
    "ordering": "int NAME(int x) { return use(&x) + __atomic_load_n(&shared, «0|5»); }",
    "slot": "int NAME(int x) { «|_Alignas(64)» int b = x; return use(&b) + 1; }",
    "assembly": 'int NAME(int x) { __asm__ volatile("«nop|pause»"); return use(&x) + 1; }',
    "frame": "int NAME(int x) { return use(__builtin_return_address(0)) + 1; }",
}


def test_the_round_merges_no_functions_that_differ(each_llvm, extremes, tmp_path):
    code = "int shared; void *volatile seen;"
    code += "__attribute__((noinline)) int use(void *p) { seen = p; return ++shared; }\n"
    for i, (kind, text) in enumerate(UNLIKE.items()):
        for side in (1, 2):
            own = re.sub(r"«(.*?)\|(.*?)»", rf"\{side}", text).replace("NAME", f"{kind}{side}")
            code += f"__attribute__((noinline)) {own.replace('return ', f'return {i + 2} * ')}\n"
    calls = "+".join(f"{kind}{side}(x)" for kind in UNLIKE for side in (1, 2))
    code += f"__attribute__((noinline)) int f(int x) {{ return {calls}; }}"
    program = Program(each_llvm, tmp_path, {"a.c": code + MAIN}, "full", ("-fstack-protector",))
    program.build(extremes[1])
    called = {target for _, target in calls_in(program, "f")}
    assert [kind for kind in UNLIKE if not {f"{kind}1", f"{kind}2"} <= called] == ["nothing"]


def test_the_round_merges_nothing_under_a_linker_script(llvm, extremes, tmp_path):
    code = "".join(
        f"__attribute__((noinline)) int {name}(int x) {{ {BULK} return x; }}" for name in "ab"
    )
    files = {"a.c": code + "__attribute__((noinline)) int f(int x) { return a(x) * b(x + 1); }"}
    files |= {"main.c": MAIN, "a.ld": "SECTIONS { .ram : { *(.text.b) } } INSERT AFTER .text;"}
    program = Program(llvm, tmp_path, files, "full")
    for link, functions in ([], 1), (["-Wl,-T,a.ld"], 2):
        program.build(extremes[1], link=link)
        assert len(set(calls_in(program, "f"))) == functions


def test_the_round_calls_no_function_that_the_link_dropped(each_llvm, extremes, tmp_path):
    files = {
        "a.c": "int puts(const char *s) { return 0; } char *volatile text;",
        "b.c": "int printf(const char *, ...); extern char *volatile text;"
        "void say(const char *format) { printf(format, text); }",
        "c.c": 'void say(const char *); int f(int x) { if (x > 5) say("%s\\n"); return x; }' + MAIN,
    }
    program = Program(each_llvm, tmp_path, files, "full")
    program.build(extremes[0])
    assert program.output() == "1"
    assert not any("puts" in target for _, target in calls_in(program, "main"))
