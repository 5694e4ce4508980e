"""Other processors are measured in their own bytes, checked against LLVM's tools."""

import collections
import dataclasses
import re

import pytest
from builds import build, c_source, database, run, text_size, write
from support import constant_policy

from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.format import load_projects
from compiler_opt.policy import blob
from compiler_opt.rollout.build import function_ids
from compiler_opt.rollout.objective import LINKED, OBJECT
from compiler_opt.toolchain.compile import PluginAdvisor
from compiler_opt.toolchain.decisions import name_key

MACHINES = {"aarch64-linux-gnu": 183, "thumbv7em-none-eabi": 40, "riscv32": 243}
SHARED = """
#define KEEP __attribute__((noinline))
KEEP inline int shared(int x) { return x * x * 77 + x; }
static int step(int x) { return shared(x) * 5 + shared(x + 9); }
"""
SOURCES = {
    "a.cpp": SHARED + 'extern "C" int twin_a(int x) { return (x + 1) * x ^ 21; }\n'
    "KEEP static int own(int x) { return x * 1234 + 5; }\n"
    "int a(int x) { return own(step(x)) + step(x + 1) + step(x + 2); }\n",
    "b.cpp": SHARED + 'extern "C" int twin_b(int x) { return (x + 1) * x ^ 21; }\n'
    "KEEP static int own(int x) { return shared(x >> 3) - shared(x * 3); }\n"
    "struct Guard { ~Guard() { shared(n); sink(n); } static void sink(int); int n; };\n"
    'extern "C" int guarded(int x) { Guard g{x}; Guard::sink(own(x)); return x; }\n'
    'extern "C" __attribute__((visibility("hidden"))) int elsewhere(int);\n'
    "int b(int x) { return elsewhere(x) + 1; }\n",
}
FLAGS = ("-Oz", "-ffunction-sections", "-fdata-sections", "-mno-outline")
FRAGMENT = ("-static", "-e0", "--unresolved-symbols=ignore-all", "--noinhibit-exec", "--icf=all")


@pytest.fixture(scope="module", params=MACHINES)
def cross(request, each_llvm, tmp_path_factory):
    """The project as the product builds it, and the folder where the driver and lld built it."""
    tree = write(tmp_path_factory.mktemp("cross") / "tree", SOURCES)
    clang = [str(each_llvm.clang), f"--target={request.param}", *FLAGS]
    extract(database(tree, [(name, [*clang, "-c", name]) for name in SOURCES]), tree.parent / "c")
    run(*clang, "-c", *SOURCES, cwd=tree)
    run(each_llvm.tool("ld.lld"), *FRAGMENT, "a.o", "b.o", "-o", "linked", cwd=tree)
    (project,) = load_projects([tree.parent / "c"], each_llvm)
    return request.param, build(each_llvm, project), tree


def test_object_and_linked_bytes(cross, each_llvm):
    target, built, tree = cross
    assert {module.object_file[18] for module in built.compiled} == {MACHINES[target]}
    assert built.object_bytes == sum(text_size(each_llvm, tree / name) for name in ("a.o", "b.o"))
    assert built.linked_bytes == text_size(each_llvm, tree / "linked") < built.object_bytes


def test_fold_classes(cross):
    _, built, _ = cross
    folded = {function for function, count in built.sizes.fold_counts.items() if count == 2}
    assert folded == {name_key("twin_a"), name_key("twin_b")}
    assert built.sizes.fold_counts.keys() == LINKED.costs(built).keys()
    statics = [
        function_ids(m.function_sizes, at)[m.function_sizes["key"] == name_key("_ZL3owni")].item()
        for at, m in enumerate(built.compiled)
    ]
    assert len({built.sizes.addresses[function] for function in statics}) == 2


def test_costs_add_up_to_the_functions_bytes(cross, each_llvm):
    _, built, tree = cross

    def expected(name):
        """Code by symbol, to leave out padding, and tables by section, less what is shared."""
        rows = run(each_llvm.tool("llvm-readelf"), "--symbols", tree / name).splitlines()
        code = {(r[6], r[1]): int(r[2]) for r in map(str.split, rows) if r[3:4] == ["FUNC"]}
        tables = collections.Counter()
        for row in run(each_llvm.tool("llvm-size"), "-A", tree / name).splitlines():
            if found := re.match(r"\.(ARM\.exidx|ARM\.extab|gcc_except_table)\S*\s+(\d+)", row):
                tables[found[1]] += int(found[2])
        frames = run(each_llvm.tool("llvm-dwarfdump"), "--eh-frame", tree / name)
        entries = sum(int(n, 16) + 4 for n in re.findall(r"^\w+ (\w+) \w+ FDE", frames, re.M))
        return sum(code.values()) + tables.total() + entries

    assert sum(OBJECT.costs(built).values()) == expected("a.o") + expected("b.o")
    # lld ends Arm's index with an entry of its own, and pads the entries of .eh_frame to a word.
    slack = (
        8 if cross[0].startswith("thumb") else 4 * len(built.sizes.addresses) * (cross[0][0] == "a")
    )
    assert 0 <= expected("linked") - sum(LINKED.costs(built).values()) <= slack


def test_the_plugin_decides(cross, each_llvm, random_policy):
    _, built, _ = cross
    always = PluginAdvisor(blob.encode(constant_policy(random_policy("extended"), 5.0)))
    first = dataclasses.replace(built.project, modules=built.project.modules[:1])
    (inlined,) = build(each_llvm, first, always).compiled
    assert inlined.decisions.sites["done"].sum() == 3
    assert name_key("_ZL4stepi") not in inlined.function_sizes["key"].tolist()
    assert name_key("_ZL4stepi") in built.compiled[0].function_sizes["key"].tolist()


def test_each_target_of_a_database_links_apart(tmp_path):
    tree = write(tmp_path / "tree", {"a.c": c_source("f")})
    compilers = ("clang-22", "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb")
    result = extract(
        database(tree, [("a.c", f"{c} -Os -c a.c") for c in compilers]), tmp_path / "c"
    )
    assert result.projects == {"tree-x86_64": 1, "tree-thumbv7em": 1}
