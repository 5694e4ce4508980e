"""The script that makes the shipped policies, on a corpus of a few small projects."""

import shutil

import numpy as np
import pytest
from pretraining import lane, refit, selection
from pretraining.measurements import FACTS, Rows
from pretraining.teaching import Teaching, weights
from pretraining.workspace import Workspace
from support import make_corpus, sample_sources

from compiler_opt.learn.run.checkpoint import Checkpoint
from compiler_opt.policy.storage import load_policy

ROUNDS = 2


@pytest.fixture(scope="module")
def workspace(llvm, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrain")
    shutil.copytree(corpus, folder / "wide")
    make_corpus(folder / "holdout", llvm, {"other": sample_sources("shop")})
    workspace = Workspace(folder)
    for project in (*workspace.wide, *workspace.holdout):
        workspace.trace_heuristic(project)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lane, "GROUPS", 1)
        patch.setattr(lane, "OWN_ROUNDS", 1)
        patch.setattr(refit, "STEPS", 500)
        patch.setattr(selection, "SEEDS", range(2))
        for rounds in range(1, ROUNDS + 1):  # in turns, for each lane waits for the other
            for kind in lane.FEATURES:
                lane.run_lane(workspace, rounds, kind)
        yield workspace


@pytest.mark.parametrize("kind", lane.FEATURES)
def test_it_ships_the_best_candidate(workspace, kind, tmp_path, monkeypatch):
    monkeypatch.setitem(selection.SHIPPED, kind, tmp_path / "policy")
    selection.ship(workspace, ROUNDS, kind)
    policy = load_policy(tmp_path / "policy")
    verdicts = [workspace.judge(policy, f"{kind}-seed-{seed}") for seed in selection.SEEDS]
    afresh = workspace.judge(policy, f"{kind}-shipped")
    assert selection.merit(afresh) == max(map(selection.merit, verdicts))
    assert policy.needs_plugin == (kind == "extended")
    assert not {"node_count", "edge_count"} & set(policy.used_names)


def test_a_refit_decides_as_the_measurements_say(workspace):
    measured = Rows.read(Checkpoint.load(lane.round_file(workspace, "extended", 0)), "measured")
    saved = weights(measured.facts, Teaching())
    policy = lane.refitted(workspace, "extended", measured, seed=0)
    inline = policy.scores(measured.columns(policy.used)) > 0
    for wanted in (True, False):
        alike = (saved > 0) == wanted
        assert np.average(inline[alike] == wanted, weights=np.abs(saved[alike])) > 0.9


def test_resuming_gives_the_weights_of_an_uninterrupted_run(workspace, tmp_path):
    shutil.copytree(workspace.folder, tmp_path / "again")
    again = Workspace(tmp_path / "again")
    shutil.rmtree(again.folder / "llvm")
    lane.run_lane(again, ROUNDS, "llvm")
    resumed, whole = (np.load(lane.round_file(w, "llvm", ROUNDS - 1)) for w in (workspace, again))
    assert resumed["policy/kernel/0"].tolist() == whole["policy/kernel/0"].tolist()


def test_no_callee_outweighs_the_cap_and_a_tie_goes_to_the_heuristic():
    random = np.random.default_rng(0)
    facts = np.zeros(500, FACTS)
    facts["callee"], facts["round"] = random.integers(0, 20, (2, 500))
    facts["calls"], facts["coverage"] = 1, random.uniform(0, 0.1, 500)
    facts["heuristic"] = random.random(500) < 0.5
    assert ((weights(facts, Teaching()) > 0) == facts["heuristic"]).all()
    facts["bytes"] = random.normal(0, 1e4, 500)
    totals = np.bincount(facts["callee"].astype(int), np.abs(weights(facts, Teaching())))
    assert totals == pytest.approx(Teaching().most_bytes)


def test_a_partner_is_any_row_of_the_same_callee_project_and_round():
    random = np.random.default_rng(0)
    facts = np.zeros(200, FACTS)
    facts["callee"], facts["project"], facts["round"] = random.integers(0, 3, (3, 200))
    rows = random.integers(0, 200, (100, 50))
    found = refit.partners(facts, rows, random)
    assert (facts[found] == facts[rows]).all()
    assert set(found.ravel()) == set(range(200))
