"""`doctor` finds faults by trying, and goes on past them."""

import json

import pytest

from compiler_opt import doctor


@pytest.fixture
def diagnose(cli, monkeypatch):
    """The trials by name, where TensorFlow crashes as it does on a processor that is too old."""
    crash = "import os, signal; os.kill(os.getpid(), signal.SIGILL)"
    monkeypatch.setattr(doctor, "_TENSORFLOW", crash)
    monkeypatch.setattr(doctor, "_DASK", "import no_such_package")

    def run(*arguments):
        outcome = cli("doctor", "--json", *arguments)
        assert outcome.status == 1
        return {trial["name"]: trial for trial in json.loads(outcome.out)["trials"]}

    return run


def statuses(trials, *names):
    return [trials[name]["status"] for name in names]


def test_everything_works_here(cli):
    outcome = cli("doctor")
    assert outcome.status == 0, outcome.out
    assert {line.split()[1] for line in outcome.out.splitlines()} == {"ok"}
    assert "clang version 22" in outcome.out and "tensorflow 2.19.1" in outcome.out


def test_a_broken_python_stack_leaves_llvm_19_usable(diagnose):
    trials = diagnose("--clang", "clang-19")
    assert statuses(trials, "clang", "lld", "channel", "features", "plugin", "lto") == ["ok"] * 6
    assert statuses(trials, "tensorflow", "export") == ["failed", "not tried"]
    assert "Illegal instruction" in trials["tensorflow"]["detail"]
    assert "no_such_package" in trials["dask"]["detail"]


def test_no_clang_and_no_cache(diagnose, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setenv("PATH", str(tmp_path))
    trials = diagnose()
    assert statuses(trials, "cache", "clang", "plugin") == ["failed", "failed", "not tried"]
    assert "XDG_CACHE_HOME" in trials["cache"]["fix"]
    assert "apt-get install clang-22 lld-22 llvm-22-dev" in trials["clang"]["fix"]


def test_a_clang_that_ignores_plugins_is_found_out(diagnose, tmp_path, llvm):
    deaf = tmp_path / "clang"
    deaf.write_text(
        "#!/bin/sh\n"
        'for a; do shift; case $a in -fpass-plugin=*) ;; *) set -- "$@" "$a";; esac; done\n'
        f'exec {llvm.clang} "$@"\n'
    )
    deaf.chmod(0o755)
    trials = diagnose("--clang", deaf)
    assert statuses(trials, "channel", "plugin", "lto") == ["ok", "failed", "not tried"]
    assert "never consulted the policy" in trials["plugin"]["detail"]
    assert "doctor" not in trials["plugin"]["fix"]


def test_a_feature_that_clang_lacks_is_named(diagnose):
    trials = diagnose("--gin_bindings", "Features.clang=['heat']")
    assert trials["features"]["status"] == "failed" and "heat" in trials["features"]["detail"]
    assert "Features.without" in trials["features"]["fix"]
