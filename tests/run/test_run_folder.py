"""A run folder after files were deleted, sources edited, or clang failed from outside."""

import json
import shutil

import pytest
from builds import c_source, database, snapshot, write
from support import FLAGS

from compiler_opt.errors import CompilerOptError
from compiler_opt.evaluate import evaluate
from compiler_opt.learn.checkpoint import digest_policy
from compiler_opt.outputs import kinds
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.report.result import load_result
from compiler_opt.rollout.snapshot import load_snapshot
from compiler_opt.run import commands
from compiler_opt.run.commands import train, tune
from compiler_opt.toolchain.workers import Workers

TRAINING = {"start": "pretrained", "compiles": 20, "gin_bindings": ["Counterfactual.steps = 20"]}
STAGES = {
    "train": lambda corpus, out, **more: train(corpus, out, **TRAINING, **more),
    "tune": lambda corpus, out, **more: tune(corpus, "pretrained", out, compiles=25, **more),
}


@pytest.fixture(scope="module", params=STAGES)
def finished(request, corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    return STAGES[request.param], out, STAGES[request.param](corpus, out)


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_a_run_that_cannot_resume_is_refused_and_kept(finished, corpus, tmp_path):
    stage, original, _ = finished
    out = shutil.copytree(original, tmp_path / "run")
    remove(out / "state")
    before = snapshot(out)
    with pytest.raises(CompilerOptError, match="has lost its checkpoint"):
        stage(corpus, out)
    assert snapshot(out) == before


def test_force_starts_such_a_run_again(finished, corpus, tmp_path):
    stage, original, result = finished
    out = shutil.copytree(original, tmp_path / "run")
    remove(out / "state")
    assert stage(corpus, out, force=True).curve == result.curve
    assert (out / "state").exists()


def test_lost_results_are_restored(finished, corpus, tmp_path):
    stage, original, result = finished
    out = shutil.copytree(original, tmp_path / "run")
    for name in ("policy", "result.json", "inputs.json", "best.npz", "baseline.npz", "state/cache"):
        remove(out / name)
    assert stage(corpus, out) == result == load_result(out)
    assert digest_policy(load_policy(out)) == digest_policy(load_policy(original))
    for name in ("best.npz", "baseline.npz"):
        assert load_snapshot(out / name).modules == load_snapshot(original / name).modules


def test_another_policy_is_not_passed_off_as_the_runs(finished, corpus, tmp_path):
    stage, original, _ = finished
    out = shutil.copytree(original, tmp_path / "run")
    save_policy(load_policy("pretrained-llvm"), out / "policy")
    stage(corpus, out)
    assert digest_policy(load_policy(out)) == digest_policy(load_policy(original))


def test_a_damaged_cache_is_made_again(finished, corpus, tmp_path):
    stage, original, result = finished
    out = shutil.copytree(original, tmp_path / "run")
    entries = {path: path.stat().st_size for path in (out / "state/cache").iterdir()}
    for path, size in entries.items():
        path.write_bytes(path.read_bytes()[: size // 2])
    assert stage(corpus, out) == result
    assert any(path.stat().st_size > size // 2 for path, size in entries.items() if path.exists())


@pytest.fixture
def started(tmp_path, llvm, monkeypatch):
    """Calls `run` on a small build, as far as the end of training."""

    class Trained(Exception):
        pass

    def stop(*_, **__):
        raise Trained

    monkeypatch.setattr(commands, "deliver", stop)
    source = write(tmp_path / "src", {"a.c": c_source("a")})
    build = database(source, [("a.c", [str(llvm.clang), *FLAGS, "-c", "a.c"])])

    def run(**more):
        with pytest.raises(Trained):
            commands.run(build, tmp_path / "run", features="llvm", compiles=4, **more)

    run(gin_bindings=TRAINING["gin_bindings"])
    return lambda **more: run(gin_bindings=TRAINING["gin_bindings"], **more)


def test_a_refused_run_changes_nothing(started, tmp_path):
    before = snapshot(tmp_path / "run")
    write(tmp_path / "src", {"a.c": c_source("a", 4)})
    with pytest.raises(CompilerOptError, match="seed was 0"):
        started(seed=1)
    assert snapshot(tmp_path / "run") == before
    write(tmp_path / "src", {"a.c": c_source("a")})
    remove(tmp_path / "run" / "corpus")
    started()
    assert list((tmp_path / "run" / "corpus").rglob("*.bc"))


def test_a_run_of_the_first_release_keeps_its_own_corpus(started, tmp_path):
    out = tmp_path / "run"
    remove(out / "corpus" / kinds.CORPUS.manifest)
    # That release kept the projects in the description.
    description, projects = out / "corpus/corpus_description.json", out / "corpus/projects.json"
    kept = {key: json.loads(projects.read_text())[key] for key in ("version", "projects")}
    merged = json.loads(description.read_text()) | kept
    description.write_text(json.dumps(merged))
    remove(projects)
    before = snapshot(out / "corpus")
    started(extraction={"projects": {"grouped-otherwise": "a.c"}})
    assert snapshot(out / "corpus") == before


def faulty(place, llvm, condition):
    """A clang that is killed when `condition` holds; $n counts the compiles."""
    path = place / "clang"
    path.write_text(
        f'#!/bin/bash\nif [ "$1" = -cc1 ]; then echo >> {place}/count; n=$(wc -l < {place}/count)\n'
        f'[[ {condition} ]] && kill -9 $$\nfi\nexec "{llvm.clang}" "$@"\n'
    )
    path.chmod(0o755)
    return Workers(clang=path, jobs=1)


def test_a_compile_that_is_killed_once_costs_nothing(finished, corpus, llvm, tmp_path):
    stage, _, result = finished
    again = stage(corpus, tmp_path / "run", workers=faulty(tmp_path, llvm, "$n = 2 || $n = 9"))
    assert (again.evaluation, again.curve) == (result.evaluation, result.curve)


def test_a_broken_clang_stops_the_run_and_sets_nothing_aside(finished, corpus, llvm, tmp_path):
    stage, _, result = finished
    with pytest.raises(CompilerOptError, match="even a trivial module"):
        stage(corpus, tmp_path / "run", workers=faulty(tmp_path, llvm, "$n -gt 11"))
    again = stage(corpus, tmp_path / "run")
    assert (again.evaluation, again.curve) == (result.evaluation, result.curve)


@pytest.mark.parametrize("after", [0, 5], ids=["in the first build", "later"])
def test_modules_set_aside_are_tried_again(finished, corpus, llvm, tmp_path, after):
    stage, out = finished[0], tmp_path / "run"
    workers = faulty(tmp_path, llvm, f'$n -gt {after} && "$*" = *stock.cpp.bc*')
    first = stage(corpus, out, workers=workers)
    assert [failure.module for failure in first.evaluation.set_aside] == ["shop/stock.cpp"]
    assert stage(corpus, out, workers=workers) == first, "it still fails, so nothing changes"
    mended = stage(corpus, out)
    (afresh,) = evaluate(corpus, out).evaluations.values()
    assert (mended.evaluation.set_aside, mended.evaluation.projects) == ((), afresh.projects)
    assert mended.compiles <= mended.settings["compiles"]
    assert stage(corpus, out) == mended
