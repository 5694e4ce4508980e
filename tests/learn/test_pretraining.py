"""Pretraining, which makes the shipped policies, on a corpus of a few small projects."""

import dataclasses
import shutil

import msgspec
import numpy as np
import pytest
from support import FLAGS, constant_policy, make_corpus, sample_sources

from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.evaluate import evaluate
from compiler_opt.features.spec import HEURISTIC
from compiler_opt.learn.pretraining import refit
from compiler_opt.learn.pretraining.collector import collect
from compiler_opt.learn.pretraining.corpus import HOLDOUT, KINDS, PASS_TRAINING, TRAINING
from compiler_opt.learn.pretraining.deferral import deferring
from compiler_opt.learn.pretraining.linking import linked
from compiler_opt.learn.pretraining.measurements import FACTS, NO_ROWS, Rows
from compiler_opt.learn.pretraining.rounds import do_round
from compiler_opt.learn.pretraining.shipping import holdout_score, ship
from compiler_opt.learn.pretraining.teacher import teacher
from compiler_opt.learn.pretraining.weighting import Weighting, weights
from compiler_opt.learn.pretraining.workspace import Schedule, Workspace
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import LocalPool, open_pool
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.compile import PLAIN, CompileError
from compiler_opt.toolchain.workers import Workers

SCHEDULE = Schedule(rounds=2, trials=2, lto_trials=1, steps=1000, candidates=2)


@pytest.fixture(scope="module")
def holdout(llvm, tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("holdout"), llvm, {"other": sample_sources("shop")})


@pytest.fixture(scope="module")
def workspace(llvm, corpus, holdout, tmp_path_factory):
    shop, calc = load_projects([corpus], llvm)
    training = [shop, linked(llvm, calc, "calc", None, False)]
    training.append(linked(llvm, shop, "thin", "thin", False))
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
    return refit.refit("extended", collected, 1500, seed=0)


@pytest.mark.parametrize("kind", refit.FEATURES)
def test_it_ships_the_best_candidate(workspace, holdout, kind, tmp_path):
    shutil.rmtree(workspace.folder / "evaluations", ignore_errors=True)
    ship(workspace, tmp_path, kind)
    (path,) = tmp_path.iterdir()
    kept = (workspace.folder / "evaluations").iterdir()
    candidates = [msgspec.json.decode(file.read_bytes(), type=Evaluation) for file in kept]
    (afresh,) = evaluate([holdout], path).evaluations.values()
    assert len(candidates) == SCHEDULE.candidates
    assert holdout_score(afresh) == max(map(holdout_score, candidates))
    policy = load_policy(path)
    assert policy.needs_plugin == (kind == "extended")
    assert not {"node_count", "edge_count"} & set(policy.used_names)


@pytest.mark.parametrize("census", [False, True])
def test_a_refit_decides_as_the_measurements_say(collected, fitted, census):
    saved = weights(collected.measured, Weighting())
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
def test_a_score_within_the_margin_leaves_the_call_to_the_heuristic(collected, fitted, margin):
    values = collected.measured.columns(fitted.used)
    own, heuristic = fitted.scores(values), collected.measured.column(HEURISTIC.name) > 0
    assert (heuristic != (own > 0))[np.abs(own) < 2].any()
    expected = own + np.where(heuristic, margin, -margin)
    np.testing.assert_allclose(deferring(fitted, margin).scores(values), expected, atol=1e-4)


def test_a_project_that_is_done_again_yields_the_same(workspace, tmp_path):
    folder = shutil.copytree(workspace.folder, tmp_path / "again")
    again = Workspace(folder, workspace.training, workspace.holdout, SCHEDULE)
    again.round_file(0, again.training[0]).unlink()
    collect(again, teacher("extended"), 0, 0)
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


def test_no_project_is_both_learned_from_and_held_out_or_tested():
    learned, held = (
        {project.name for names in chosen.values() for project in public_projects(names.split())}
        for chosen in (TRAINING, HOLDOUT)
    )
    assert learned == {project.name for project in public_projects(["wide"])}
    assert held == {project.name for project in public_projects(["holdout"])}
    assert TRAINING.keys() | PASS_TRAINING.keys() == KINDS.keys()
    for_passes = {p.name for p in public_projects(" ".join(PASS_TRAINING.values()).split())}
    assert not for_passes & {p.name for p in public_projects(["holdout", "test"])}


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


def test_no_callee_outweighs_the_cap_and_a_tie_goes_to_the_heuristic():
    random = np.random.default_rng(0)
    rows = Rows(*(np.zeros((500, *part.shape[1:]), part.dtype) for part in vars(NO_ROWS).values()))
    facts, weighting = rows.facts, dataclasses.replace(Weighting(), most_bytes=2000)
    facts["callee"], facts["round"] = random.integers(0, 20, 500), random.integers(0, 3, 500)
    facts["calls"], facts["coverage"] = 1, random.uniform(0, 0.1, 500)
    facts["heuristic"] = random.random(500) < 0.5
    assert ((weights(rows, weighting) > 0) == facts["heuristic"]).all()
    facts["bytes"] = random.normal(0, 1e4, 500)
    totals = np.bincount(facts["callee"].astype(int), np.abs(weights(rows, weighting)))
    assert totals == pytest.approx(2000)


def test_a_partner_is_any_row_of_the_same_callee_project_and_round():
    random = np.random.default_rng(0)
    facts = np.zeros(200, FACTS)
    facts["callee"], facts["project"], facts["round"] = random.integers(0, 3, (3, 200))
    rows = random.integers(0, 200, (100, 50))
    found = refit.partners(facts, rows, random)
    assert (facts[found] == facts[rows]).all()
    assert set(found.ravel()) == set(range(200))
