"""A trial makes no machine code that its link would throw away, and measures the same."""

import pytest
from support import constant_policy, make_corpus

from compiler_opt.attribution import flips
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.corpus.format import load_projects
from compiler_opt.learn.learners import explorer
from compiler_opt.learn.pretraining.linking import linked
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.objective import OBJECTIVES
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.readers import read_sizes
from compiler_opt.toolchain.workers import Workers

HEADER = """
void sink(int, int);
inline void inner(int x) { sink(x, 1); sink(x, 2); }
inline void shared(int x) { inner(x); sink(x, 3); }
inline void flipped(int x) { sink(x, 4); sink(x, 5); }
"""
USER = "void use@(int x) { shared(x); flipped(x); sink(@, @); }\n"
UNUSED = "void unused@(int x) { sink(x, @); sink(@, x); sink(x, x); }\n"
MAIN = "void use0(int), use1(int), use2(int), use3(int); void sink(int, int) {}\n"
MAIN += "int main(int n, char **) { use0(n); use1(n); use2(n); use3(n); }"
SOURCES = {f"m{n}.cpp": HEADER + (USER + UNUSED).replace("@", str(n)) for n in range(4)}


@pytest.fixture
def trial(llvm, random_policy, tmp_path):
    """Inlines every call to `flipped`, in a program in which nothing was inlined."""
    (project,) = load_projects(
        [make_corpus(tmp_path, llvm, {"p": SOURCES | {"main.cpp": MAIN}})], llvm
    )
    advisor = advisor_for(llvm, constant_policy(random_policy(), -5))

    def build(objective="linked"):
        builder = Builder(pool, 5, OBJECTIVES[objective])
        (plain,) = builder.build([linked(llvm, project, "p", None, False)], advisor)
        base = CallGraph(plain, builder.objective)
        callees = tuple(f for f in base.rows if "flipped" in base.name(f))
        parts = flips.parts_of(base, callees)
        chosen = [flips.flip_of(callees, parts, parts)]
        return explorer.build_flipped(builder, [base], [chosen], advisor)[0]

    with open_pool(Workers(clang=llvm.clang)) as pool:
        yield build


def sizes_in_last_user(trial):
    functions = read_sizes(trial.other.build.compiled[3].object_file).functions()
    return {symbol.name.decode(): symbol.size for symbol in functions}


def test_the_binary_is_the_same_from_less_code(trial, monkeypatch):
    spared = trial()
    monkeypatch.setattr(explorer, "unshipped", lambda *_: {})
    whole = trial()
    assert spared.other.costs == whole.other.costs != whole.base.costs
    assert spared.other.build.linked_bytes == whole.other.build.linked_bytes
    less, more = sizes_in_last_user(spared), sizes_in_last_user(whole)
    assert more.keys() - less.keys() == {"_Z5inneri", "_Z6sharedi"}
    assert less.get("_Z7unused3i", 0) < more["_Z7unused3i"] / 4


def test_object_bytes_count_every_copy(trial):
    assert {"_Z5inneri", "_Z6sharedi"} < sizes_in_last_user(trial("object")).keys()
