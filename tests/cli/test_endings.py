"""However a command ends, there is no traceback, and --json prints one JSON document."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from compiler_opt import files
from compiler_opt.toolchain.workers import Workers

FIXTURES = Path(__file__).parents[1] / "fixtures"
EVALUATE = ("evaluate", FIXTURES / "corpus-v1", "--policy", "pretrained-llvm", "--json")
VOCAB = ("vocab", "no-trace", "--out", "nowhere", "--json")
# Runs the command, and sends it SIGINT in one of three ways when it imports a module.
INTERRUPTING = """
import os, runpy, signal, sys, time

module, way = sys.argv.pop(1), sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)

def plainly(*_):
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(30)

def disguised():
    try:
        plainly()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None

def in_a_finaliser():
    type("Doomed", (), {"__del__": plainly})()
    time.sleep(30)

sys.addaudithook(lambda event, a: event == "import" and a[0] == module and globals()[way]())
runpy.run_module("compiler_opt", run_name="__main__")
"""
FILLING = """
import pathlib, resource, sys, numpy
from compiler_opt.learn.checkpoint import Checkpoint

checkpoint = Checkpoint({}, {str(n): numpy.zeros(500) for n in range(10)})
for room in range(0, 40_000, 500):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        checkpoint.save(pathlib.Path(sys.argv[1]))
    except OSError as error:
        print(pathlib.Path(error.filename).name)
"""


def run(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    done = subprocess.run([sys.executable, *map(str, arguments)], timeout=25, **options)
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr
    return done


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (("plugin", "nowhere", "--out", "nowhere.so"), 1, "nowhere is not a policy"),
        (("plugin", "pretrained"), 2, "required: --out"),
        (("doctor", "--jobs", "0"), 2, "not a whole number above zero"),
        (("doctor", "--bogus"), 2, "unrecognized arguments"),
        (("bogus",), 2, "invalid choice"),
    ],
)
def test_an_error_is_json_too(cli, command, status, message):
    outcome = cli(*command, "--json")
    error = json.loads(outcome.out)["error"]
    assert outcome.status == error["status"] == status
    assert message in error["message"] and message in outcome.err and error["fix"]
    assert cli(*command).out == ""


def test_an_error_after_the_result_joins_it(cli, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, os.strerror(28), "t.csv")

    monkeypatch.setattr("compiler_opt.report.spreadsheet.write_csv", full)
    document = json.loads(cli(*EVALUATE, "--csv", tmp_path / "t.csv").out)
    assert "pretrained-llvm" in document["evaluations"] and "make room" in document["error"]["fix"]


def test_huge_limits_are_no_limits(cli):
    huge = ("--timeout", "1e300", "--memory-limit", "9" * 40, "--jobs", "9" * 40)
    assert cli(*EVALUATE, *huge).json == cli(*EVALUATE).json
    assert Workers(timeout=float("inf")).limits.seconds < 2**31 / 1000


@pytest.mark.parametrize(
    ("module", "way"),
    [
        ("argparse", "plainly"),
        ("gin", "plainly"),
        ("gin", "disguised"),
        ("gin", "in_a_finaliser"),
    ],
)
def test_ctrl_c_during_start_up(module, way):
    done = run("-c", INTERRUPTING, module, way, *VOCAB)
    assert (done.returncode, done.stderr.strip()) == (130, "Interrupted.")
    assert module == "argparse" or json.loads(done.stdout)["error"]["status"] == 130


def test_standard_output_on_a_full_disk():
    with open("/dev/full", "w") as full:
        assert run("-m", "compiler_opt", "bogus", "--json", stdout=full).returncode == 2


def test_a_full_disk_at_any_point_of_a_checkpoint(tmp_path):
    done = run("-c", FILLING, tmp_path / "checkpoint.npz")
    assert done.stdout.split() == ["checkpoint.npz"] * 80 and not list(tmp_path.iterdir())


def test_a_relative_cache_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected, cache = cli(*EVALUATE).json, files.cache_folder()
    Path("relative").symlink_to(cache.parent)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert files.cache_folder() == tmp_path / "relative" / "compiler-opt"
    assert cli(*EVALUATE).json == expected
    assert cli("plugin", "pretrained-llvm", "--out", "p.so").status == 0
