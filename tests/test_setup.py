"""tools/setup where LLVM is missing, with stand-ins for the package manager and for root."""

import os
import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).parent.parent / "tools/setup"


@pytest.fixture
def setup(tmp_path):
    """Runs it as the user `uid`; also gives the calls that reached apt-get."""

    def run(uid, clang):
        calls = tmp_path / "calls"
        calls.touch()
        tools = {"id": f"echo {uid}", "sudo": "exit 1", "apt-get": f'echo "$*" >> "{calls}"'}
        for name, body in tools.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        env["COMPILER_OPT_CLANG"] = clang
        return subprocess.run([SETUP], env=env, capture_output=True, text=True), calls.read_text()

    return run


def test_root_gets_llvm_installed(setup):
    done, calls = setup(0, "no-such-clang")
    assert done.returncode == 0 and not done.stdout
    assert calls.endswith(" clang-22 lld-22 llvm-22-dev\n")


def test_another_user_gets_the_command(setup):
    done, calls = setup(1000, "no-such-clang")
    assert done.returncode == 1 and not calls
    assert "sudo apt-get install clang-22 lld-22 llvm-22-dev" in done.stderr


def test_with_a_usable_llvm_a_second_run_does_nothing(setup):
    setup(1000, "clang-19")
    done, calls = setup(1000, "clang-19")
    assert (done.returncode, done.stdout, done.stderr, calls) == (0, "", "", "")
