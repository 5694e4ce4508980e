"""What a function costs in the user's own link, and which candidates are refused."""

import dataclasses

import pytest
from builds import database, write
from support import constant_policy, make_corpus

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.format import load_projects
from compiler_opt.evaluate import evaluate
from compiler_opt.policy.policy import NO_FRAME_BOUND
from compiler_opt.rollout.advisors import advisor_for, channel_advisor
from compiler_opt.rollout.builder import Builder, Changes
from compiler_opt.rollout.objective import LINKED
from compiler_opt.rollout.pool import open_pool
from compiler_opt.run.best import selection_score
from compiler_opt.toolchain.compile import PLAIN
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.workers import Workers

LIBRARY = """
static int step(int x) { return x * x + x / 7; }
static int other(int x) { return x * 9 + x / 5; }
int used(int x) { return step(x) + step(x + 1); }
int unused(int x) { return other(x) + other(x + 1); }
"""
PADDING = 16  # before the next aligned section; it belongs to no function
MAIN = "int used(int);\nint main(int count, char **words) { return used(count); }"
INLINE_ONLY = "inline int twice(int x) { return x + x; }\nint used(int x) { return twice(x); }"
BUFFER = """
void show(char *);
void say(void) { char line[200]; show(line); show(line + 1); show(line + 2); show(line + 3); }
void layer(void) { say(); show(0); }
"""


@pytest.fixture
def builder():
    with open_pool(Workers(clang="clang-22")) as pool:
        yield Builder(pool, 2)


def linked(tmp_path, llvm, library, *programs):
    """A project in which each of `programs` links main.c and lib.c."""
    tree = write(tmp_path / "tree", {"lib.c": library, "main.c": MAIN})
    flags = "-Oz -ffunction-sections"
    entries = [(f"{n}.c", f"clang-22 {flags} -c {n}.c -o {n}.o") for n in ("lib", "main")]
    links = [f"clang-22 -fuse-ld=lld -Wl,--gc-sections main.o lib.o -o {p}" for p in programs]
    return load_projects(
        [extract(database(tree, entries), tmp_path / "c", links=links).corpus], llvm
    )


def test_a_discarded_function_costs_nothing_and_is_not_explored(builder, llvm, tmp_path):
    (build,) = builder.build(linked(tmp_path, llvm, LIBRARY, "app"), advisor_for(llvm, None))
    graph = CallGraph(build, LINKED)
    assert name_key("used") in graph.costs and name_key("unused") not in graph.costs
    assert {graph.name(callee) for callee in graph.callees.tolist()} == {"step", "other"}
    assert [graph.name(callee) for callee in graph.rows] == ["step"]


def test_a_module_in_two_links_is_compiled_once_and_credited_twice(builder, llvm, tmp_path):
    (one,) = builder.build(linked(tmp_path / "1", llvm, LIBRARY, "a"), PLAIN)
    (two,) = builder.build(linked(tmp_path / "2", llvm, LIBRARY, "a", "b"), PLAIN)
    assert builder.budget.spent == 4
    assert two.linked_bytes == 2 * one.linked_bytes
    assert two.sizes.costs[name_key("used")] == 2 * one.sizes.costs[name_key("used")]


def test_the_costs_explain_a_change_in_shipped_bytes(builder, llvm, random_policy, tmp_path):
    projects = linked(tmp_path, llvm, LIBRARY, "app")
    never, always = (
        builder.build(projects, advisor_for(llvm, constant_policy(random_policy(), score)))[0]
        for score in (-5, 5)
    )
    explained = sum(never.sizes.costs.values()) - sum(always.sizes.costs.values())
    assert explained == pytest.approx(never.linked_bytes - always.linked_bytes, abs=PADDING)
    assert len(never.sizes.costs) == len(always.sizes.costs) + 1


@pytest.mark.parametrize("link_is_known", [True, False])
def test_a_new_undefined_symbol_is_no_saving(builder, llvm, random_policy, tmp_path, link_is_known):
    if link_is_known:
        projects = linked(tmp_path, llvm, INLINE_ONLY, "app")
    else:
        projects = load_projects([make_corpus(tmp_path, llvm, {"p": {"a.c": INLINE_ONLY}})], llvm)
    baseline = builder.build(projects, PLAIN)
    # The channel has none of the plugin's safety rules.
    careless = channel_advisor(constant_policy(random_policy(), -5))
    after = list(builder.rebuild(baseline, [Changes.everything(baseline[0], careless)]))
    evaluation = builder.compare(baseline, after)
    assert "twice" in evaluation.link_errors[0]
    assert evaluation.total.saved == 0
    assert selection_score(evaluation, LINKED) < -1e9


def test_the_frames_that_grew_are_reported(llvm, random_policy, tmp_path):
    corpus = make_corpus(tmp_path, llvm, {"p": {"a.c": BUFFER}})
    eager = dataclasses.replace(
        constant_policy(random_policy(), 5), max_frame_growth=NO_FRAME_BOUND
    )
    ((frame,),) = (e.frames for e in evaluate(corpus, eager).evaluations.values())
    assert (frame.function, frame.heuristic) == ("layer", 8)
    assert 200 <= frame.policy < 256
    (bounded,) = evaluate(corpus, eager, max_frame_growth=64).evaluations.values()
    assert bounded.frames == ()
