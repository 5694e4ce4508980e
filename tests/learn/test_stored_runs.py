"""What a release has stored goes on opening: tests/fixtures/run-v1 was interrupted halfway."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.run.result import load_result
from compiler_opt.learn.train import train
from compiler_opt.learn.tune import tune
from compiler_opt.policy.storage import load_policy, save_policy, to_data

FIXTURE = Path(__file__).parents[1] / "fixtures" / "run-v1"
BINDINGS = ["Network.hidden = [4]", "Counterfactual.steps = 50"]


@pytest.fixture
def stored(tmp_path, llvm):
    folder = shutil.copytree(FIXTURE, tmp_path / "stored")
    for path in folder.glob("*/inputs.json"):  # a later build of clang 22 will do here
        path.write_text(json.dumps(json.loads(path.read_text()) | {"clang": llvm.version}))
    return folder


def test_a_stored_policy_scores_as_it_did():
    policy = load_policy(FIXTURE / "tuned")
    values = np.arange(3 * len(policy.used), dtype=np.float32).reshape(3, -1) % 7
    expected = json.loads((FIXTURE / "scores.json").read_text())
    np.testing.assert_allclose(policy.scores(values), expected, atol=1e-5)
    assert len(policy.census.programs[0]) > 0
    assert any(policy.overrides.values())


def test_stored_training_resumes(stored):
    before = load_result(stored / "trained")
    options = {"features": "extended", "compiles": 16, "gin_bindings": BINDINGS}
    after = train(stored / "corpus", stored / "trained", **options)
    assert (before.stopped, after.stopped) == ("running", "compiles")
    assert after.curve[: len(before.curve)] == before.curve != after.curve


def test_stored_tuning_resumes(stored):
    before = load_result(stored / "tuned")
    after = tune(stored / "corpus", stored / "trained", stored / "tuned", compiles=24)
    assert after.compiles > before.compiles
    assert after.evaluation.total.policy_linked <= before.evaluation.total.policy_linked


def test_saving_and_loading_changes_nothing(tmp_path):
    policy = load_policy(FIXTURE / "tuned")
    save_policy(policy, tmp_path / "copy")
    (description, arrays), (again, arrays_again) = map(
        to_data, (policy, load_policy(tmp_path / "copy"))
    )
    assert description == again
    assert {k: v.tobytes() for k, v in arrays.items()} == {
        k: v.tobytes() for k, v in arrays_again.items()
    }


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_policy_gives_an_error_that_names_it(tmp_path, seed):
    random = np.random.default_rng(seed)
    folder = shutil.copytree(FIXTURE / "tuned" / "policy", tmp_path / "policy")
    if seed % 4:
        description = json.loads((folder / "policy.json").read_text())
        key = random.choice(
            ["format_version", "features", "layers", "census", "overrides", "unused"]
        )
        description[key] = [None, 99, [[1]], {"a": 1}][random.integers(4)]
        (folder / "policy.json").write_text(json.dumps(description))
    else:
        path = folder / random.choice(["policy.json", "arrays.npz"])
        path.write_bytes(path.read_bytes()[: random.integers(path.stat().st_size - 2)])
    with pytest.raises(CompilerOptError, match=str(folder)):
        load_policy(folder)


def test_pickled_arrays_are_refused(tmp_path):
    folder = shutil.copytree(FIXTURE / "tuned" / "policy", tmp_path / "policy")
    np.savez(folder / "arrays.npz", anything=np.array([{}], object))
    with pytest.raises(CompilerOptError, match="allow_pickle=False"):
        load_policy(folder)
