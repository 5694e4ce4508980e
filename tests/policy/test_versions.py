"""The numbered names of the shipped policies."""

import json
import shutil
from pathlib import Path

import pytest

from compiler_opt import files
from compiler_opt.policy import versions
from compiler_opt.policy.storage import load_policy, policy_folder

# The starts of the SHA-256 of policy.json and arrays.npz. New weights get a new name and a new row.
RELEASED = {
    "pretrained-1": ("6b33e6544a6156cd", "55019ec7d73e77c1"),
    "pretrained-2": ("25ffb7e848f6ddae", "4eebee88d562c833"),
    "pretrained-3": ("02cb0e3e0115fc73", "1be0747615ff09d5"),
    "pretrained-4": ("e1c0a4df4fb4e72c", "9db79b7ee50200b7"),
    "pretrained-llvm-1": ("f16dc7d10b9f2e92", "8eecfd351ba82f04"),
    "pretrained-llvm-2": ("27f5cbc3e3819626", "a579bd44b8c9987e"),
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_policy_never_changes(name):
    paths = (policy_folder(name) / file for file in ("policy.json", "arrays.npz"))
    assert tuple(files.sha256(path)[:16] for path in paths) == RELEASED[name]
    assert load_policy(name).provenance["method"] == "pretraining"


def test_the_newest_manifest_has_the_hashes_of_its_files():
    folder = policy_folder("pretrained")
    listed = json.loads((folder / ".compiler-opt-policy").read_text())["files"]
    assert listed == {name: files.sha256(folder / name) for name in ("arrays.npz", "policy.json")}


def test_the_bare_name_moves_on_and_the_numbered_one_stays(tmp_path, monkeypatch):
    for name in ("pretrained-1", "pretrained-llvm-1"):
        shutil.copytree(policy_folder(name), tmp_path / name)
    monkeypatch.setattr(versions, "FOLDER", tmp_path)
    assert versions.next_name("extended") == "pretrained-2"
    for name in ("pretrained-2", "pretrained-10"):
        shutil.copytree(tmp_path / "pretrained-llvm-1", tmp_path / name)
    assert policy_folder("pretrained") == tmp_path / "pretrained-10"
    assert policy_folder("pretrained-llvm") == tmp_path / "pretrained-llvm-1"
    assert load_policy("pretrained").provenance["features"] == "llvm"
    assert load_policy("pretrained-1").provenance["features"] == "extended"


def test_commands_take_them(cli):
    corpus = Path(__file__).parents[1] / "fixtures/corpus-v1"
    chosen = [word for name in RELEASED for word in ("--policy", name)]
    assert list(cli("evaluate", corpus, *chosen, "--json").json["evaluations"]) == list(RELEASED)


def test_an_unknown_version_lists_the_known_ones(cli, tmp_path):
    outcome = cli("plugin", "pretrained-0", "--out", tmp_path / "policy.so")
    assert (outcome.status, "`pretrained-llvm-1`" in outcome.err) == (1, True)
