"""Follows each step of docs/training.md#features."""

import dataclasses
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import FLAGS, SOURCES, make_corpus

from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.drift import drift
from compiler_opt.features.quantiles import vocabulary_of
from compiler_opt.features.spec import Feature, Source, feature_set
from compiler_opt.features.trace import TraceReader
from compiler_opt.hyperparameters import configured
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.policy.widen import widen
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.toolchain.compile import compile_module
from compiler_opt.toolchain.decisions import Column

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "feature"
OPCODES = "Features.optional = ['callee_opcodes']"
QUICK = ("--gin_bindings", "Cloning.steps = 100")


def modules_of(corpus, llvm):
    return [module for project in load_projects([corpus], llvm) for module in project.modules]


def column(trace, name):
    reader = TraceReader(trace)
    features = [feature for feature in reader.features if feature.name == name]
    return np.concatenate([values for values, _ in reader.read(features)])


def test_the_guide_shows_the_example_as_it_is():
    guide = (ROOT / "docs" / "training.md").read_text()
    assert (EXAMPLE / "feature.gin").read_text() in guide
    assert (EXAMPLE / "callee_constants.cpp").read_text().partition("\n")[2] in guide


def test_a_feature_in_the_plugin(cli, corpus, llvm, tmp_path):
    gin = ("--gin_files", EXAMPLE / "feature.gin", *QUICK, "--json")
    trace, vocab, clone, run = (tmp_path / name for name in ("trace", "vocab", "clone", "run"))

    traced = cli("trace", corpus, "--features", "extended", "--out", trace, *gin).json
    assert traced["features"][-1] == "callee_constants"
    assert len(np.unique(column(trace, "callee_constants"))) > 2
    assert "callee_constants" in cli("vocab", trace, "--out", vocab, *gin).json["features"]
    assert cli("warmstart", trace, "--vocab", vocab, "--out", clone, *gin).status == 0
    assert cli("train", corpus, "--from", clone, "--compiles", 24, "--out", run, *gin).status == 0
    assert "callee_constants" in load_policy(run).used_names
    checked = cli("check", clone, *gin)
    assert checked.status == 0, checked.err

    assert cli("plugin", clone, "--out", tmp_path / "policy.so", *gin).status == 0
    command = [llvm.clang, *FLAGS, "-Rpass=inline", f"-fpass-plugin={tmp_path / 'policy.so'}"]
    command += ["-c", SOURCES / "calc" / "parse.c", "-o", tmp_path / "parse.o"]
    remarks = subprocess.run(command, check=True, capture_output=True, text=True, env={}).stderr
    assert "by the compiler-opt policy" in remarks

    forgot = cli("evaluate", corpus, "--policy", clone)
    assert forgot.status == 1
    assert "callee_constants" in forgot.err
    assert "Plugin.sources" in forgot.err
    no_vocabulary = cli("warmstart", trace, "--out", tmp_path / "other")
    assert "feature 'callee_constants' has no vocabulary" in no_vocabulary.err


def test_a_mistake_in_the_source_shows_the_compilers_message(cli, corpus, tmp_path):
    (tmp_path / "mine.cpp").write_text("#error not finished\n")
    binding = f"Plugin.sources = [{str(tmp_path / 'mine.cpp')!r}]"
    outcome = cli("trace", corpus, "--out", tmp_path / "trace", "--gin_bindings", binding)
    assert outcome.status == 1
    assert "mine.cpp:1" in outcome.err
    assert "not finished" in outcome.err


def test_a_feature_in_a_patched_clang(cli, corpus, llvm, tmp_path):
    clang = tmp_path / "bin" / "clang"
    clang.parent.mkdir()
    relay = [sys.executable, "-S", ROOT / "tests" / "patched_clang.py", llvm.clang, clang.parent]
    clang.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, relay))} "$@"\n')
    clang.chmod(0o755)
    trace, vocab, clone, run = (tmp_path / name for name in ("trace", "vocab", "clone", "run"))

    noticed = cli("trace", corpus, "--out", trace, "--clang", clang, "--json")
    assert noticed.json["drift"]["new"] == ["callee_shape float32[2]"]
    assert "callee_shape" not in noticed.json["features"]
    adopt = shlex.split(next(x for x in noticed.err.splitlines() if "add --" in x).split("add ")[1])
    assert adopt == ["--gin_bindings", "Features.clang=['callee_shape float32[2]']"]
    assert "callee_shape float32[2]" in cli("doctor", "--clang", clang, "--json").out

    flags = ("--clang", clang, *adopt, *QUICK, "--json")
    assert cli("trace", corpus, "--out", trace, *flags).json["drift"]["new"] == []
    shape = column(trace, "callee_shape")
    np.testing.assert_array_equal(shape[:, 1:], column(trace, "callee_users"))
    assert (shape[:, 0] % 1).any()
    assert cli("vocab", trace, "--out", vocab, *flags).status == 0
    assert cli("warmstart", trace, "--vocab", vocab, "--out", clone, *flags).status == 0
    training = ("--algorithm", "ppo", "--from", clone, "--compiles", 24, "--out", run)
    trained = cli("train", corpus, *training, *flags)
    assert trained.status == 0, trained.err
    assert "callee_shape" in load_policy(run).used_names

    exported = cli("export", run / "policy", "--out", tmp_path / "export", *flags).json
    assert "feed_callee_shape" in Path(exported["aot_header"]).read_text()

    stock = cli("trace", corpus, "--out", trace, *adopt)
    assert stock.status == 1
    assert "clang does not send the spec's feature(s): callee_shape" in stock.err


def test_each_kind_of_drift_is_reported_and_its_remedy_removes_it():
    columns = [Column(f.name, f.dtype, f.width) for f in feature_set("llvm")[2:]]
    columns += [Column("sroa_losses", "float32", 1), Column("heat", "int32", 3)]
    found = drift([*columns, Column("callee_is_local", "", 1)])
    assert (found.new, found.changed) == (("heat int32[3]",), ("sroa_losses float32",))
    assert found.missing == ("sroa_savings",)
    with configured(gin_bindings=shlex.split(found.remedy())[1::2]):
        assert not drift(columns)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Features.clang = ['inlining_default']", "is a label"),
        ("Features.plugin = ['reward float32']", "is a label"),
        ("Features.plugin = ['callee_users']", "already a feature"),
        ("Features.clang = ['../heat']", "a list such as"),
        ("Features.clang = ['heat float32[0]']", "a list such as"),
        ("Features.without = ['calee_users']", "calee_users"),
        ("Features.optional = ['opcodes']", "callee_opcodes"),
    ],
)
def test_a_bad_spec_line_is_named(binding, message):
    with pytest.raises(CompilerOptError, match=message), configured(gin_bindings=[binding]):
        feature_set("extended")


def test_the_opcode_histogram_is_the_same_in_each_llvm(each_llvm, tmp_path):
    source = """
        void sink(int);
        void callee(volatile int *p) { sink(*p ^ *p); *p = 1; }
        void caller(int *p) { callee(p); }
    """
    corpus = make_corpus(tmp_path, each_llvm, {"p": {"a.c": source}})
    assert "callee_opcodes" not in [feature.name for feature in feature_set("extended")]
    with configured(gin_bindings=[OPCODES]):
        advisor = advisor_for(each_llvm, None, log_also=feature_set("extended"))
    log = compile_module(each_llvm, modules_of(corpus, each_llvm)[0], advisor).decisions
    (counts,) = log.select(["callee_opcodes"])
    ret, logic, load, store, call = 0, 9, 12, 13, 20
    found = {slot: counts[slot] for slot in np.flatnonzero(counts)}
    assert found == {ret: 1, logic: 1, load: 2, store: 1, call: 1}


def test_mangled_names_are_scanned_alike_in_each_llvm(each_llvm, tmp_path):
    source = """
        void sink(const void *);
        struct Apple; struct Pear;
        template <class T, int N> struct Box {
          Box() { sink(this); }
          void operator+=(T *p) { sink(p); }
          template <class U> void _M_put(T *, U *) { sink(this); }
        };
        struct _Hidden;
        inline void plain(_Hidden *p) { sink(p); }
        extern "C" inline void bare() { sink(0); }
        void use(Apple *a, Pear *p) {
          Box<Apple, 12> box; box += a; box._M_put(a, p); plain(0); bare();
        }
    """
    corpus = make_corpus(tmp_path, each_llvm, {"p": {"a.cpp": source}})
    with configured(gin_bindings=["Features.optional = ['names']"]):
        advisor = advisor_for(each_llvm, None, log_also=feature_set("extended"))
    log = compile_module(each_llvm, modules_of(corpus, each_llvm)[0], advisor).decisions
    names = ["callee_identifiers", "callee_own_identifiers", "caller_own_identifiers"]
    names += ["callee_templates", "callee_is_reserved", "callee_is_constructor"]
    rows = log.select([*names, "callee_is_operator"]).tolist()
    assert {log.names[c]: row for c, row in zip(log.sites["callee"], rows, strict=True)} == {
        "_ZN3BoxI5AppleLi12EEC2Ev": [2, 1, 2, 1, 0, 1, 0],
        "_ZN3BoxI5AppleLi12EEpLEPS0_": [2, 1, 2, 1, 0, 0, 1],
        "_ZN3BoxI5AppleLi12EE6_M_putI4PearEEvPS0_PT_": [4, 2, 1, 2, 1, 0, 0],
        "_Z5plainP7_Hidden": [2, 2, 3, 0, 0, 0, 0],
        "bare": [0, 0, 3, 0, 0, 0, 0],
    }


def test_a_widened_policy_decides_exactly_as_before(corpus, llvm, random_policy):
    old = random_policy("llvm")
    with configured(gin_bindings=[OPCODES]):
        features = feature_set("extended")
    modules = modules_of(corpus, llvm)
    before = [compile_module(llvm, m, advisor_for(llvm, old, log_also=features)) for m in modules]
    values = np.concatenate([c.decisions.select([f.name for f in features]) for c in before])
    vocabulary = dict(vocabulary_of(features, values))
    vocabulary |= dict.fromkeys(old.unused, np.arange(3, dtype=np.float32))

    new = widen(old, features, vocabulary)
    assert "callee_opcodes" in new.used_names
    assert old.unused
    assert old.unused <= new.unused
    for module, expected in zip(modules, before, strict=True):
        found = compile_module(llvm, module, advisor_for(llvm, new))
        assert found.decisions.sites.tobytes() == expected.decisions.sites.tobytes()
        assert found.object_file == expected.object_file

    with pytest.raises(CompilerOptError, match=r"no vocabulary for the feature.* heat"):
        widen(old, [Feature("heat", Source.PLUGIN)], vocabulary)
    with pytest.raises(CompilerOptError, match="'callee_users' has 1 value"):
        widen(old, [dataclasses.replace(old.features[-3], shape=(2,))], vocabulary)


def test_training_from_an_old_policy_takes_up_the_vector(cli, corpus, random_policy, tmp_path):
    save_policy(random_policy("llvm"), tmp_path / "old")
    flags = ("--features", "extended", "--gin_bindings", OPCODES, "--compiles", 24)
    outcome = cli("train", corpus, "--from", tmp_path / "old", *flags, "--out", tmp_path / "run")
    assert outcome.status == 0, outcome.err
    assert "callee_opcodes" in load_policy(tmp_path / "run").used_names
