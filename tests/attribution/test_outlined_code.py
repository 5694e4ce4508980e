"""Code that LLVM outlines counts for the functions that it came from."""

import pytest
from support import FLAGS, make_corpus

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.pass_credit import has_outlined_code
from compiler_opt.corpus.format import load_projects
from compiler_opt.learn.pretraining.linking import linked
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.workers import Workers

STORES = "".join(f"p[{n}] = {3 * n + 1};" for n in range(12))
COPY = "__attribute__((noinline)) void copy@(volatile int *p) { # p[20] = 10@; }"
SOURCE = "".join(COPY.replace("@", str(n)).replace("#", STORES) for n in range(3))
SOURCE += "int p[30]; int main(void) { copy0(p); copy1(p); copy2(p); return p[1]; }"


@pytest.mark.parametrize("lto", [None, "thin", "full"])
def test_each_copy_pays_its_share(llvm, tmp_path, lto):
    flags = (*FLAGS, "--target=thumbv7em-none-eabi")
    (project,) = load_projects([make_corpus(tmp_path, llvm, {"p": {"a.c": SOURCE}}, flags)], llvm)
    with open_pool(Workers(clang=llvm.clang)) as pool:
        builder = Builder(pool, 1)
        (build,) = builder.build([linked(llvm, project, "p", lto, False)], advisor_for(llvm, None))
    graph = CallGraph(build, builder.objective)
    costs = {graph.name(function): cost for function, cost in graph.costs.items()}
    assert has_outlined_code([build]) and costs.keys() == {"main", "copy0", "copy1", "copy2"}
    assert sum(costs.values()) == pytest.approx(sum(build.sizes.costs.values()))
    shares = {graph.name(f): round(cost - build.sizes.costs[f]) for f, cost in graph.costs.items()}
    assert shares["copy0"] == shares["copy1"] == shares["copy2"] > shares["main"] == 0
