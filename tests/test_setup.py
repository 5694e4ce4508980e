"""tools/setup where LLVM is missing, with stand-ins for the package manager and for root."""

import os
import subprocess
from pathlib import Path

import pytest

from compiler_opt.toolchain.llvm import find_llvm

SETUP = Path(__file__).parent.parent / "tools/setup"


@pytest.fixture
def setup(tmp_path):
    """Runs it as the user `uid`; also gives the calls that reached apt-get."""

    def run(uid, clang, offered=(14, 19, 22), options=()):
        calls = tmp_path / "calls"
        calls.touch()
        tools = {"id": f"echo {uid}", "sudo": "exit 1", "apt-get": f'echo "$*" >> "{calls}"'}
        tools["apt-cache"] = "printf 'llvm-%s-dev\\n' " + " ".join(map(str, offered))
        for name, body in tools.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        env["COMPILER_OPT_CLANG"] = clang
        done = subprocess.run([SETUP, *options], env=env, capture_output=True, text=True)
        return done, calls.read_text()

    return run


@pytest.mark.parametrize(
    ("offered", "version"), [((14, 19, 22, 23), 22), ((9, 19, 20), 20), ((14, 16), 22)]
)
def test_root_gets_an_llvm_that_apt_has(setup, offered, version):
    done, calls = setup(0, "no-such-clang", offered)
    assert done.returncode == 0 and not done.stdout
    assert calls.endswith(f" clang-{version} lld-{version} llvm-{version}-dev\n")


@pytest.fixture
def bare_clang(tmp_path):
    """Stands in for a clang of a later release, installed without its headers."""
    clang = tmp_path / "bin/clang-31"
    clang.parent.mkdir()
    clang.write_text("#!/bin/sh\necho clang version 31.1.0\n")
    clang.chmod(0o755)
    return clang


def test_an_installed_clang_gets_the_parts_that_it_lacks(setup, bare_clang):
    _, calls = setup(0, str(bare_clang), offered=(22, 31, 32))
    assert calls.endswith(" clang-31 lld-31 llvm-31-dev\n")


def test_a_clang_of_any_later_release_is_found(bare_clang, monkeypatch):
    monkeypatch.setenv("PATH", str(bare_clang.parent))
    monkeypatch.delenv("COMPILER_OPT_CLANG", raising=False)
    assert find_llvm().major == 31


def test_another_user_gets_the_command(setup):
    done, calls = setup(1000, "no-such-clang")
    assert done.returncode == 1 and not calls
    assert "sudo apt-get install clang-22 lld-22 llvm-22-dev" in done.stderr


def test_with_a_usable_llvm_a_second_run_does_nothing(setup):
    setup(1000, "clang-19")
    done, calls = setup(1000, "clang-19")
    assert (done.returncode, done.stdout, done.stderr, calls) == (0, "", "", "")
    done, _ = setup(1000, "clang-19", options=["--light"])  # nor does it take anything away
    assert (done.returncode, done.stderr) == (0, "")
