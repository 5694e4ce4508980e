"""Exports in LLVM's own build, and in a real clang. tools/test-release-mode runs this file."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from foreign_models import BOUNDARIES, save_agent_policy
from release_clang import (
    ADVISOR,
    FEATURE_LIST,
    RELEASE,
    build_clang,
    llvm_source,
    objects,
    run,
    stock,
)

from compiler_opt.corpus.format import load_projects
from compiler_opt.export.check import check
from compiler_opt.export.checks.findings import CheckError
from compiler_opt.export.deployment import native
from compiler_opt.export.deployment.aot import compile_aot
from compiler_opt.export.export import export
from compiler_opt.features.spec import LLVM_FEATURES
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.advisors import channel_advisor
from compiler_opt.toolchain.compile import compile_module
from compiler_opt.toolchain.llvm import find_llvm

SETS_FEATURES = "  *ModelRunner->getTensor<int64_t>(FeatureIndex::cost_estimate) ="


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export("pretrained-llvm", tmp_path_factory.mktemp("export") / "my model")


def configure(build, flags):
    """Configures LLVM, and gives every command that its Analysis and CodeGen libraries need."""
    quick = ["-DLLVM_TARGETS_TO_BUILD=host", "-DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG"]
    quick += [f"-DLLVM_INCLUDE_{part}=OFF" for part in ("TESTS", "BENCHMARKS", "EXAMPLES")]
    source = ["-S", llvm_source() / "llvm", "-B", build]
    run("cmake", "-GNinja", *source, "-DCMAKE_BUILD_TYPE=Release", *quick, *flags)
    return run("ninja", "-C", build, "-t", "commands", "LLVMAnalysis", "LLVMCodeGen")


def test_llvms_build_takes_the_printed_flags(cli, tmp_path):
    printed = cli("export", "pretrained-llvm", "--out", tmp_path / "my model").out
    flags = shlex.split(printed.split("configure LLVM's build with")[1].split("then compile")[0])
    assert flags == shlex.split((tmp_path / "my model/cmake_flags.txt").read_text())
    build = tmp_path / "build"
    commands = configure(build, flags)
    assert commands.count("aot_compile_cpu") == 1 and "RegAllocEvictModel" not in commands

    # Each target's own command: ninja would first build much of LLVM, which they do not read.
    # The rest of XLA's runtime is kernels that the model never calls, which take many minutes.
    runtime = [f"{source}^" for source in native.runtime_sources()]
    for target in ("lib/Analysis/InlinerSizeModel.o", *runtime):
        command = run("ninja", "-C", build, "-t", "commands", "-s", target)
        if output := re.search(r" -o (\S+\.o) ", command):
            (build / output[1]).parent.mkdir(parents=True, exist_ok=True)
        run("sh", "-c", command, cwd=build)
    assert (build / "lib/Analysis/InlinerSizeModel.o").stat().st_size
    header = (build / "lib/Analysis/InlinerSizeModel.h").read_text()
    assert all(f'"feed_{feature.name}"' in header for feature in LLVM_FEATURES)

    # The build's own command for the advisor, with Debian's copies of what TableGen would write.
    (entry,) = (
        e
        for e in json.loads((build / "compile_commands.json").read_text())
        if e["file"].endswith(ADVISOR)
    )
    assert "-DLLVM_HAVE_TF_AOT_INLINERSIZEMODEL" in entry["command"]
    generated = ["-idirafter", stock().folder.parent / "include"]
    run(*shlex.split(entry["command"]), *generated, "-fsyntax-only", cwd=entry["directory"])

    # The same build without the last flag shows what that flag is for.
    assert "RegAllocEvictModel" in configure(build, ["-ULLVM_RAEVICT_MODEL_PATH", *flags[:-1]])


def test_llvms_build_takes_the_prebuilt_model(exported, tmp_path):
    commands = configure(tmp_path, exported.cmake_flags_prebuilt)
    assert "aot_compile_cpu" not in commands and "RegAllocEvictModel" not in commands
    assert "-DLLVM_HAVE_TF_AOT_INLINERSIZEMODEL" in commands
    taken = tmp_path / "lib/Analysis" / exported.aot_object.name
    assert taken.read_bytes() == exported.aot_object.read_bytes()


def test_a_feature_added_to_llvm_reaches_a_release_mode_clang(cli, corpus, tmp_path):
    """As in docs/training.md#add-a-feature-to-your-own-llvm."""
    listed = "  M(int64_t, {1}, callee_users, "
    value = "  *ModelRunner->getTensor<int64_t>(FeatureIndex::callee_size) = getIRSize(Callee);\n"
    edits = [
        (FEATURE_LIST, listed, '  M(int64_t, {1}, callee_size, "instructions") \\\n'),
        (ADVISOR, SETS_FEATURES, value),
    ]
    patched = build_clang(tmp_path / "patched", edits=edits)
    trace, vocab, clone, out = (tmp_path / name for name in ("trace", "vocab", "clone", "run"))

    noticed = cli("trace", corpus, "--out", trace, "--clang", patched, "--json")
    assert noticed.json["drift"]["new"] == ["callee_size int64"]
    mine = ("--clang", patched, "--gin_bindings", "Features.clang=['callee_size int64']", "--json")
    assert "callee_size" in cli("trace", corpus, "--out", trace, *mine).json["features"]
    assert "callee_size" in cli("vocab", trace, "--out", vocab, *mine).json["features"]
    assert cli("warmstart", trace, "--vocab", vocab, "--out", clone, *mine).json
    training = ("--algorithm", "ppo", "--from", clone, "--compiles", 48, "--out", out)
    assert cli("train", corpus, *training, *mine).json
    model = cli("export", out / "policy", "--out", tmp_path / "export", *mine).json

    aot = Path(model["aot_header"]).parent
    released = find_llvm(build_clang(tmp_path / "released", aot, edits))
    modules = [m for project in load_projects([corpus], released) for m in project.modules]
    policy = replace(load_policy(out), follows_heuristic=False)
    compiled = [compile_module(find_llvm(patched), m, channel_advisor(policy)) for m in modules]
    for module, expected in zip(modules, compiled, strict=True):
        found = compile_module(released, replace(module, arguments=(*module.arguments, *RELEASE)))
        assert found.object_file == expected.object_file

    # Those decisions do depend on the new feature.
    values = np.concatenate([c.decisions.select(policy.used_names) for c in compiled])
    before = policy.scores(values) > 0
    values[:, policy.used_names.index("callee_size")] = 10_000
    assert (before != (policy.scores(values) > 0)).any()


def test_clang_silently_ignores_a_pruned_feature(heuristic_decisions, tmp_path):
    """A clang that can falsify callee_users shows whether a model reads it."""
    option = 'static cl::opt<bool> Falsify("falsify-users");\n'
    falsify = "  if (Falsify) *ModelRunner->getTensor<int64_t>(FeatureIndex::callee_users) = 999;\n"
    edits = [
        (ADVISOR, "static cl::opt<bool> KeepFPICache(", option),
        (ADVISOR, SETS_FEATURES, falsify),
    ]
    reads_it = {}
    for name, vocabulary in {"whole": BOUNDARIES, "pruned": None}.items():
        vocabularies = {"cost_estimate": BOUNDARIES, "callee_users": vocabulary}
        model = save_agent_policy(tmp_path / name, vocabularies, heuristic_decisions[0])
        compile_aot(model, tmp_path / f"{name}-aot")
        clang = build_clang(tmp_path / "llvm", tmp_path / f"{name}-aot", edits)
        falsified = objects(clang, tmp_path, *RELEASE, "-mllvm", "-falsify-users")
        reads_it[name] = falsified != objects(clang, tmp_path, *RELEASE)
        shutil.rmtree(tmp_path / "llvm")
    assert reads_it == {"whole": True, "pruned": False}
    with pytest.raises(CheckError, match=r"pruned these inputs.*\n +callee_users"):
        check(tmp_path / "pruned")
