"""`check` on policies and on other people's models, with a model that fails each part of it."""

import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from builds import database, write
from foreign_models import (
    BOUNDARIES,
    NAMES,
    add_tflite,
    decide,
    floats,
    save_agent_policy,
    save_function,
)
from support import make_corpus, sample_sources

from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.format import load_projects
from compiler_opt.export.check import check
from compiler_opt.export.checks.findings import CheckError
from compiler_opt.export.export import export
from compiler_opt.features.spec import Feature, Source
from compiler_opt.policy.foreign_loading import load_any_policy
from compiler_opt.policy.policy import new_policy
from compiler_opt.quiet_tf import tf
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.toolchain.compile import compile_module
from compiler_opt.toolchain.workers import Workers


def findings(path, **options):
    try:
        result = check(path, **options)
    except CheckError as error:
        result = error.result
    return {finding.topic: finding for finding in result.findings}


def statuses(found):
    return [finding.status for finding in found.values()]


@pytest.fixture(scope="module")
def agent(tmp_path_factory, heuristic_decisions):
    folder = tmp_path_factory.mktemp("agent") / "saved_policy"
    vocabularies = dict.fromkeys(NAMES, BOUNDARIES)
    return add_tflite(save_agent_policy(folder, vocabularies, heuristic_decisions[0]))


def test_a_tf_agents_policy_passes(agent):
    found = findings(agent)
    assert statuses(found) == ["passed"] * 5
    assert "all 35 features" in found["pruning"].detail
    assert "TensorFlow, TFLite, AOT, the channel agree" in found["agreement"].detail


def test_its_tflite_file_alone_is_checked_as_far_as_it_can_be(agent):
    found = findings(agent / "model.tflite")
    assert statuses(found) == ["skipped", "passed", "passed", "passed", "skipped"]


def test_both_of_its_forms_steer_clang_alike(agent, each_llvm, corpus):
    module = load_projects([corpus], each_llvm)[0].modules[0]
    saved, lite = (
        compile_module(each_llvm, module, advisor_for(each_llvm, load_any_policy(path)))
        for path in (agent, agent / "model.tflite")
    )
    assert saved.object_file == lite.object_file
    assert 0 < saved.decisions.sites["inline"].mean() < 1


def test_evaluate_and_trace_take_it(agent, corpus, cli, tmp_path):
    policies = ("--policy", agent, "--policy", agent / "model.tflite")
    evaluations = cli("evaluate", corpus, *policies, "--json").json["evaluations"]
    saved, lite = (evaluation["total"] for evaluation in evaluations.values())
    assert saved == lite and saved["policy_object"] != saved["heuristic_object"]
    out = tmp_path / "trace.tfrecord"
    outcome = cli("trace", corpus, "--policy", agent / "model.tflite", "--out", out)
    assert outcome.status == 0, outcome.err
    record = next(iter(tf.data.TFRecordDataset(str(out))))
    lists = tf.train.SequenceExample.FromString(record.numpy()).feature_lists.feature_list
    assert lists["inlining_decision"] != lists["inlining_default"]


def test_a_missing_and_a_constant_vocabulary_are_named_with_the_reason(cli, tmp_path):
    vocabularies = {"cost_estimate": BOUNDARIES, "callee_users": None, "num_loops": [0.0] * 9}
    outcome = cli("check", save_agent_policy(tmp_path, vocabularies))
    assert outcome.status == 1
    assert "FAILED   pruning       callee_users\n" in outcome.out
    assert "FAILED   effect        num_loops\n" in outcome.out
    assert "callee_users: it ends at" in outcome.err and "not lead to the decision" in outcome.err
    assert "(Bucketize), whose vocabulary is constant" in outcome.err
    assert "cost_estimate" not in outcome.err


def test_an_unread_input_and_zero_weights_fail(tmp_path):
    def model(values, kernel):
        return decide(floats(values, "callee_users", "num_loops") @ kernel + 2)

    inputs = ["callee_users", "num_loops", "edge_count"]
    found = findings(save_function(tmp_path, model, inputs, kernel=[[-1], [0]]))
    assert found["pruning"].features == ("edge_count",)
    assert "no op reads it" in found["pruning"].detail
    assert found["effect"].features == ("num_loops",)
    assert statuses(found)[2:] == ["passed"] * 3


def test_every_difference_from_clang_and_the_spec_is_named(tmp_path):
    inputs = [
        "callee_users",
        "moon_phase",
        "inlining_default",
        "callee_is_local",  # the plugin's
        tf.TensorSpec((1,), tf.float32, "cost_estimate"),
        tf.TensorSpec((3,), tf.int64, "num_loops"),
        tf.TensorSpec((1, 1), tf.int64, "edge_count"),
        tf.TensorSpec((1,), tf.float32, "discount"),
    ]

    def model(values):
        total = sum(tf.reduce_sum(tf.cast(value, tf.float32)) for value in values.values())
        return tf.cast(decide(total), tf.int32)

    signature = findings(save_function(tmp_path, model, inputs))["signature"]
    for line in (
        "moon_phase: this clang does not supply it",
        "callee_is_local: this clang does not supply it",
        "inlining_default: it is a label",
        "cost_estimate: the model has float32[1], and clang sends int64[1]",
        "num_loops: the model has int64[3], and clang sends int64[1]",
        "edge_count: the model has int64[1, 1], and the spec has int64[1]",
        "discount: the decision depends on it",
        "inlining_decision: the model gives int32[1]",
    ):
        assert line in signature.detail
    assert "callee_users" not in signature.features


def threshold_model(folder, limit, name="callee_users"):
    return save_function(
        folder, lambda v, limit: decide(limit - floats(v, name)), [name], limit=limit
    )


def test_a_tflite_file_from_other_weights_disagrees(tmp_path):
    add_tflite(threshold_model(tmp_path / "other", 1.5))
    shutil.copy(tmp_path / "other/model.tflite", threshold_model(tmp_path / "model", 3.5))
    agreement = findings(tmp_path / "model")["agreement"]
    assert agreement.status == "failed"
    assert "TFLite differs from TensorFlow" in agreement.detail and "AOT" not in agreement.detail


def test_development_modes_files_are_compared_with_the_saved_model(tmp_path):
    add_tflite(threshold_model(tmp_path / "other", 1.5, "num_loops"))
    shutil.copy(tmp_path / "other/model.tflite", threshold_model(tmp_path / "model", 3.5))
    spec = (tmp_path / "other/output_spec.json").read_text()
    (tmp_path / "model/output_spec.json").write_text(spec.replace('"port": 0', '"port": 1'))
    signature = findings(tmp_path / "model")["signature"]
    assert signature.features == ("callee_users", "inlining_decision", "num_loops")
    assert "StatefulPartitionedCall:1" in signature.detail


def test_a_policy_that_samples_is_refused_but_can_be_evaluated_by_its_logits(
    tmp_path, llvm, corpus
):
    def model(values, kernel):
        logits = floats(values, "callee_users") @ kernel + [0, 2.5]
        return {"inlining_decision": tf.random.categorical(logits, 1)[0], "logits": logits}

    save_function(tmp_path, model, ["callee_users"], kernel=[[0, -1]])
    assert "at random" in findings(tmp_path)["agreement"].detail
    module = load_projects([corpus], llvm)[1].modules[0]
    decisions = compile_module(llvm, module, advisor_for(llvm, load_any_policy(tmp_path))).decisions
    users = decisions.select(["callee_users"])[:, 0]
    np.testing.assert_array_equal(decisions.sites["inline"], users < 2.5)


def test_a_model_that_xla_cannot_compile_fails(tmp_path):
    def model(values):
        return decide(tf.strings.length(tf.strings.as_string(values["callee_users"])) - 1)

    pruning = findings(save_function(tmp_path, model, ["callee_users"]))["pruning"]
    assert pruning.status == "failed" and "AsString" in pruning.detail


def test_an_extended_policy_is_checked_apart_from_release_mode(random_policy):
    found = findings(random_policy("extended"))
    assert statuses(found) == ["passed"] * 4 + ["skipped"]
    assert "needs the plugin" in found["release mode"].detail


def test_a_clang_without_headers_is_checked_through_the_channel(random_policy, monkeypatch, llvm):
    monkeypatch.setattr(type(llvm), "has_headers", False)
    found = findings(random_policy())
    assert statuses(found) == ["passed"] * 4 + ["skipped"]
    assert "AOT, EmitC, the channel agree" in found["agreement"].detail
    assert "llvm-22-dev" in found["release mode"].detail


def test_a_float_vector_of_the_plugin_is_checked():
    features = [Feature("callee_opcodes", Source.PLUGIN, "float32", (24,)), Feature("callee_users")]
    policy = new_policy(features, {f.name: np.float32([0, 1, 2, 5]) for f in features}, 0)
    assert statuses(findings(policy)) == ["passed"] * 4 + ["skipped"]


def test_a_feature_of_a_patched_clang_exports_with_that_clang_only(llvm, tmp_path):
    """The patched clang is found beside the stock headers, whose plugin lacks the feature."""
    clang = tmp_path / "clang"
    relay = [sys.executable, "-S", Path(__file__).parents[1] / "patched_clang.py", llvm.clang]
    stock_version = f'[ "$1" = --version ] && exec {llvm.clang} --version'
    patched = f'exec {shlex.join(map(str, [*relay, tmp_path]))} "$@"'
    clang.write_text(f"#!/bin/sh\n{stock_version}\n{patched}\n")
    clang.chmod(0o755)
    features = [Feature("callee_shape", dtype="float32", shape=(2,)), Feature("callee_users")]
    policy = new_policy(features, {f.name: np.float32([0, 0.5, 2, 5]) for f in features}, 0)
    exported = export(policy, tmp_path / "out", workers=Workers(clang=clang))
    assert [f.status for f in exported.check.findings] == ["passed"] * 4 + ["skipped"]
    assert '"feed_callee_shape"' in exported.aot_header.read_text()
    assert findings(exported.path)["signature"].features == ("callee_shape",)


def test_odd_modules_of_a_corpus_are_explained_and_do_not_fail(random_policy, llvm, tmp_path):
    sources = {name: sample_sources("calc")["parse.c"] for name in ("fast.c", "broken.c")}
    make_corpus(tmp_path, llvm, {"calc": sources}, flags=("-O2",))
    with (tmp_path / "calc/broken.c.cmd").open("a") as command:
        command.write("\0-mllvm\0-no-such-option")
    result = check(random_policy(), corpus=tmp_path)
    assert "calc/fast.c has code not optimised for size" in result.findings[-1].detail
    assert any("calc/broken.c was left out" in note for note in result.notes)


@pytest.mark.parametrize("mode", ["thin", "full"])
def test_release_mode_covers_thin_lto_and_is_said_not_to_cover_full(agent, llvm, tmp_path, mode):
    tree = write(tmp_path / "calc", sample_sources("calc"))
    command = [str(llvm.clang), "-Oz", f"-flto={mode}", "-c", "parse.c"]
    corpus = extract(database(tree, [("parse.c", command)]), tmp_path / "corpus").corpus
    result = check(agent, corpus=corpus)
    assert result.findings[-1].detail.endswith(f"for {3 if mode == 'thin' else 2} modules")
    assert any("full LTO" in note for note in result.notes) == (mode == "full")


@pytest.mark.parametrize("command", ["check", "inspect"])
@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        (None, None, "is not a policy, a SavedModel or a TFLite file"),
        ("saved_model.pb", b"not a protocol buffer", "cannot read"),
        ("saved_model.pb", b"", "no graph with the tag 'serve'"),
        ("model.tflite", b"", "not a TFLite model"),
        ("model.tflite", b"\xff\xff\0\0TFL3", "cannot read"),
    ],
)
def test_what_is_no_model_gets_a_message(cli, tmp_path, command, name, data, cause):
    if name:
        (tmp_path / name).write_bytes(data)
    outcome = cli(command, tmp_path)
    assert outcome.status == 1
    assert cause in outcome.err and str(tmp_path) in outcome.err and "Fix:" in outcome.err


def test_a_model_for_something_else_gets_a_message(cli, tmp_path):
    save_function(tmp_path / "a", lambda v: v["x"] + 1, ["x"], signature="serving_default")
    assert "no signature 'action'" in cli("check", tmp_path / "a").err
    save_function(tmp_path / "b", lambda v: {"index_to_evict": v["x"] + 1}, ["x"])
    assert "the outputs are: index_to_evict" in cli("check", tmp_path / "b").err
    shutil.rmtree(threshold_model(tmp_path / "c", 1.0) / "variables")
    assert "variables" in cli("check", tmp_path / "c").err


def test_the_hazards_of_every_module_are_listed(random_policy, llvm, tmp_path):
    sources = {f"plain{i}.c": f"int g{i}(int x) {{ return x * {i}; }}" for i in range(6)}
    sources["ram.c"] = '__attribute__((section(".ram"))) void erase(void) {}'
    sources["c99.c"] = "inline int once(int x) { return x; } int f(int x) { return once(x); }"
    make_corpus(tmp_path, llvm, {"p": sources})
    found = check(random_policy(), corpus=tmp_path).hazards
    assert sorted((hazard.module, hazard.function, *hazard.causes) for hazard in found) == [
        ("p/c99.c", "once", "is an inline function that may have no definition"),
        ("p/ram.c", "erase", "is placed in a section of its own"),
    ]
