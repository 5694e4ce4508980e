"""Runs that are killed, interrupted, starved of disk, or given a clang that fails."""

import os
import random
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.checkpoint import digest_policy
from compiler_opt.policy.storage import load_policy
from compiler_opt.report.result import load_result
from compiler_opt.rollout.snapshot import load_snapshot
from compiler_opt.run.commands import train, tune
from compiler_opt.toolchain.workers import Workers

QUICK = "Counterfactual.steps = 100"
OPTIONS = {"features": "extended", "compiles": 45, "gin_bindings": [QUICK]}


def wrapper(folder, llvm, script):
    """A clang that first runs `script`, in which $n counts the compiles."""
    path = folder / "clang"
    path.write_text(
        f"#!/bin/bash\nif [[ $1 = -cc1 && $2 != -emit-llvm ]]; then\n"
        f'  echo >> "{folder}/count"\n'
        f'  n=$(wc -l < "{folder}/count")\n  {script}\nfi\nexec "{llvm.clang}" "$@"\n'
    )
    path.chmod(0o755)
    return path


def start(*arguments, **options):
    command = [sys.executable, "-m", "compiler_opt", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def start_training(corpus, out, *more, **options):
    flags = ["--features", "extended", "--compiles", 45, "--gin_bindings", QUICK]
    return start("train", corpus, "--out", out, *flags, *more, **options)


@pytest.fixture(scope="module")
def uninterrupted(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "run"
    return train(corpus, out, workers=Workers(jobs=2), **OPTIONS), out


def assert_same(out, reference):
    result, folder = reference
    assert digest_policy(load_policy(out)) == digest_policy(load_policy(folder))
    assert load_result(out).curve == result.curve


def test_killed_at_random_points_it_ends_as_if_never_killed(corpus, llvm, uninterrupted, tmp_path):
    chance, out, kills = random.Random(7), tmp_path / "run", 2
    (tmp_path / "count").touch()
    for _ in range(kills):
        point = len((tmp_path / "count").read_text()) + chance.randrange(9, 14)
        # The delay lets the kill land in a link, a fit or a write as well as in a compile.
        kill = f"(sleep {chance.uniform(0, 0.3):.2f}; kill -9 $PPID) &>/dev/null &"
        # On a fast machine, a few compiles later at the latest.
        script = f"case $n in {point}) {kill} ;; {point + 4}) kill -9 $PPID ;; esac"
        clang = wrapper(tmp_path, llvm, script)
        child = start_training(corpus, out, "--clang", clang, "--jobs", 1)
        child.communicate()
        assert child.returncode == -signal.SIGKILL
    assert load_policy(out).is_finite, "the best policy so far is on disk"
    train(corpus, out, workers=Workers(clang=wrapper(tmp_path, llvm, ":"), jobs=3), **OPTIONS)
    assert_same(out, uninterrupted)
    compiles = len((tmp_path / "count").read_text())
    assert compiles <= uninterrupted[0].compiles + (kills * 2 + 1) * 5, (
        "a step for each, and the proof"
    )
    assert not list(out.rglob(".partial-*"))


def test_killed_tuning_resumes_too(corpus, llvm, uninterrupted, tmp_path):
    policy = uninterrupted[1]
    whole = tune(corpus, policy, tmp_path / "whole", compiles=50), tmp_path / "whole"
    clang = wrapper(tmp_path, llvm, "[ $n = 30 ] && kill -9 $PPID")
    flags = ["--policy", policy, "--compiles", 50, "--clang", clang, "--jobs", 1]
    child = start("tune", corpus, "--out", tmp_path / "run", *flags)
    child.communicate()
    assert child.returncode == -signal.SIGKILL
    tune(corpus, policy, tmp_path / "run", compiles=50)
    assert_same(tmp_path / "run", whole)


def test_ctrl_c_leaves_no_clang_and_says_how_to_resume(corpus, llvm, tmp_path):
    clang = wrapper(tmp_path, llvm, f'[ $n -ge 8 ] && echo $$ >> "{tmp_path}/stuck" && sleep 900')
    child = start_training(corpus, tmp_path / "run", "--clang", clang)
    while not (tmp_path / "stuck").exists():
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.05)
    descendants = psutil.Process(child.pid).children(recursive=True)
    child.send_signal(signal.SIGINT)
    _, errors = child.communicate(timeout=120)
    assert child.returncode == 130
    assert "Run the same command again to resume" in errors
    assert "Traceback" not in errors
    assert descendants
    assert not [p for p in descendants if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_a_full_disk_loses_nothing(corpus, uninterrupted, tmp_path):
    largest = (uninterrupted[1] / "state" / "checkpoint.npz").stat().st_size

    def limit():  # the checkpoint grows with each iteration, so a late one will not fit
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest - 2000,) * 2)

    out = tmp_path / "run"
    child = start_training(corpus, out, preexec_fn=limit)
    _, errors = child.communicate()
    assert child.returncode == 1
    assert "checkpoint.npz: File too large" in errors
    assert "Traceback" not in errors
    assert load_policy(out).is_finite
    train(corpus, out, **OPTIONS)
    assert_same(out, uninterrupted)


@pytest.mark.parametrize(
    ("fault", "limits", "cause"),
    [
        ("kill -SEGV $$", {}, "crashed"),
        ("sleep 900", {"timeout": 8}, "did not finish in 8 s"),
        (
            f'exec {sys.executable} -c "import mmap; mmap.mmap(-1, 1 << 34)"',
            {"memory_limit": 4096},
            "memory cap",
        ),
    ],
)
def test_a_module_that_fails_midway_is_set_aside_and_saves_nothing(
    corpus, llvm, tmp_path, fault, limits, cause
):
    clang = wrapper(tmp_path, llvm, f'[[ $n -gt 5 && "$*" = *shop/stock.cpp.bc* ]] && {fault}')
    result = train(corpus, tmp_path / "run", workers=Workers(clang=clang, **limits), **OPTIONS)
    (failure,) = result.evaluation.set_aside
    assert (failure.module, cause in failure.cause) == ("shop/stock.cpp", True)
    assert "stock.cpp.bc" in failure.command
    assert result.beats_heuristic
    before, after = (
        next(m.bytes for m in load_snapshot(tmp_path / "run" / name).modules if "stock" in m.name)
        for name in ("baseline.npz", "best.npz")
    )
    assert before == after


def test_when_many_modules_fail_the_common_cause_is_shown(corpus, llvm, tmp_path):
    clang = wrapper(tmp_path, llvm, 'echo "error: the licence server is down" >&2; exit 3')
    with pytest.raises(CompilerOptError, match="the licence server is down"):
        train(corpus, tmp_path / "run", workers=Workers(clang=clang), **OPTIONS)
    assert not os.path.exists(tmp_path / "run" / "policy")
