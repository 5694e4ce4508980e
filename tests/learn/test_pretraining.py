"""Pretraining, which makes the shipped policies, on a corpus of a few small projects."""

import shutil

import msgspec
import numpy as np
import pytest
from builds import c_source, database, write
from support import constant_policy, make_corpus, sample_sources

from compiler_opt.corpus.extract import extract
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.pretraining import refit
from compiler_opt.learn.pretraining.collector import collect
from compiler_opt.learn.pretraining.measurements import FACTS, Rows
from compiler_opt.learn.pretraining.shipping import holdout_score, ship
from compiler_opt.learn.pretraining.weighting import Weighting, weights
from compiler_opt.learn.pretraining.workspace import Schedule, Workspace
from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.evaluate import evaluate
from compiler_opt.rollout.pool import LocalPool
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.toolchain.compile import CompileError

SCHEDULE = Schedule(rounds=2, groups=1, own_rounds=1, refit_steps=500, candidates=2)


@pytest.fixture(scope="module")
def corpora(llvm, corpus, tmp_path_factory):
    holdout = tmp_path_factory.mktemp("holdout")
    return [corpus], [make_corpus(holdout, llvm, {"other": sample_sources("shop")})]


@pytest.fixture(scope="module")
def workspace(corpora, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("pretrain"), *corpora, SCHEDULE)
    for project in (*workspace.training, *workspace.holdout):
        workspace.trace_heuristic(project)
    for rounds in (1, 2):  # in turns, for each collector waits for the other
        for kind in refit.FEATURES:
            collect(workspace, kind, rounds)
    return workspace


@pytest.mark.parametrize("kind", refit.FEATURES)
def test_it_ships_the_best_candidate(workspace, corpora, kind, tmp_path):
    shutil.rmtree(workspace.folder / "evaluations", ignore_errors=True)
    ship(workspace, tmp_path, kind)
    (path,) = tmp_path.iterdir()
    kept = (workspace.folder / "evaluations").iterdir()
    candidates = [msgspec.json.decode(file.read_bytes(), type=Evaluation) for file in kept]
    (afresh,) = evaluate(corpora[1], path).evaluations.values()
    assert len(candidates) == SCHEDULE.candidates
    assert holdout_score(afresh) == max(map(holdout_score, candidates))
    policy = load_policy(path)
    assert policy.needs_plugin == (kind == "extended")
    assert not {"node_count", "edge_count"} & set(policy.used_names)


def test_a_refit_decides_as_the_measurements_say(workspace):
    measured = Rows.read(Checkpoint.load(workspace.round_file("extended", 0)), "measured")
    saved = weights(measured.facts, Weighting())
    policy = refit.refit(workspace, "extended", measured, seed=0)
    inline = policy.scores(measured.columns(policy.used)) > 0
    for wanted in (True, False):
        alike = (saved > 0) == wanted
        assert np.average(inline[alike] == wanted, weights=np.abs(saved[alike])) > 0.9


def test_resuming_gives_the_weights_of_an_uninterrupted_run(workspace, corpora, tmp_path):
    again = Workspace(shutil.copytree(workspace.folder, tmp_path / "again"), *corpora, SCHEDULE)
    shutil.rmtree(again.round_file("llvm", 0).parent)
    collect(again, "llvm")
    resumed, whole = (np.load(w.round_file("llvm", 1)) for w in (workspace, again))
    assert resumed["policy/kernel/0"].tolist() == whole["policy/kernel/0"].tolist()


def test_a_crashed_module_saves_nothing_and_is_tried_again(workspace, random_policy, monkeypatch):
    policy, run = constant_policy(random_policy(), -5), LocalPool._compile

    def crash(pool, job):
        if "stock" in job.module.name:
            return CompileError(job.module.name, "clang crashed", "", "clang")
        return run(pool, job)

    with monkeypatch.context() as patch:
        patch.setattr(LocalPool, "_compile", crash)
        crashed = workspace.evaluate(policy)
    whole = workspace.evaluate(policy)
    assert (len(crashed.set_aside), whole.set_aside) == (1, ())
    assert crashed.total.modules == whole.total.modules
    assert crashed.total.heuristic_linked == whole.total.heuristic_linked
    assert whole.total.object_percent < crashed.total.object_percent <= 0


def test_other_weights_get_another_verdict(workspace, random_policy):
    always, never = (workspace.evaluate(constant_policy(random_policy(), s)) for s in (5, -5))
    assert always.total.policy_linked != never.total.policy_linked


def test_other_corpora_are_refused(workspace, corpora):
    with pytest.raises(CompilerOptError, match="corpus has changed"):
        Workspace(workspace.folder, *reversed(corpora), SCHEDULE)


def test_no_callee_outweighs_the_cap_and_a_tie_goes_to_the_heuristic():
    random = np.random.default_rng(0)
    facts = np.zeros(500, FACTS)
    facts["callee"], facts["round"] = random.integers(0, 20, (2, 500))
    facts["calls"], facts["coverage"] = 1, random.uniform(0, 0.1, 500)
    facts["heuristic"] = random.random(500) < 0.5
    assert ((weights(facts, Weighting()) > 0) == facts["heuristic"]).all()
    facts["bytes"] = random.normal(0, 1e4, 500)
    totals = np.bincount(facts["callee"].astype(int), np.abs(weights(facts, Weighting())))
    assert totals == pytest.approx(Weighting().most_bytes)


def test_a_partner_is_any_row_of_the_same_callee_project_and_round():
    random = np.random.default_rng(0)
    facts = np.zeros(200, FACTS)
    facts["callee"], facts["project"], facts["round"] = random.integers(0, 3, (3, 200))
    rows = random.integers(0, 200, (100, 50))
    found = refit.partners(facts, rows, random)
    assert (facts[found] == facts[rows]).all()
    assert set(found.ravel()) == set(range(200))


def test_it_learns_in_the_phases_of_an_lto_link(llvm, tmp_path):
    main = "int a(int);\n" + c_source("b") + "int main(int n, char **v) { return a(n) + b(n); }"
    build = write(tmp_path / "build", {"a.c": c_source("a"), "main.c": main})
    clang = f"{llvm.clang} -Oz -flto=thin"
    commands = database(build, [(f"{n}.c", f"{clang} -c {n}.c -o {n}.o") for n in ("a", "main")])
    extract(commands, tmp_path / "corpus", links=[f"{clang} -fuse-ld=lld a.o main.o -o program"])
    workspace = Workspace(tmp_path / "work", [tmp_path / "corpus"], [tmp_path / "corpus"], SCHEDULE)
    workspace.trace_heuristic(workspace.training[0])
    collect(workspace, "extended", rounds=1)
    stored = Checkpoint.load(workspace.round_file("extended", 0))
    policy = stored.get_policy("policy")
    assert policy.mode("thin-link") == policy.mode("thin-pre-link") == "network"
    assert "phase_is_link" in policy.used_names
    assert len(Rows.read(stored, "measured").facts)
    assert workspace.evaluate(policy).artefacts
