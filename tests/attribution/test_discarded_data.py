"""A flip is charged for the data that it keeps in the binary."""

import pytest
from builds import write
from linked_builds import extracted, recorded
from support import constant_policy

from compiler_opt.attribution import flips
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.credit import effects
from compiler_opt.corpus.format import load_projects
from compiler_opt.learn.learners.explorer import build_flipped
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.workers import Workers

METHODS = range(20)
# Once Base's constructor is inlined, its store of Base's vtable is dead.
SOURCE = f"""
struct Base {{
  int x; Base(int x) : x(x) {{}} {"".join(f"virtual int f{n}() = 0;" for n in METHODS)}
}};
struct Leaf : Base {{ Leaf(int); {"".join(f"int f{n}() {{ return x; }}" for n in METHODS)} }};
__attribute__((noinline)) Leaf::Leaf(int x) : Base(x) {{}}
Base *volatile kept;
int main(int count, char **) {{ kept = new Leaf(count); return kept->f3(); }}
"""


def test_a_constructor_that_stays_costs_its_vtable(llvm, random_policy, tmp_path):
    tree = write(tmp_path / "tree", {"a.cpp": SOURCE})
    compile_ = f"{llvm.tool('clang++')} -Oz -fno-rtti -fPIE -ffunction-sections -fdata-sections"
    link = f"{llvm.tool('clang++')} -pie -fuse-ld=lld -Wl,--gc-sections a.o -o a"
    recorded(tree, "sh", "-c", f"{compile_} -c a.cpp && {link}")
    projects = load_projects([extracted(tree, tmp_path / "recording").corpus], llvm)
    advisor = advisor_for(llvm, constant_policy(random_policy(), 5))
    with open_pool(Workers(clang=llvm.clang, jobs=1)) as pool:
        builder = Builder(pool, 1)
        base = CallGraph(builder.build(projects, advisor)[0], builder.objective)
        callees = tuple(f for f in base.rows if base.name(f).startswith("_ZN4BaseC2"))
        parts = flips.parts_of(base, callees)
        (trial,) = build_flipped(builder, [base], [[flips.flip_of(callees, parts, parts)]], advisor)
    (effect,) = effects(base, trial.other, trial.flips)
    grown = trial.other.build.linked_bytes - base.build.linked_bytes
    assert grown > 32 * len(METHODS), "each entry has a pointer and a relocation"
    assert effect.total == pytest.approx(grown, rel=0.1)
