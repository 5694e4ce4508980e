"""What a release has stored goes on opening.

In tests/fixtures, run-v1 holds a `train` and a `tune` that were interrupted halfway. whole-run-v1
holds two folders of `run`, less their plugin, report and export: one finished, and one that was
interrupted while it tuned.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from compiler_opt.errors import CompilerOptError
from compiler_opt.policy.storage import load_policy, save_policy, to_data
from compiler_opt.report.result import load_result
from compiler_opt.run.commands import run, train, tune

FIXTURE = Path(__file__).parents[1] / "fixtures" / "run-v1"
BINDINGS = ["Network.hidden = [4]", "Counterfactual.steps = 50"]


def copied(fixture, place, llvm):
    folder = shutil.copytree(fixture, place / "stored")
    for path in folder.glob("*/inputs.json"):  # a later build of clang 22 will do here
        path.write_text(json.dumps(json.loads(path.read_text()) | {"clang": llvm.version}))
    return folder


@pytest.fixture
def stored(tmp_path, llvm):
    return copied(FIXTURE, tmp_path, llvm)


@pytest.fixture
def whole(tmp_path, llvm):
    return copied(FIXTURE.with_name("whole-run-v1"), tmp_path, llvm)


def test_an_interrupted_run_goes_on(whole):
    out, before = whole / "interrupted", load_result(whole / "interrupted")
    after = run(whole / "corpus", out, compiles=48, release=False, gin_bindings=BINDINGS)
    assert before.stopped == "running" != after.training.stopped
    assert after.training.curve[: len(before.curve)] == before.curve != after.training.curve
    assert before.compiles < after.training.compiles <= 48
    assert after.artefacts[0].policy <= before.evaluation.artefacts[0].policy


def test_a_finished_run_keeps_its_result_and_goes_on_with_a_larger_budget(whole, monkeypatch):
    monkeypatch.setattr("compiler_opt.run.release._export", lambda *_: ())  # it takes half a minute
    out, before = whole / "finished", load_result(whole / "finished")
    policies = [load_policy(out / name) for name in ("policy", "policy-llvm")]
    again = run(whole / "corpus", out, compiles=48, gin_bindings=BINDINGS).training
    assert (again.compiles, again.curve) == (before.compiles, before.curve)
    assert again.evaluation.artefacts == before.evaluation.artefacts
    assert again.evaluation.gains == before.evaluation.gains
    for name, old in zip(("policy", "policy-llvm"), policies, strict=True):
        np.testing.assert_array_equal(
            load_policy(out / name).layers[0].kernel, old.layers[0].kernel
        )
    more = run(whole / "corpus", out, compiles=70, gin_bindings=BINDINGS)
    assert before.compiles < more.training.compiles <= 70
    assert more.artefacts[0].policy <= before.evaluation.artefacts[0].policy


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
