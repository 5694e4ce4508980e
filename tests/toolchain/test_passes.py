"""The plugin skips and repeats passes for single functions, and only where that is safe."""

import dataclasses
import subprocess

import pytest
from programs import Program, generate
from random_policies.policies import asking
from support import choosing, make_corpus

from compiler_opt.corpus.format import load_projects
from compiler_opt.features.functions import FUNCTION_FEATURES
from compiler_opt.policy import blob
from compiler_opt.policy.passes import Function, Passes
from compiler_opt.toolchain import allowed
from compiler_opt.toolchain.compile import PluginAdvisor, compile_module
from compiler_opt.toolchain.decisions import PHASES
from compiler_opt.toolchain.knobs import STAGES, families, parse_knob, toggled
from compiler_opt.toolchain.readers import read_sizes
from compiler_opt.toolchain.survey import feature_names, visits

LOOP = """
__attribute__((noinline)) int {name}(int *p, int n, int k) {{
  int sum = 0;
  for (int i = 0; i < n; i++)
    for (int j = 0; j < k; j++) {{
      if (p[j] > {bound}) sum += p[i * k + j] * 12345; else p[j + k * 3] = n / (k + 7) + 54321;
      if (sum > 99999) return work(p[k * 3], 12345);
    }}
  return sum + 1;
}}
"""
WORK = "int work(int, int);"
MAIN = """
int one(int *, int, int), two(int *, int, int), p[200] = {1, 50, 3, 90};
int work(int a, int b) { return a - b; }
int main(int n, char **v) { __builtin_printf("%d %d", one(p, n + 4, n + 3), two(p, n, n + 5)); }
"""


def loops(bound=5):
    return WORK + LOOP.format(name="one", bound=bound) + LOOP.format(name="two", bound=6)


@pytest.fixture(scope="module")
def plain(random_policy):
    """It inlines as LLVM does."""
    phases = dict.fromkeys(PHASES, "network")
    return dataclasses.replace(random_policy(), follows_heuristic=True, phases=phases)


def sizes(binary):
    return {symbol.name.decode(): symbol.size for symbol in read_sizes(binary).functions()}


def visits_of(name, logs):
    """In the order of the stages."""
    found = (visit for log in logs for visit in visits(log) if visit.name == name)
    return sorted(found, key=lambda visit: STAGES.index(visit.stage))


def skipping(policy, seen, stage):
    """`policy`, skipping all that these visits' functions can skip in `stage`."""
    entries = {
        Function.of(visit): frozenset(k for k in visit.possible if ":skip:" in k)
        for visit in seen
        if visit.stage == stage
    }
    return dataclasses.replace(policy, passes=Passes(entries=entries))


@pytest.mark.parametrize("lto", ["none", "thin", "full"])
def test_an_entry_changes_its_own_function_alone(each_llvm, plain, tmp_path, lto):
    program = Program(each_llvm, tmp_path, {"a.c": loops(), "main.c": MAIN}, lto)
    before, expected = program.build(), program.output()
    assert program.build(asking(plain)) == before
    logs = program.logs()
    assert feature_names(logs[0]) == [feature.name for feature in FUNCTION_FEATURES]
    stages = {visit.stage for visit in visits_of("one", logs)}
    assert stages == {"compile", "code"} | ({"link"} if lto != "none" else set())
    for stage in ("compile", "code"):
        after = sizes(program.build(skipping(plain, visits_of("one", logs), stage)))
        assert [name for name, size in sizes(before).items() if after[name] != size] == ["one"]
        assert program.output() == expected


@pytest.mark.parametrize(
    ("target", "own"),
    [
        ("thumbv7em-none-eabi", "arm-ldst-opt"),
        ("riscv32-unknown-elf", "riscv-make-compressible"),
        ("aarch64-none-elf", "aarch64-ldst-opt"),
        ("x86_64-linux-gnu", "x86-fixup-leas"),
        ("wasm32", "loop-reduce"),
    ],
)
def test_each_target_offers_its_own_passes(each_llvm, plain, tmp_path, target, own):
    flags = ("-Oz", "-ffunction-sections", f"--target={target}")
    corpus = make_corpus(tmp_path, each_llvm, {"p": {"a.c": loops()}}, flags)
    module = load_projects([corpus], each_llvm)[0].modules[0]

    def compiled(policy):
        return compile_module(each_llvm, module, PluginAdvisor(blob.encode(policy)))

    survey = compiled(asking(plain))
    seen = visits_of("one", [survey.decisions])
    assert f"code:skip:{own}" in seen[-1].possible
    after = compiled(skipping(plain, seen, "code"))
    assert sizes(after.object_file)["one"] != sizes(survey.object_file)["one"]


def test_the_network_decides_for_a_function_once_it_is_edited(llvm, plain, tmp_path):
    policy = dataclasses.replace(plain, passes=Passes(choosing("code:skip:machine-sink")))

    def chosen(source, entries):
        program = Program(llvm, tmp_path, {"a.c": source, "main.c": MAIN})
        passes = dataclasses.replace(policy.passes, entries=entries, survey=True)
        program.build(dataclasses.replace(policy, passes=passes))
        return visits_of("one", program.logs())[-1]

    entries = {Function.of(chosen(loops(), {})): frozenset(["code:again:gvn"])}
    assert chosen(loops(), entries).chosen == ("code:again:gvn",)
    edited = loops().replace("return sum + 1", "return sum * n", 1)
    assert chosen(edited, entries).chosen == ("code:skip:machine-sink",)


def test_code_for_speed_keeps_its_passes(llvm, plain, tmp_path):
    program = Program(llvm, tmp_path, {"a.c": loops(), "main.c": MAIN}, flags=("-O2",))
    passes = Passes(choosing("code:skip:machine-sink", "code:skip:block-placement"), survey=True)
    assert program.build(dataclasses.replace(plain, passes=passes)) == program.build()


def test_an_option_that_the_user_set_stands(llvm, plain, tmp_path):
    files = {"a.c": loops(), "main.c": MAIN}
    policy = dataclasses.replace(plain, passes=Passes(choosing("code:set:pre-RA-sched=list-burr")))
    free = Program(llvm, tmp_path, files)
    assert free.build(policy) != free.build()
    bound = Program(llvm, tmp_path, files, flags=("-mllvm", "-pre-RA-sched=source"))
    assert bound.build(policy) == bound.build()


DEAD = """
{declaration}
static int check(int *p) {{ if (p[0] + p[1] != 3) dead(); return p[1]; }}
int f(int x) {{ int a[2] = {{1, 2}}; return x + check(a); }}
int main(int n, char **v) {{ __builtin_printf("%d", f(n)); }}
"""


@pytest.mark.parametrize("attribute", ["", '__attribute__((error("alive")))'])
def test_no_skipped_pass_leaves_a_dead_call_alive(each_llvm, plain, tmp_path, attribute):
    files = {"a.c": DEAD.format(declaration=f"{attribute} void dead(void);")}
    program = Program(each_llvm, tmp_path, files)
    unruled = dataclasses.replace(plain, rules=False)
    program.build(asking(unruled))
    seen = [visit for log in program.logs() for visit in visits(log)]
    knobs = frozenset(families("compile", "skip"))
    passes = Passes(entries={Function.of(visit): knobs for visit in seen})
    with pytest.raises(AssertionError, match="dead"):
        program.build(dataclasses.replace(unruled, passes=passes))
    program.build(dataclasses.replace(plain, passes=passes))
    assert program.output() == "3"


def test_llvm_knows_all_that_is_allowed(llvm, plain, tmp_path):
    def listed(*arguments):
        return subprocess.run([llvm.tool("opt"), *arguments], capture_output=True, text=True).stdout

    known = listed("--help-list-hidden")
    options = (*allowed.IR_OPTIONS, *allowed.MACHINE_OPTIONS, *allowed.BUILD_OPTIONS)
    assert [option for option in options if f"-{option.partition('=')[0]}" not in known] == []
    program = Program(llvm, tmp_path, generate(0, False))
    program.build(asking(plain))
    offered = {knob for log in program.logs() for visit in visits(log) for knob in visit.possible}
    assert len({parse_knob(knob).family for knob in offered if ":skip:" in knob}) > 25


@pytest.mark.parametrize(
    "text",
    [
        "build:set:machine-outliner-reruns=1",
        "compile:skip:tailcallelim",
        "code:skip:stack-protector",
        "code:skip:stack-coloring",
        "code:set:enable-ipra=true",
        "code:again:newgvn",
        "code:again:gvn#2",
        "link:skip:gvn#0",
        "gvn",
    ],
)
def test_what_is_not_on_the_allow_list_is_refused(text):
    with pytest.raises(ValueError, match="not a change"):
        parse_knob(text)


def test_a_knob_replaces_those_that_it_overrules():
    knobs = frozenset(["link:skip:gvn#1", "link:skip:gvn#2", "code:set:tail-merge-size=1"])
    assert toggled(knobs, "link:skip:gvn") == {"link:skip:gvn", "code:set:tail-merge-size=1"}
    assert toggled(knobs, "code:set:tail-merge-size=2") ^ knobs == {
        "code:set:tail-merge-size=1",
        "code:set:tail-merge-size=2",
    }
    assert toggled(knobs, "link:skip:gvn#1") == knobs - {"link:skip:gvn#1"}
