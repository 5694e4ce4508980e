"""`export`: what it writes, that LLVM's own tools take it, and when it refuses."""

import dataclasses
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from compiler_opt.export.check import check
from compiler_opt.export.checks.findings import CheckError
from compiler_opt.export.deployment.aot import compile_aot
from compiler_opt.export.deployment.emitc import write_emitc
from compiler_opt.export.deployment.layout import find_subject
from compiler_opt.export.deployment.native import SOURCES, emitc_replayer, replay
from compiler_opt.export.deployment.saved_model import write_saved_model
from compiler_opt.export.export import export
from compiler_opt.features.spec import LLVM_FEATURES, Feature
from compiler_opt.policy.foreign_loading import load_foreign
from compiler_opt.policy.policy import Override, new_policy
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.quiet_tf import tf
from compiler_opt.toolchain.workers import Workers

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def exported(tmp_path_factory, random_policy, corpus):
    out = tmp_path_factory.mktemp("export") / "my modèl"
    return export(random_policy(), out, corpus=corpus, workers=Workers(clang="clang-22"))


def stored_export(version, tmp_path):
    """A copy of a fixture, with the AOT files that are left out of it for being machine code."""
    folder = shutil.copytree(FIXTURES / f"export-{version}", tmp_path / "stored")
    compile_aot(folder, folder / "aot")
    return folder


@pytest.fixture
def version_2(tmp_path):
    return stored_export(2, tmp_path)


def finding(result, topic):
    return next(f for f in result.findings if f.topic == topic)


def test_every_check_ran_and_passed(exported, random_policy):
    assert [f.status for f in exported.check.findings] == ["passed"] * 5
    assert (
        "TensorFlow, TFLite, AOT, EmitC, the plugin" in finding(exported.check, "agreement").detail
    )
    assert "EmitC model has a buffer for each" in finding(exported.check, "pruning").detail
    assert "for 6 modules" in finding(exported.check, "release mode").detail
    assert random_policy().unused, "so that unused features are seen to survive"
    header = exported.aot_header.read_text()
    assert all(f'"feed_{feature.name}"' in header for feature in LLVM_FEATURES)
    assert "class InlinerSizeModel" in header


def test_the_cmake_flags_name_what_llvms_build_needs(exported):
    flags = shlex.split((exported.path / "cmake_flags.txt").read_text())
    values = dict(flag.split("=", 1) for flag in (*flags, *exported.cmake_flags_prebuilt))
    assert Path(values["-DTENSORFLOW_AOT_PATH"], "xla_aot_runtime_src/CMakeLists.txt").is_file()
    assert Path(values["-DLLVM_INLINER_MODEL_PATH"], "saved_model.pb").is_file()
    for kind in ("HEADER", "OBJECT"):
        assert Path(values[f"-DLLVM_OVERRIDE_MODEL_{kind}_INLINERSIZEMODEL"]).is_file()
    for group in (flags, exported.cmake_flags_prebuilt):
        assert "-DLLVM_RAEVICT_MODEL_PATH=none" in group
    emitc = shlex.split((exported.path / "cmake_flags_emitc.txt").read_text())
    assert emitc == [f"-DLLVM_MLGO_MODELS=compiler-opt,{exported.emitc},inliner"]
    assert exported.emitc.suffix == ".inc" and exported.emitc.is_file()


def test_gcc_compiles_the_emitc_model_without_a_warning(exported):
    command = ["g++", "-std=c++17", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"]
    subprocess.run([*command, "-I", exported.emitc.parent, SOURCES / "emitc_model.cpp"], check=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"callee_users"', '"other"', "pruning: .* lacks these inputs.*\n +callee_users: "),
        ("class Model", "class Other", "pruning: cannot compile .*InlinerSizeModel.inc"),
    ],
)
def test_a_damaged_emitc_model_is_found(version_2, old, new, message):
    source = version_2 / "emitc/InlinerSizeModel.inc"
    source.write_text(source.read_text().replace(old, new))
    with pytest.raises(CheckError, match=message):
        check(version_2)


def test_the_command_that_llvms_build_runs_keeps_every_feature(exported, tmp_path):
    command = [Path(sys.executable).with_name("saved_model_cli"), "aot_compile_cpu"]
    command += ["--multithreading", "false", "--dir", exported.path, "--tag_set", "serve"]
    command += ["--signature_def_key", "action", "--cpp_class", "llvm::InlinerSizeModel"]
    subprocess.run([*command, "--output_prefix", tmp_path / "m"], check=True, capture_output=True)
    header = (tmp_path / "m.h").read_text()
    assert all(f'"feed_{feature.name}"' in header for feature in LLVM_FEATURES)
    assert '"fetch_inlining_decision"' in header


def test_the_signatures_are_those_of_a_tf_agents_policy(exported):
    wanted = {f.name: "int64" for f in LLVM_FEATURES}
    wanted |= {"discount": "float32", "reward": "float32", "step_type": "int32"}
    model = tf.saved_model.load(str(exported.path))
    assert set(model.signatures) == {
        "action",
        "get_initial_state",
        "get_metadata",
        "get_train_step",
    }
    action = model.signatures["action"]
    inputs = action.structured_input_signature[1]
    assert {n: (s.dtype.name, s.shape) for n, s in inputs.items()} == {
        name: (dtype, [1]) for name, dtype in wanted.items()
    }
    outputs = action.structured_outputs
    assert {n: (s.dtype, s.shape) for n, s in outputs.items()} == {
        "inlining_decision": (tf.int64, [1])
    }
    assert list(model.signatures["get_train_step"]()) == ["int64"]

    lite = tf.lite.Interpreter(str(exported.tflite))
    assert {d["name"]: (d["dtype"], list(d["shape"])) for d in lite.get_input_details()} == {
        f"action_{name}:0": (np.dtype(dtype), [1]) for name, dtype in wanted.items()
    }
    assert [d["name"] for d in lite.get_output_details()] == ["StatefulPartitionedCall:0"]
    tensor = {"name": "StatefulPartitionedCall", "port": 0, "type": "int64_t", "shape": [1]}
    assert json.loads((exported.path / "output_spec.json").read_text()) == [
        {"logging_name": "inlining_decision", "tensor_spec": tensor}
    ]


def test_a_moved_export_passes_on_clang_19(exported, cli, tmp_path):
    shutil.copytree(exported.path, tmp_path / "moved")
    result = cli("check", tmp_path / "moved", "--clang", "clang-19", "--json").json
    assert result["passed"] and "version 19" in result["clang"]
    assert [f["status"] for f in result["findings"]] == ["passed"] * 5


def test_a_stale_aot_object_is_found(exported, tmp_path):
    shutil.copytree(exported.path, tmp_path / "copy")
    (tmp_path / "copy/aot/InlinerSizeModel.o").write_bytes(b"")
    with pytest.raises(CheckError, match=r"InlinerSizeModel.o is not what the SavedModel"):
        check(tmp_path / "copy")


def test_weights_that_are_not_the_models_fail_both_comparisons(exported, tmp_path, random_policy):
    shutil.copytree(exported.path, tmp_path / "copy")
    save_policy(random_policy(seed=1), tmp_path / "copy/source_policy")
    with pytest.raises(CheckError) as raised:
        check(tmp_path / "copy")
    detail = finding(raised.value.result, "agreement").detail
    for form in ("TensorFlow", "TFLite", "AOT", "EmitC"):
        assert f"{form} differs from NumPy" in detail
    assert "the plugin differs" not in detail
    assert "gives other objects" in finding(raised.value.result, "release mode").detail


def test_a_failed_export_leaves_everything_as_it_was(exported, random_policy, cli, tmp_path):
    policy = random_policy()
    start = 2 * policy.used_names.index("callee_users")
    policy.layers[0].kernel[start : start + 2] = 0
    vocabulary = {**policy.vocabulary, "node_count": np.full(1000, 7, np.float32)}
    save_policy(dataclasses.replace(policy, vocabulary=vocabulary), tmp_path / "policy")
    shutil.copytree(exported.path, tmp_path / "out")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    outcome = cli("export", tmp_path / "policy", "--out", tmp_path / "out")
    assert outcome.status == 1
    assert "callee_users: it ends at hidden_0/MatMul" in outcome.err
    assert "node_count: its vocabulary is constant" in outcome.err
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_what_release_mode_cannot_take_is_said(random_policy, cli, tmp_path):
    save_policy(dataclasses.replace(random_policy(), follows_heuristic=True), tmp_path / "policy")
    outcome = cli("export", tmp_path / "policy", "--out", tmp_path / "a,b")
    assert outcome.status == 0, outcome.err
    assert "LLVM's build splits LLVM_MLGO_MODELS at the ','" in outcome.out
    assert "-DLLVM_RAEVICT_MODEL_PATH=none" in outcome.out and "-mlgo-model=" in outcome.out
    assert "release mode cannot fall back to the heuristic" in outcome.out
    assert f"-DLLVM_INLINER_MODEL_PATH={tmp_path / 'a,b'}" in outcome.out
    assert all(line.endswith("...") for line in outcome.err.splitlines()), "only progress"


@pytest.mark.parametrize("tuned", [False, True])
def test_a_policy_that_needs_the_plugin_is_refused(random_policy, cli, tmp_path, tuned):
    policy = random_policy("extended")
    if tuned:
        overrides = {"a.c": (Override(None, "f", True),)}
        policy = dataclasses.replace(random_policy(), overrides=overrides)
    save_policy(policy, tmp_path / "policy")
    outcome = cli("export", tmp_path / "policy", "--out", tmp_path / "new/out")
    assert outcome.status == 1
    assert ("tuned by name" if tuned else "only the plugin computes") in outcome.err
    assert "train CORPUS --features llvm" in outcome.err and "DIR/policy-llvm" in outcome.err
    assert not (tmp_path / "new").exists()


def test_a_folder_of_other_files_is_not_replaced(random_policy, cli, tmp_path):
    save_policy(random_policy(), tmp_path / "policy")
    outcome = cli("export", tmp_path / "policy", "--out", tmp_path / "policy")
    assert outcome.status == 1 and "would be lost" in outcome.err
    assert load_policy(tmp_path / "policy").features == LLVM_FEATURES


@pytest.mark.parametrize("seed", range(3))
def test_the_model_decides_as_numpy_for_any_kind_of_feature(seed, llvm, tmp_path):
    random = np.random.default_rng(seed)
    features = [
        Feature("count"),
        Feature("HeatMap", dtype="float32", shape=(2, 3)),
        Feature("mix", dtype="int32", shape=(4,)),
        Feature("idle", dtype="float32", shape=(2,)),
    ]
    vocabulary = {f.name: np.sort(random.normal(0, 30, 50).round().astype("f")) for f in features}
    policy = new_policy(features, {**vocabulary, "idle": np.zeros(2, "f")}, seed, hidden=(7,))
    rows = random.normal(0, 40, (100, 11)).round().astype("f")  # on and beyond the boundaries
    policy.layers[-1].bias[:] = 1e-3 - np.median(policy.scores(rows))
    write_saved_model(policy, tmp_path)
    model = load_foreign(tmp_path / "saved_model.pb")
    for row, score in zip(rows, policy.scores(rows), strict=True):
        feed = {f.name: np.zeros(f.shape, f.dtype) for f in model.inputs}
        feed["count"].flat, feed["HeatMap"].flat, feed["mix"].flat = np.split(row, [1, 7])
        feed["idle"][:] = [np.inf, np.nan]
        assert abs(score) < 1e-4 or model.run(feed)["inlining_decision"] == (score > 0)

    write_emitc(policy, tmp_path / "InlinerSizeModel.inc")
    replayer = emitc_replayer(llvm, tmp_path / "InlinerSizeModel.inc", tmp_path)
    parts = [*np.split(rows, [1, 7], axis=1), np.tile([np.inf, np.nan], (100, 1))]
    feed = {f.name: part.astype(f.dtype) for f, part in zip(features, parts, strict=True)}
    scores = policy.scores(rows)
    assert ((replay(replayer, feed, 100) == (scores > 0)) | (abs(scores) < 1e-4)).all()


def test_a_policy_that_uses_no_feature_exports(tmp_path):
    policy = new_policy([Feature("callee_users")], {"callee_users": np.ones(2, "f")}, 0)
    policy.layers[-1].bias[:] = 1
    assert {f.status for f in export(policy, tmp_path / "out").check.findings} == {"passed"}


def test_the_stored_export_format_still_opens(cli, tmp_path):
    subject = find_subject(FIXTURES / "export-1")
    assert subject.policy.unused == {"num_loops"}
    inputs = cli("inspect", FIXTURES / "export-1", "--json").json["inputs"]
    assert {i["name"] for i in inputs if i["reaches_decision"]} == {"callee_users", "cost_estimate"}
    shutil.copytree(FIXTURES / "export-1", tmp_path / "newer")
    (tmp_path / "newer/export.json").write_text('{"format_version": 99}')
    assert "upgrade compiler-opt" in cli("check", tmp_path / "newer").err


@pytest.mark.parametrize("version", [1, 2])
def test_each_stored_export_format_still_passes_the_check(version, tmp_path):
    result = check(stored_export(version, tmp_path))
    assert {f.status for f in result.findings} == {"passed"}
    assert ("EmitC" in finding(result, "agreement").detail) == (version == 2)
    assert any("LLVM_RAEVICT_MODEL_PATH" in note for note in result.notes) == (version == 1)
