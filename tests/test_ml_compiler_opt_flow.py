"""ml-compiler-opt's traces, vocabularies and flags."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from absl.testing import flagsaver

from compiler_opt.features.spec import LLVM_FEATURES, NEWER_THAN_ML_COMPILER_OPT, NOT_INPUTS
from compiler_opt.policy.storage import load_policy
from compiler_opt.quiet_tf import tf
from compiler_opt.report.result import load_result

TOOLS = Path(__file__).parents[1] / "tools"
ALL = [feature.name for feature in LLVM_FEATURES]
THEIRS = [name for name in ALL if name not in NEWER_THAN_ML_COMPILER_OPT]
QUICK = "--gin_bindings=Cloning.steps=10"


def their_trace(path, logs, names):
    """No context, any order of features, and a record even for a module with no decisions."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for log in sorted(logs, key=len):
            example = tf.train.SequenceExample()
            lists = example.feature_lists.feature_list
            for row, inline in zip(log.select(names), log.sites["inline"], strict=True):
                pairs = [*zip(names, row, strict=True), ("inlining_decision", inline)]
                for name, value in [*pairs, ("inlining_default", inline)]:
                    lists[name].feature.add().int64_list.value.append(int(value))
                lists["reward"].feature.add().float_list.value.append(0)
            writer.write(example.SerializeToString())
    return path


@pytest.fixture
def their_vocab(tmp_path, heuristic_decisions):
    """999 interpolated quantiles, and files for the labels too."""
    (tmp_path / "vocab").mkdir()
    for name in [*THEIRS, *NOT_INPUTS]:
        values = [0, 1]
        if name in THEIRS:
            values = np.concatenate([log.select([name]) for log in heuristic_decisions])
        edges = np.quantile(values, np.arange(1, 1000) / 1000)
        (tmp_path / "vocab" / f"{name}.buckets").write_text("".join(f"{x:f}\n" for x in edges))
    return tmp_path / "vocab"


@pytest.fixture
def tool(cli, monkeypatch):
    """Runs a script, and then in this process the command that it would become."""

    class Became(Exception):
        pass

    def execv(program, arguments):
        assert Path(program).name == "compiler-opt"
        raise Became(*arguments[1:])

    def run(name, *flags):
        monkeypatch.syspath_prepend(TOOLS)
        monkeypatch.setattr(os, "execv", execv)
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
        with flagsaver.flagsaver(), pytest.raises(Became) as became:
            runpy.run_path(str(TOOLS / name))
        return cli(*became.value.args)

    return run


@pytest.mark.parametrize("names", [THEIRS, ALL], ids=["35", "38"])
def test_its_trace_and_vocabulary_give_a_policy_of_its_35_features(
    cli, heuristic_decisions, their_vocab, tmp_path, names
):
    trace = their_trace(tmp_path / "trace", heuristic_decisions, names)
    counted = cli("vocab", trace, "--out", tmp_path / "ours", "--json").json
    assert (counted["features"], counted["decisions"]) == (
        names,
        sum(map(len, heuristic_decisions)),
    )
    flags = ("--vocab", their_vocab, "--features", "llvm", "--out", tmp_path / "p", QUICK, "--json")
    outcome = cli("warmstart", trace, *flags)
    assert outcome.json["features"] == THEIRS
    assert len(THEIRS) == 35
    assert ("goes without" in outcome.err) == (names == ALL)

    (their_vocab / "threshold.buckets").unlink()
    assert "feature 'threshold' has no vocabulary" in cli("warmstart", trace, *flags).err


def test_its_whole_workflow(tool, corpus, their_vocab, tmp_path):
    traced = tool(
        "generate_default_trace",
        f"--data_path={corpus}",
        f"--output_path={tmp_path}/part-1",
        f"--output_performance_path={tmp_path}/sizes.csv",
        *("--module_filter=shop", "--sampling_rate=0.67", "--num_workers", 1),
        *("--compilation_timeout=60", "--policy_path=", "--alsologtostderr", "--json"),
        "--key_filter=def.*",
    )
    assert traced.json["modules"] == 2 == (tmp_path / "sizes.csv").read_text().count('"shop/')

    flags = (
        f"--output_dir={tmp_path}/v",
        "--num_buckets=50",
        "--sampling_fraction=1",
        "--parallelism=2",
    )
    assert tool("generate_vocab", f"--input={tmp_path}/part-*", *flags).status == 0
    assert len((tmp_path / "v" / "threshold.buckets").read_text().split()) == 50

    flags = (f"--root_dir={tmp_path}/bc", f"--data_path={tmp_path}/part-1", f"--vocab={tmp_path}/v")
    assert tool("train_bc", *flags, QUICK).status == 0
    assert len(load_policy(tmp_path / "bc").vocabulary["threshold"]) == 50

    flags = (f"--root_dir={tmp_path}/rl", f"--data_path={corpus}", "--num_workers=2")
    flags += ("--compilation_timeout=60",)
    trained = tool("train_locally", *flags, "--compiles=24", f"--vocab={their_vocab}", QUICK)
    assert trained.status == 0, trained.err
    assert load_result(tmp_path / "rl").algorithm == "ppo"
    assert [feature.name for feature in load_policy(tmp_path / "rl").features] == THEIRS


def test_a_flag_file_and_absls_booleans(tool, tmp_path):
    trace, out = Path(__file__).with_name("fixtures") / "trace-v1.tfrecord", tmp_path / "v"
    out.mkdir()
    (out / "heat.buckets").write_text("mine")
    lines = ("# a comment", f"--input={trace}", f"--output_dir={out}", "--force", "--buckets=7")
    (tmp_path / "flags").write_text("\n".join(lines))
    flags = (f"--flagfile={tmp_path}/flags", "--nologtostderr", "--alsologtostderr=true", "-v", 1)
    refused = tool("generate_vocab", *flags, "--noforce", "--json", "--nojson")
    assert (refused.status, refused.out, (out / "heat.buckets").read_text()) == (1, "", "mine")
    assert tool("generate_vocab", *flags).status == 0
    assert len((out / "heat.buckets").read_text().split()) == 7


@pytest.mark.parametrize(
    "name", ["generate_default_trace", "generate_vocab", "train_bc", "train_locally"]
)
def test_a_script_lists_its_flags_and_names_one_that_is_missing(name):
    shown, bare = (
        subprocess.run([sys.executable, TOOLS / name, *flags], capture_output=True, text=True)
        for flags in (["--help"], [])
    )
    assert "--[no]force" in shown.stdout and "ml-compiler-opt" in shown.stdout
    assert bare.returncode == 2 and "must have a value" in bare.stderr


@pytest.mark.parametrize(
    "flag",
    [
        "--gin_bindings=clang_path='/usr/bin/clang'",
        "--gin_files=compiler_opt/rl/inlining/gin_configs/common.gin",
    ],
)
def test_its_own_gin_settings_point_to_the_page(corpus, tmp_path, flag):
    command = [TOOLS / "generate_default_trace", f"--data_path={corpus}", flag]
    command.append(f"--output_performance_path={tmp_path}/sizes.csv")
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, "docs/training.md" in done.stderr) == (1, True)


def generate_trace(corpus, folder, *flags):
    command = [TOOLS / "generate_default_trace", f"--data_path={corpus}", "--output_path=t", *flags]
    return subprocess.run([sys.executable, *command], capture_output=True, text=True, cwd=folder)


def test_a_keys_file_has_a_line_for_each_record(corpus, tmp_path):
    done = generate_trace(corpus, tmp_path, "--keys_file=keys", "--json")
    assert (tmp_path / "keys").read_text() == "default\n" * json.loads(done.stdout)["records"] != ""


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--key_filter=main", "would keep none"),
        ("--key_filter=(", "not a regular expression"),
        ("--explicit_temps_dir=temps", "no file of a compile is kept"),
        ("--keys_file=mine", "would be lost"),
        ("--keys_file=t", "two outputs"),
        ("--keys_file=no/keys", "cannot write"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_refused_before_any_work(corpus, tmp_path, flag, reason):
    (tmp_path / "mine").write_text("mine")
    done = generate_trace(corpus, tmp_path, flag)
    assert done.returncode and reason in done.stderr and "Traceback" not in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
