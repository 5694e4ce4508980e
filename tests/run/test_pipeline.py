"""`run` from a corpus: every stage, once."""

import shutil
from unittest import mock

import pytest
from builds import c_source
from support import make_corpus

from compiler_opt.evaluate import evaluate
from compiler_opt.learn.checkpoint import digest_policy
from compiler_opt.policy.storage import load_policy
from compiler_opt.report.result import load_result
from compiler_opt.rollout.pool import LocalPool
from compiler_opt.run.commands import run

OPTIONS = {"compiles": 110, "gin_bindings": ["Counterfactual.steps = 100"]}


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("pipeline") / "run"
    return out, run(corpus, out, **OPTIONS)


def test_both_savings_are_real(finished, corpus):
    out, result = finished
    exported = load_policy(out / "policy-llvm").in_release_mode()
    tuned, release = evaluate(corpus, [out / "policy", exported]).evaluations.values()
    assert result.training.evaluation.projects == tuned.projects
    assert result.release.projects == release.projects
    assert tuned.total.linked_percent > 3
    assert result.training.compiles <= OPTIONS["compiles"]


def test_it_ends_with_a_tuned_plugin_and_a_release_mode_export(finished):
    out, result = finished
    assert any(load_policy(out / "policy").overrides.values())
    assert not load_policy(out / "policy-llvm").needs_plugin
    assert (out / "policy.so").samefile(result.flag.removeprefix("-fpass-plugin="))
    assert (result.export / "saved_model.pb").exists()
    assert f"{result.training.evaluation.total.linked_percent:.2f}" in result.report.read_text()


def test_it_starts_from_the_shipped_policy_where_that_beats_the_heuristic(finished):
    out, result = finished
    first = result.training.curve[0]
    assert first.compiles <= 10, "one build under each, and nothing learned yet"
    assert first.linked_percent > 0
    ours, shipped = (load_policy(p).vocabulary["cost_estimate"] for p in (out, "pretrained"))
    assert ours.tolist() == shipped.tolist()


def test_the_release_policy_starts_from_the_shipped_one(finished, corpus):
    out, result = finished
    (shipped,) = evaluate(
        corpus, load_policy("pretrained-llvm").in_release_mode()
    ).evaluations.values()
    assert result.release.total.linked_percent >= shipped.total.linked_percent > 0
    assert "node_count" in load_policy(out / "policy-llvm").unused


def test_finished_stages_are_not_redone(finished, corpus):
    out, result = finished
    products = [out / "policy", out / "policy-llvm", out / "export"]
    before = [path.stat().st_ino for path in products]
    assert run(corpus, out, **OPTIONS) == result
    assert [path.stat().st_ino for path in products] == before


def test_an_export_that_lost_a_file_is_made_again(finished, corpus, tmp_path):
    out = shutil.copytree(finished[0], tmp_path / "run")
    (out / "export/model.tflite").unlink()
    with mock.patch("compiler_opt.export.export.export", kill), pytest.raises(Killed):
        run(corpus, out, **OPTIONS)


def test_extraction_options_are_refused_for_a_corpus(cli, corpus, tmp_path):
    outcome = cli("run", corpus, "--include", "shop", "--out", tmp_path / "run")
    assert (outcome.status, "is a corpus already" in outcome.err) == (1, True)


def test_with_llvm_features_it_starts_from_the_shipped_llvm_policy(corpus, tmp_path):
    result = run(corpus, tmp_path / "run", features="llvm", **OPTIONS | {"compiles": 25})
    ours, shipped = load_policy(result.policy), load_policy("pretrained-llvm")
    assert ours.vocabulary["cost_estimate"].tolist() == shipped.vocabulary["cost_estimate"].tolist()
    assert not ours.needs_plugin
    (released,) = evaluate(corpus, ours.in_release_mode()).evaluations.values()
    assert result.release.projects == released.projects
    assert result.training.curve[0].linked_percent > 0


class Killed(BaseException):
    pass


def kill(*_, **__):
    raise Killed


def test_killed_between_its_stages_it_ends_as_if_never_killed(finished, corpus, tmp_path):
    whole, out = finished[0], tmp_path / "run"
    for point in (
        "run.stages.tune.Tune.step",
        "run.deliver._prove",
        "run.release.fit_release_policy",
        "export.export.export",
    ):
        with mock.patch(f"compiler_opt.{point}", kill), pytest.raises(Killed):
            run(corpus, out, **OPTIONS)
        if point == "export.export.export":  # lost products come back too
            shutil.rmtree(out / "policy")
            shutil.rmtree(out / "policy-llvm")
    run(corpus, out, **OPTIONS)
    for name in ("policy", "policy-llvm"):
        assert digest_policy(load_policy(out / name)) == digest_policy(load_policy(whole / name))
    assert load_result(out).curve == load_result(whole).curve
    assert (out / "policy.so").read_bytes() == (whole / "policy.so").read_bytes()


def test_many_validation_modules_do_not_overdraw_the_budget(llvm, tmp_path):
    few = make_corpus(tmp_path / "few", llvm, {"p": {"a.c": c_source("a")}})
    many = {"q": {f"{n}.c": c_source(f"f{n}", 2 + n) for n in range(12)}}
    validate = make_corpus(tmp_path / "many", llvm, many)
    counted = mock.patch.object(
        LocalPool, "_compile", autospec=True, side_effect=LocalPool._compile
    )
    with (
        mock.patch("compiler_opt.export.export.export", kill),
        counted as compile_,
        pytest.raises(Killed),
    ):
        run(few, tmp_path / "run", validate=validate, **OPTIONS | {"compiles": 48})
    result = load_result(tmp_path / "run")
    proof = result.evaluation.total.modules
    assert 24 < compile_.call_count - proof <= result.compiles <= 48
