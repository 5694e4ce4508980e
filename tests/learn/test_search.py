"""What tuning tries next, after a batch of flips did not make the link smaller."""

import dataclasses

from support import constant_policy, make_corpus

from compiler_opt.attribution import flips
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.credit import credits
from compiler_opt.corpus.format import load_projects
from compiler_opt.learn.learners.explorer import Explorer, build_flipped
from compiler_opt.learn.learners.search import _split, apply_sure_flips
from compiler_opt.policy.policy import Override
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.workers import Workers


def callee(name, callers):
    """Inlining it pays if it has one caller, and costs if it has several."""
    work = "".join(f"{name}_sink(x, {n});" for n in range(7))
    text = f"void {name}_sink(int, int); static void {name}(int x) {{ {work} }}\n"
    calls = (f"void {name}{n}(int x) {{ {name}(x); {name}_sink({n}, 9); }}" for n in range(callers))
    return text + "\n".join(calls)


def test_a_rejected_batch_loses_its_harmful_flips_or_else_its_worse_half(
    llvm, random_policy, tmp_path
):
    source = callee("a", 1) + callee("b", 1) + callee("shared", 4)
    projects = load_projects([make_corpus(tmp_path, llvm, {"p": {"a.c": source}})], llvm)
    advisor = advisor_for(llvm, constant_policy(random_policy(), -5))
    with open_pool(Workers(clang=llvm.clang, jobs=1)) as pool:
        builder = Builder(pool, 1)
        base = CallGraph(builder.build(projects, advisor)[0], builder.objective)

        def flip(function):
            parts = flips.parts_of(base, (function,))
            return flips.flip_of((function,), parts, parts)

        def split(*batch):
            (trial,) = build_flipped(builder, [base], [batch], advisor)
            return _split(base, trial.other, batch)

        first, second, harmful = sorted(map(flip, base.rows), key=lambda made: len(made.parts))
        assert split(harmful, first, second) == [first, second]
        assert split(first, second) == [first]
        assert split(first) == split(harmful) == []


def test_a_measured_gain_is_a_lead_until_it_is_forgotten(llvm, random_policy, tmp_path):
    projects = load_projects([make_corpus(tmp_path, llvm, {"p": {"a.c": callee("a", 1)}})], llvm)
    advisor, explorer = advisor_for(llvm, constant_policy(random_policy(), -5)), Explorer(True)
    with open_pool(Workers(clang=llvm.clang, jobs=1)) as pool:
        builder = Builder(pool, 1)
        base = CallGraph(builder.build(projects, advisor)[0], builder.objective)
        parts = flips.parts_of(base, callees := tuple(base.rows))
        batch = [flips.flip_of(callees, parts, parts)]
        (trial,) = build_flipped(builder, [base], [batch], advisor)
    explorer.remember(base, credits(base, trial.other, batch))
    assert explorer._leads(base).max() > 0
    explorer.forget(base, batch)
    assert not explorer._leads(base).any()


def corrected(llvm, tmp_path, source, policy):
    """The decisions that `apply_sure_flips` keeps, as (callee, inline), and the compiles in all."""
    projects = load_projects([make_corpus(tmp_path, llvm, {"p": {"a.c": source}})], llvm)
    with open_pool(Workers(clang=llvm.clang, jobs=1)) as pool:
        builder = Builder(pool, 1)
        before = builder.build(projects, advisor_for(llvm, policy))
        policy, after = apply_sure_flips(builder, policy, before, before)
    assert after[0].linked_bytes < before[0].linked_bytes
    kept = {(o.callee, o.inline) for entries in policy.overrides.values() for o in entries}
    return kept, builder.budget.spent


def test_last_calls_are_inlined_without_a_trial_and_shared_callees_are_not(
    llvm, random_policy, tmp_path
):
    source = callee("a", 1) + callee("b", 1) + callee("shared", 4)
    never = constant_policy(random_policy(), -5)
    assert corrected(llvm, tmp_path, source, never) == ({("a", True), ("b", True)}, 2)


def test_a_small_function_with_few_calls_is_inlined_away(llvm, random_policy, tmp_path):
    source = callee("large", 3) + (
        "void sink(int); static void small(int x) { sink(x + 1); }"
        "void f(int x) { small(x); sink(1); } void g(int x) { small(x); sink(2); }"
    )
    never = constant_policy(random_policy(), -5)
    assert corrected(llvm, tmp_path, source, never)[0] == {("small", True)}


def test_a_call_is_kept_if_its_callee_is_shipped_anyway(llvm, random_policy, tmp_path):
    source = callee("shared", 2).replace("static", "")
    always = dataclasses.replace(constant_policy(random_policy(), 5), growth_limit=100)
    kept = {"a.c": (Override("shared0", "shared", False),)}
    always = dataclasses.replace(always, overrides=kept)
    assert corrected(llvm, tmp_path, source, always)[0] == {("shared", False)}
