"""The shipped policies, on code that took no part in making them."""

import pytest

from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.learn.pretraining.corpus import project_of
from compiler_opt.policy.storage import load_policy, policy_folder, save_policy

NAMES = ["pretrained", "pretrained-llvm"]


@pytest.mark.parametrize("name", NAMES)
def test_it_is_small_and_holds_no_names(name):
    folder = policy_folder(name)
    assert sum(path.stat().st_size for path in folder.iterdir()) < 1_000_000
    policy = load_policy(name)
    assert not (policy.census.programs or policy.overrides or policy.follows_heuristic)


@pytest.mark.parametrize("name", NAMES)
def test_it_learned_from_no_project_that_judges_it(name):
    learned = set(map(project_of, load_policy(name).provenance["projects"]))
    assert learned and learned <= {p.name for p in public_projects(["wide", "firmware"])}


@pytest.mark.parametrize("name", NAMES)
def test_it_saves_linked_bytes_in_each_llvm(name, each_llvm, corpus, cli):
    result = cli("evaluate", corpus, "--policy", name, "--clang", each_llvm.clang, "--json").json
    assert result["evaluations"][name]["total"]["linked_percent"] > 0


def test_the_llvm_one_exports_to_release_mode(cli, tmp_path):
    outcome = cli("export", "pretrained-llvm", "--out", tmp_path / "model")
    assert outcome.status == 0, outcome.err
    assert (tmp_path / "model" / "saved_model.pb").exists()


def test_the_extended_one_points_to_it(cli, tmp_path):
    outcome = cli("export", "pretrained", "--out", tmp_path / "model")
    assert (outcome.status, "export `pretrained-llvm`" in outcome.err) == (1, True)


@pytest.mark.parametrize("name", NAMES)
def test_a_users_own_policy_of_that_name_comes_first(name, random_policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    assert load_policy(name).provenance["method"] == "pretraining"
    save_policy(random_policy(), name)
    assert load_policy(name).provenance == {}
