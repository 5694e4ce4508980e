"""Pretraining, which makes the shipped policies, on a corpus of a few small projects."""

import dataclasses
import shutil

import numpy as np
import pytest
from support import FLAGS, constant_policy, make_corpus, sample_sources

from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.evaluate import evaluate
from compiler_opt.features.spec import HEURISTIC
from compiler_opt.learn.checkpoint import Checkpoint
from compiler_opt.learn.passes.sampling import sample, sweep
from compiler_opt.learn.pretraining import refit, shipping
from compiler_opt.learn.pretraining.collector import collect
from compiler_opt.learn.pretraining.corpus import (
    HOLDOUT,
    KINDS,
    PASS_TRAINING,
    TRAINING,
    project_of,
)
from compiler_opt.learn.pretraining.deferral import deferring
from compiler_opt.learn.pretraining.linking import linked
from compiler_opt.learn.pretraining.measurements import FACTS, NO_ROWS, Rows
from compiler_opt.learn.pretraining.passes import Round, trace_passes
from compiler_opt.learn.pretraining.rounds import do_round
from compiler_opt.learn.pretraining.teacher import teacher
from compiler_opt.learn.pretraining.validation import Verdict, cross_validate
from compiler_opt.learn.pretraining.weighting import Weighting, weights
from compiler_opt.learn.pretraining.workspace import Schedule, Workspace
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import LocalPool, open_pool
from compiler_opt.rollout.savings import Saving
from compiler_opt.toolchain.compile import PLAIN, CompileError
from compiler_opt.toolchain.workers import Workers

SCHEDULE = Schedule(searches=1, steps=200, pass_steps=10, folds=2)


@pytest.fixture(scope="module")
def holdout(llvm, tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("holdout"), llvm, {"other": sample_sources("shop")})


@pytest.fixture(scope="module")
def workspace(llvm, corpus, holdout, tmp_path_factory):
    shop, calc = load_projects([corpus], llvm)
    training = [shop, linked(llvm, calc, "calc-program", None, False)]
    training.append(linked(llvm, shop, "shop-thin", "thin", False))
    folder = tmp_path_factory.mktemp("pretrain")
    workspace = Workspace(folder, training, load_projects([holdout], llvm), SCHEDULE)
    for number in range(SCHEDULE.rounds):
        do_round(workspace, number)
    return workspace


@pytest.fixture(scope="module")
def collected(workspace):
    return workspace.collected(SCHEDULE.rounds)


@pytest.fixture(scope="module")
def fitted(collected):
    return refit.Refitter("extended", collected).fit(refit.Fitting(margin=0), 1500)


def pass_rounds(workspace):
    return [Round(workspace.training[1:2], sample, 2), Round(workspace.training[:1], sweep, 2)]


@pytest.fixture(scope="module")
def fits(workspace):
    return shipping.Fits(workspace, trace_passes(workspace, pass_rounds(workspace)))


def test_it_ships_the_settings_that_do_best_on_unseen_projects(
    fits, holdout, tmp_path, monkeypatch
):
    # The first contradicts the heuristic wherever it can.
    candidates = {"contrary": refit.Fitting(margin=-100), "usual": refit.Fitting()}
    monkeypatch.setattr(shipping, "CANDIDATES", candidates)
    shipping.ship(fits, tmp_path)
    (path,) = tmp_path.iterdir()
    policy = load_policy(path)
    assert (policy.provenance["settings"], policy.provenance["projects"]) == (
        "usual",
        ["calc", "shop"],
    )
    assert policy.passes.network.ranks and not {"node_count", "edge_count"} & {*policy.used_names}
    (afresh,) = evaluate([holdout], path).evaluations.values()
    assert afresh.total == fits.workspace.evaluate(policy, fits.workspace.holdout).total


@pytest.mark.parametrize("score", [-5, 5])
def test_a_policy_for_llvms_features_ships_only_if_it_is_better(fits, tmp_path, monkeypatch, score):
    poor = constant_policy(teacher("llvm"), 5)
    monkeypatch.setattr(shipping, "teacher", lambda _: poor if score < 0 else teacher("llvm"))
    if score > 0:
        monkeypatch.setattr(refit.Refitter, "fit", lambda *_: poor)
    shipping.ship_for_llvm(fits, tmp_path)
    assert [load_policy(p).needs_plugin for p in tmp_path.iterdir()] == [False] * (score < 0)


def test_passes_that_were_traced_are_not_traced_again(workspace, fits):
    traces = {path: path.stat().st_mtime_ns for path in workspace.folder.glob("passes/*/*")}
    traced = trace_passes(workspace, pass_rounds(workspace))
    assert traced.projects == ["calc", "shop"] and len(traces) == 2
    assert {knob.split(":")[0] for knob in traced.samples.knobs} == {"compile", "code"}
    assert all(path.stat().st_mtime_ns == time for path, time in traces.items())


def test_each_project_is_judged_by_a_fit_without_it(workspace):
    left_out = []
    verdict = cross_validate(workspace, lambda fold: left_out.append(fold) or teacher("extended"))
    assert left_out == [{"calc"}, {"shop"}]
    assert [build.name for build in verdict.builds] == ["calc-program", "shop", "shop-thin"]


def test_a_fit_learns_nothing_from_a_project_that_is_left_out(collected):
    facts = collected.measured.facts.copy()
    facts["bytes"][collected.projects[facts["project"]] == "calc"] *= -1
    lying = dataclasses.replace(
        collected, measured=dataclasses.replace(collected.measured, facts=facts)
    )

    def kernels(without):
        refitters = (refit.Refitter("extended", data) for data in (collected, lying))
        return (r.fit(refit.Fitting(), 5, without).layers[0].kernel for r in refitters)

    assert np.array_equal(*kernels(["calc"])) and not np.array_equal(*kernels([]))


def test_a_verdict_weighs_projects_alike_and_minds_the_worst():
    sizes = {"a-thin": (100, 80), "a-full": (10**6, 8 * 10**5), "a-Os": (10, 8), "b-Os": (80, 100)}
    verdict = Verdict([Saving(name, 1, 0, 0, *pair) for name, pair in sizes.items()])
    assert verdict.means() == pytest.approx({"a": 20, "b": -25})
    assert verdict.mean == pytest.approx(0, abs=1e-9) and verdict.score < -1
    assert refit.shares(np.array(["a", "a", "b", "c"]), ["c"]).tolist() == [0.5, 0.5, 1, 0]


def test_what_the_search_kept_is_among_the_lessons(workspace, collected):
    stored = [Checkpoint.load(workspace.round_file(0, build)) for build in workspace.training]
    assert all(s.facts["tuned"] <= s.facts["bytes"] for s in stored)
    tuned = {index for index, s in enumerate(stored) if s.facts["tuned"] < s.facts["bytes"]}
    facts = collected.anchors.facts[collected.anchors.facts["round"] == 0]
    assert tuned and set(facts["project"][facts["tuned"] != 0]) == tuned


@pytest.mark.parametrize("census", [False, True])
def test_a_refit_decides_as_the_measurements_say(collected, fitted, census):
    saved = weights(collected.measured, np.maximum(collected.sizes, 8000), Weighting())
    inline = fitted.scores(collected.measured.columns(fitted.used, census)) > 0
    for wanted in (True, False):
        alike = (saved > 0) == wanted
        assert np.average(inline[alike] == wanted, weights=np.abs(saved[alike])) > 0.8


def test_it_learns_in_both_phases_of_thin_lto_and_from_a_census(collected, fitted):
    rows = collected.measured
    assert rows.column("phase_is_link").any() and rows.column("phase_is_pre_link").any()
    assert rows.column("callee_modules").max() == 1 < rows.column("callee_modules", True).max()
    assert fitted.mode("thin-link") == fitted.mode("thin-pre-link") == "network"
    assert {"phase_is_link", "callee_is_counted", "callee_modules"} <= set(fitted.used_names)


@pytest.mark.parametrize("margin", [0.25, 2.0])
def test_a_score_within_the_margin_leaves_a_call_to_c_to_the_heuristic(collected, fitted, margin):
    values = collected.measured.columns(fitted.used)
    own, heuristic = fitted.scores(values), collected.measured.column(HEURISTIC.name) > 0
    assert (heuristic != (own > 0))[np.abs(own) < 2].any()
    in_c = collected.measured.column("callee_is_cxx") == 0
    expected = own + in_c * np.where(heuristic, margin, -margin)
    assert in_c.any() and not in_c.all()
    np.testing.assert_allclose(deferring(fitted, margin).scores(values), expected, atol=1e-4)


def test_a_project_that_is_done_again_yields_the_same(workspace, tmp_path):
    folder = shutil.copytree(workspace.folder, tmp_path / "again")
    again = Workspace(folder, workspace.training, workspace.holdout, SCHEDULE)
    again.round_file(0, again.training[0]).unlink()
    collect(again, teacher("extended"), 0, again.training[0])
    assert (
        again.collected(1).measured.facts.tolist() == workspace.collected(1).measured.facts.tolist()
    )


def test_a_crashed_module_saves_nothing_and_is_tried_again(workspace, random_policy, monkeypatch):
    # With a score of its own, since the workspace remembers each policy's verdict.
    policy, run = constant_policy(random_policy(), -4), LocalPool._compile
    workspace.evaluate(teacher("llvm"), workspace.holdout)

    def crash(pool, job):
        if "stock" in job.module.name:
            return CompileError(job.module.name, "clang crashed", "", "clang")
        return run(pool, job)

    with monkeypatch.context() as patch:
        patch.setattr(LocalPool, "_compile", crash)
        crashed = workspace.evaluate(policy, workspace.holdout)
    whole = workspace.evaluate(policy, workspace.holdout)
    assert (len(crashed.set_aside), whole.set_aside) == (1, ())
    assert crashed.total.modules == whole.total.modules
    assert crashed.total.heuristic_linked == whole.total.heuristic_linked
    assert whole.total.object_percent < crashed.total.object_percent <= 0


def test_other_weights_get_another_verdict(workspace, random_policy):
    policies = (constant_policy(random_policy(), score) for score in (5, -5))
    always, never = (workspace.evaluate(policy, workspace.holdout) for policy in policies)
    assert always.total.policy_linked != never.total.policy_linked


def test_other_projects_are_refused(workspace):
    with pytest.raises(CompilerOptError, match="corpus has changed"):
        Workspace(workspace.folder, workspace.holdout, workspace.training, SCHEDULE)


def test_it_learns_from_fifty_projects_that_are_neither_held_out_nor_tested():
    learned, held = (
        set(
            public_projects(" ".join(names for kinds in chosen for names in kinds.values()).split())
        )
        for chosen in ((TRAINING, PASS_TRAINING), (HOLDOUT,))
    )
    assert learned <= set(public_projects(["wide", "firmware"]))
    assert held == set(public_projects(["holdout"]))
    in_c = [project for project in learned if all(s.endswith(".c") for s in project.sources)]
    assert len(learned) >= 50 and 2 * len(in_c) >= len(learned)
    assert TRAINING.keys() == KINDS.keys()
    assert {project_of(f"lz4-frame-{kind}") for kind in KINDS} == {"lz4-frame"}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_link_keeps_what_is_reached(llvm, name, tmp_path):
    kind, step = KINDS[name], "__attribute__((noinline)) int @(int x) { return x * x + #; }\n"
    sources = {
        "a.c": step.replace("@", "used").replace("#", "1"),
        "b.c": step.replace("@", "unused").replace("#", "2"),
        "main.c": "int used(int); int main(int n, char **v) { return used(n) + 1; }",
    }
    target = [f"--target={kind.sources.target}"] if kind.sources.target else []
    make_corpus(tmp_path, llvm, {"p": sources}, (*FLAGS, *target, *kind.sources.flags))
    project = linked(llvm, load_projects([tmp_path], llvm)[0], "p", kind.lto, kind.library)
    with open_pool(Workers(clang=llvm.clang)) as pool:
        (build,) = Builder(pool, 3).build([project], PLAIN)
    kept = {symbol.name for _, binary in build.binaries() for symbol in binary.functions()}
    assert (b"used" in kept, b"unused" in kept) == (True, kind.library)
    assert any(done.lto_objects for done in build.linked.values()) == bool(kind.lto)


def test_a_gain_is_capped_below_a_loss_and_a_tie_goes_to_the_heuristic():
    random = np.random.default_rng(0)
    rows = Rows(*(np.zeros((500, *part.shape[1:]), part.dtype) for part in vars(NO_ROWS).values()))
    facts, weighting = rows.facts, Weighting(most_gain=0.01, most=0.04)
    facts["callee"], facts["round"] = random.integers(0, 20, 500), random.integers(0, 3, 500)
    facts["calls"], facts["coverage"] = 1, random.uniform(0, 0.1, 500)
    facts["heuristic"] = random.random(500) < 0.5
    sizes = np.array([50_000])
    assert ((weights(rows, sizes, weighting) > 0) == facts["heuristic"]).all()
    facts["bytes"] = random.normal(0, 1e4, 500)
    found = weights(rows, sizes, weighting)
    for was_right, cap in ((False, 500), (True, 2000)):
        own = ((found > 0) == facts["heuristic"]) == was_right
        totals = np.bincount(facts["callee"][own].astype(int), np.abs(found[own]))
        assert totals == pytest.approx(cap)


def test_a_partner_is_any_row_of_the_same_callee_project_and_round():
    random = np.random.default_rng(0)
    facts = np.zeros(200, FACTS)
    facts["callee"], facts["project"], facts["round"] = random.integers(0, 3, (3, 200))
    rows = random.integers(0, 200, (100, 50))
    found = refit.partners(facts, rows, random)
    assert (facts[found] == facts[rows]).all()
    assert set(found.ravel()) == set(range(200))
