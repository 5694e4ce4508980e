"""The credit for a decision, on sources whose right answer is known."""

import dataclasses

import numpy as np
import pytest
from support import constant_policy, make_corpus

from compiler_opt.attribution import census, flips
from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.attribution.credit import credits, effects
from compiler_opt.corpus.format import load_projects
from compiler_opt.features.spec import GENERAL_FEATURES, feature_set
from compiler_opt.learn.learners.explorer import build_flipped
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.objective import OBJECTIVES
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.workers import Workers

WORK = "sink(x, 1); sink(x, 2); sink(x, 3); sink(x, 4); sink(x, 5); sink(x, 6); sink(x, 7);"
HEAD = "void sink(int, int);\n"
TEMPLATE = f"{HEAD}template <typename T> void shared(T x) {{ {WORK} }}\n"
PROJECTS = {
    "once": {"a.c": f"{HEAD}static void once(int x) {{ {WORK} }} void f(int x) {{ once(x); }}"},
    "all": {
        "a.c": HEAD
        + "static void small(int x) { sink(x, 1); sink(2, 2); }\n"
        + "".join(f"void f{n}(int x) {{ small(x); sink({n}, {n}); }}\n" for n in (3, 4))
    },
    "template": {
        "a.cpp": TEMPLATE + "void f(int x) { shared(x); sink(8, 8); }",
        "b.cpp": TEMPLATE + "void g(int x) { shared(x); sink(9, 9); }",
    },
    "fold": {
        "a.cpp": TEMPLATE
        + "void f(int x) { shared(x); sink(8, 8); } void g(unsigned x) { shared(x); sink(9, 9); }"
    },
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory, llvm, random_policy):
    """Builds a project inlining nothing (or everything), then again with one callee flipped."""
    folder = make_corpus(tmp_path_factory.mktemp("credit"), llvm, PROJECTS)
    projects = {project.name: project for project in load_projects([folder], llvm)}

    def measure(name, *, score=-5, icf="all", objective="linked", parts=slice(None)):
        advisor = advisor_for(llvm, constant_policy(random_policy(), score))
        builder = Builder(pool, 2, OBJECTIVES[objective], icf=icf)
        base = CallGraph(builder.build([projects[name]], advisor)[0], builder.objective)
        callees = base.fold_class[min(base.rows)]
        every = flips.parts_of(base, callees)
        flip = flips.flip_of(callees, every[parts], every)
        (trial,) = build_flipped(builder, [base], [[flip]], advisor)
        shrunk = builder.objective.size(base.build) - builder.objective.size(trial.other.build)
        return credits(base, trial.other, [flip]), shrunk, trial

    with open_pool(Workers(clang=llvm.clang, jobs=1)) as pool:
        yield measure


def saved(found):
    return sum(credit.bytes_saved for credit in found)


PADDING = 8  # between functions and after the last unwind entry; it belongs to no decision


def test_a_static_function_called_once_is_worth_inlining(lab):
    found, shrunk, trial = lab("once")
    assert shrunk > 20
    assert saved(found) == pytest.approx(shrunk, abs=PADDING)
    assert [credit.winner for credit in found] == [trial.other]


def test_the_credit_is_the_same_from_the_other_side(lab):
    found, shrunk, trial = lab("once", score=5)
    assert shrunk < 0
    assert saved(found) == saved(lab("once")[0])
    assert [credit.winner for credit in found] == [trial.base]


def test_a_callee_that_vanishes_only_if_all_calls_are_inlined(lab):
    _, one_call_saves, _ = lab("all", parts=slice(1))
    found, all_calls_save, _ = lab("all")
    assert one_call_saves < 0 < all_calls_save
    assert len(found) == 2
    assert all(credit.bytes_saved > 0 for credit in found)
    assert saved(found) == pytest.approx(all_calls_save, abs=PADDING)


def test_a_sample_of_the_calls_gets_its_share_of_the_callee(lab):
    (sampled,), _, _ = lab("all", parts=slice(1))
    assert sampled.bytes_saved == pytest.approx(saved(lab("all")[0]) / 2, abs=2)


def test_a_template_shared_by_two_modules_shrinks_objects_and_grows_the_binary(lab):
    for objective, sign in (("object", 1), ("linked", -1)):
        found, shrunk, _ = lab("template", objective=objective)
        assert sign * shrunk > 20
        assert [np.sign(credit.bytes_saved) for credit in found] == [sign, sign]
        assert saved(found) == pytest.approx(shrunk, abs=PADDING)


def test_two_functions_that_fold_count_once(lab):
    folded, shrunk, trial = lab("fold")
    assert len(trial.flips[0].callees) == 2
    assert saved(folded) == pytest.approx(shrunk, abs=PADDING)
    assert saved(folded) < 0

    apart, shrunk, trial = lab("fold", icf="none")
    assert len(trial.flips[0].callees) == 1
    assert saved(apart) == pytest.approx(shrunk, abs=PADDING)
    assert saved(apart) > 0


def test_a_slice_gets_only_its_share_of_a_function_defined_elsewhere_too(lab):
    whole, _, trial = lab("fold", icf="none")
    (callee,) = trial.flips[0].callees
    sliced = credits(trial.base, trial.other, trial.flips, {callee: 0.1})
    assert saved(sliced) == pytest.approx(saved(whole) - 0.9 * trial.base.costs[callee])


@pytest.mark.parametrize("seed", range(3))
def test_a_flip_among_many_measures_what_it_does_alone(llvm, corpus, seed):
    shop = load_projects([corpus], llvm)[:1]
    random = np.random.default_rng(seed)
    with open_pool(Workers(clang=llvm.clang)) as pool:
        builder, advisor = Builder(pool, 3), advisor_for(llvm, None)
        base = CallGraph(builder.build(shop, advisor)[0], builder.objective)
        order = flips.candidates(base, np.log(base.estimated_bytes), random)
        chosen = flips.choose_flips(base, order, 6, random)
        (trial,) = build_flipped(builder, [base], [chosen], advisor)
        found = [effect for effect in effects(base, trial.other, chosen) if effect.clean]
        alone = [
            build_flipped(builder, [base], [[effect.flip]], advisor)[0] for effect in found[:3]
        ]
    assert len(found) >= 3
    for effect, single in zip(found, alone, strict=False):
        grown = sum(single.other.costs.values()) - sum(base.costs.values())
        assert effect.total == pytest.approx(grown, abs=PADDING)
    regions = [f for flip in chosen for part in flip.parts for f in part.region]
    assert len(regions) == len(set(regions))


def test_the_census_reads_the_same_in_numpy_and_in_the_plugin(llvm, corpus, random_policy):
    shop, spec = load_projects([corpus], llvm)[:1], feature_set("extended") + GENERAL_FEATURES
    with open_pool(Workers(clang=llvm.clang)) as pool:
        builder = Builder(pool, 3)
        (before,) = builder.build(shop, advisor_for(llvm, None, log_also=spec))
        taken = census.take_census([CallGraph(before, builder.objective)])
        policy = dataclasses.replace(random_policy(), follows_heuristic=True, census=taken)
        (after,) = builder.build(shop, advisor_for(llvm, policy, log_also=spec))
    names = [feature.name for feature in spec]
    expected = CallGraph(after, builder.objective).values(names)
    assert not np.array_equal(CallGraph(before, builder.objective).values(names), expected)
    patched = CallGraph(census.with_census(before, taken), builder.objective).values(names)
    np.testing.assert_allclose(patched, expected, rtol=1e-5, atol=1e-3)

    counts = census.count_definitions(llvm, shop[0])
    shared = {int(key): int(n) for key, n in taken.programs[0][["key", "modules"]] if n > 1}
    assert shared and shared.items() <= counts.items()


def test_the_flips_between_two_builds_are_those_that_were_forced(lab):
    for parts in (slice(None), slice(1)):
        _, _, trial = lab("all", parts=parts)
        assert flips.flips_between(trial.base, trial.other) == list(trial.flips)
        assert flips.flips_between(trial.other, trial.other) == []
        (back,) = flips.flips_between(trial.other, trial.base)
        assert [part.inline for part in back.parts] == [False] * len(trial.flips[0].parts)
