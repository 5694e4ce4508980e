"""What a build with flips is forced to do, in a real build with and without ThinLTO."""

import collections

import numpy as np
import pytest

from compiler_opt.attribution import flips, forcing
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.corpus.format import load_projects
from compiler_opt.learn.pretraining.linking import linked
from compiler_opt.policy import blob
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.workers import Workers


@pytest.fixture(scope="module", params=[None, "thin"])
def graph(request, llvm, corpus, random_policy):
    project = linked(llvm, load_projects([corpus], llvm)[0], "p", request.param, library=True)
    with open_pool(Workers(clang=llvm.clang)) as pool:
        builder = Builder(pool, len(project.modules))
        (build,) = builder.build([project], advisor_for(llvm, random_policy(), seed=1))
    return CallGraph(build, builder.objective)


def test_an_edge_is_held_only_where_it_was_decided_one_way(graph):
    links, answers, last = len(graph.build.compiled), collections.defaultdict(set), {}
    for row in np.flatnonzero(graph.live).tolist():
        (log,), edge = graph.modules_of([row]), (graph.callers[row], graph.callees[row])
        answers[edge, min(log, links)].add(graph.sites["inline"][row])
        last[edge, log] = row
    wanted = [row for (edge, log), row in last.items() if len(answers[edge, min(log, links)]) == 1]
    assert 0 < len(wanted) < len(last)
    assert graph.unanimous.tolist() == sorted(wanted)


@pytest.mark.parametrize("seed", range(3))
def test_the_tables_hold_what_the_overrides_by_name_do(graph, seed):
    random, links = np.random.default_rng(seed), len(graph.build.compiled)
    order = flips.candidates(graph, np.zeros(len(graph.sites)), random)
    chosen = flips.choose_flips(graph, order, 2, random)[:4]
    by_name = forcing.overrides_for(graph, chosen)
    in_modules, in_links = forcing.tables_for(graph, chosen)

    def entries(table):
        return {table[at : at + 16] for at in range(0, len(table), 16)}

    assert {at: entries(table) for at, table in in_modules.items()} == {
        at: entries(blob.encode_forced(found)) for at, found in by_name.items() if at < links
    }
    of_links = [override for at, found in by_name.items() if at >= links for override in found]
    assert entries(in_links) == entries(blob.encode_forced(of_links))
    assert by_name and bool(in_links) == graph.build.has_lto
