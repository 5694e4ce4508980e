"""The interactive channel on real clangs, against the plugin, and with clangs that misbehave."""

import dataclasses
import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from support import constant_policy

from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import Feature, feature_set
from compiler_opt.policy.policy import NO_FRAME_BOUND, new_policy
from compiler_opt.rollout.advisors import advisor_for, channel_advisor
from compiler_opt.toolchain.channel import ChannelAdvisor, ChannelError, Conversation
from compiler_opt.toolchain.compile import CompileError, PluginAdvisor, compile_module
from compiler_opt.toolchain.plugin_build import training_plugin
from compiler_opt.toolchain.process import Limits


@pytest.fixture
def modules(corpus, llvm):
    return {m.name: m for p in load_projects([corpus], llvm) for m in p.modules}


@pytest.mark.parametrize("heuristic", [True, False])
def test_channel_and_plugin_agree(each_llvm, modules, random_policy, heuristic):
    """On clang 19 this also shows that the misplaced default decision is put right."""
    unbound = dataclasses.replace(random_policy(), max_frame_growth=NO_FRAME_BOUND)
    policy = dataclasses.replace(unbound, follows_heuristic=heuristic)
    for name in ("shop/supply.cpp", "calc/parse.c", "calc/version.c"):
        plugin = compile_module(each_llvm, modules[name], advisor_for(each_llvm, policy))
        channel = compile_module(each_llvm, modules[name], channel_advisor(policy))
        assert channel.object_file == plugin.object_file
        ours, theirs = channel.decisions, plugin.decisions
        assert ours.columns == theirs.columns
        # Only the plugin can make a call that LLVM does not ask about follow the heuristic.
        names = [c.name for c in ours.columns if not (heuristic and c.name == "edge_count")]
        np.testing.assert_array_equal(ours.select(names), theirs.select(names))
        for field in ("heuristic", "inline"):
            np.testing.assert_array_equal(ours.sites[field], theirs.sites[field])
        np.testing.assert_allclose(ours.sites["score"], theirs.sites["score"], atol=1e-4)
        if name == "calc/version.c":
            assert len(ours) == 0
        else:
            assert 0 < ours.sites["heuristic"].mean() < 1
            assert ours.select(["callee_basic_block_count"]).min() >= 1


def test_sampling_repeats_with_a_seed(llvm, modules, random_policy):
    policy = constant_policy(random_policy(), 1.0)
    first, again, other = (
        compile_module(llvm, modules["shop/supply.cpp"], channel_advisor(policy, seed=seed))
        for seed in (1, 1, 2)
    )
    assert first.object_file == again.object_file != other.object_file
    assert 0.6 < first.decisions.sites["inline"].mean() < 0.85  # sigmoid(1) is 0.73


def test_a_clang_without_headers_falls_back_to_the_channel(llvm, modules, random_policy, tmp_path):
    bare, policy = dataclasses.replace(llvm, folder=tmp_path / "bin"), random_policy()
    assert isinstance(advisor_for(llvm, policy), PluginAdvisor)
    assert isinstance(advisor_for(bare, policy), ChannelAdvisor)
    with_plugin, without = (
        compile_module(each, modules["calc/parse.c"], advisor_for(each, policy))
        for each in (llvm, bare)
    )
    assert without.object_file == with_plugin.object_file
    with pytest.raises(CompilerOptError, match=r"(?s)policy needs the plugin.*llvm-22-dev"):
        advisor_for(bare, random_policy("extended"))
    with pytest.raises(CompilerOptError, match="extended features need the plugin"):
        advisor_for(bare, None, log_also=feature_set("extended"))


def test_a_feature_that_clang_lacks_is_named(llvm, modules):
    policy = new_policy([Feature("moon_phase")], {"moon_phase": np.float32([0, 1])}, 0)
    with pytest.raises(CompilerOptError, match="moon_phase"):
        compile_module(llvm, modules["calc/parse.c"], channel_advisor(policy))


def wrapped(llvm, folder, script):
    wrapper = folder / "clang"
    wrapper.write_text(f"#!/bin/sh\n{script}\n")
    wrapper.chmod(0o755)
    return dataclasses.replace(llvm, clang=wrapper)


def assert_ends(pid):
    for _ in range(1000):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.01)
    os.kill(pid, 9)
    pytest.fail(f"process {pid} was left behind")


@pytest.mark.parametrize("driver", ["plugin", "channel"])
@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("kill -SEGV $$", "crashed (Segmentation fault)"),
        ("exit 3", "exit status 3"),
        ("exit 0", "wrote no object file"),
        ("wait", "did not finish in 2 s"),
    ],
)
def test_a_failing_clang_is_reported_and_leaves_nothing(
    llvm, modules, tmp_path, driver, ending, cause
):
    training_plugin(llvm)
    script = f"sleep 99 >/dev/null 2>&1 &\necho $! >{tmp_path}/pid\necho 'my own words' >&2\n"
    broken = wrapped(llvm, tmp_path, script + ending)
    advisor = advisor_for(broken, None) if driver == "plugin" else channel_advisor(None)
    with pytest.raises(CompileError) as raised:
        compile_module(broken, modules["calc/parse.c"], advisor, Limits(2))
    for part in ("module calc/parse.c", cause, "my own words"):
        assert part in str(raised.value)
    assert_ends(int((tmp_path / "pid").read_text()))


def test_a_clang_that_compiles_without_opening_the_channel(each_llvm, modules, tmp_path):
    script = 'for last; do :; done\necho junk >"$last"'
    with pytest.raises(CompileError, match="never ran the inliner"):
        compile_module(
            wrapped(each_llvm, tmp_path, script), modules["calc/parse.c"], channel_advisor(None)
        )


def test_a_clang_that_breaks_the_protocol(llvm, modules, tmp_path):
    broken = wrapped(llvm, tmp_path, "echo nonsense >channel.out; sleep 99")
    with pytest.raises(CompileError, match=r"calc/parse.c.*protocol.*nonsense"):
        compile_module(broken, modules["calc/parse.c"], channel_advisor(None))


def test_a_wrapper_that_hides_its_output_still_works(llvm, modules, tmp_path):
    quiet = wrapped(llvm, tmp_path, f'exec {llvm.clang} "$@" >/dev/null 2>&1')
    assert len(compile_module(quiet, modules["calc/parse.c"], channel_advisor(None)).decisions)


def test_clang_ends_when_we_are_killed_mid_decision(corpus, tmp_path):
    script = """
import os, sys, psutil
from compiler_opt.corpus.format import load_projects
from compiler_opt.toolchain.compile import ChannelAdvisor, compile_module
from compiler_opt.toolchain.llvm import find_llvm

class Killer:
    def score(self, observation):
        print(psutil.Process().children()[0].pid, flush=True)
        os.kill(os.getpid(), 9)

llvm = find_llvm("clang-22")
compile_module(llvm, load_projects([sys.argv[1]], llvm)[0].modules[0], ChannelAdvisor(Killer()))
"""
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script, corpus], capture_output=True, env=env)
    assert_ends(int(done.stdout))


def stream(rows):
    specs = [
        {"name": "count", "type": "int64_t", "port": 0, "shape": [1]},
        {"name": "mix", "type": "float", "port": 0, "shape": [3]},
    ]
    data = json.dumps({"features": specs}).encode() + b'\n{"context":""}\n'
    for index, (count, mix) in enumerate(rows):
        data += b'{"observation":%d}\n' % index + count.tobytes() + mix.tobytes() + b"\n"
    return data


@pytest.mark.parametrize("seed", range(20))
def test_the_protocol_survives_any_chunking(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(8, 13, 30)  # 10 is a newline
    mixes = random.normal(size=(30, 3)).astype(np.float32)
    data = stream(zip(counts, mixes, strict=True))
    cuts = [0, *np.sort(random.integers(0, len(data), 60)), len(data)]
    talk = Conversation(lambda observation: observation["count"][0] == 10)
    answers = b"".join(talk.hear(data[cuts[i] : cuts[i + 1]]) for i in range(len(cuts) - 1))
    np.testing.assert_array_equal(np.frombuffer(answers, np.int64), counts == 10)
    np.testing.assert_array_equal(talk.observations()["mix"], mixes)


@pytest.mark.parametrize(
    "data", [b"7\n", b'{"observation":0}\n', b'{"features":[{}]}\n', stream([]) + b"\xff\n"]
)
def test_what_is_not_the_protocol_is_refused(data):
    with pytest.raises(ChannelError):
        Conversation(lambda _: True).hear(data)
