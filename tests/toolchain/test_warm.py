"""Clangs that fork for each compile."""

import contextlib
import dataclasses
import os

import psutil
import pytest
from support import ZIG

from compiler_opt.corpus.format import load_projects
from compiler_opt.policy import blob
from compiler_opt.toolchain import process
from compiler_opt.toolchain.compile import CompileError, PluginAdvisor, compile_module
from compiler_opt.toolchain.warm import WarmClangs

HEURISTIC = PluginAdvisor(blob.encode(None))


@pytest.fixture
def warm(each_llvm):
    with contextlib.closing(WarmClangs(each_llvm)) as clangs:
        yield clangs


@pytest.fixture
def modules(corpus, each_llvm):
    return [module for project in load_projects([corpus], each_llvm) for module in project.modules]


def clangs():
    return [child for child in psutil.Process().children() if "clang" in child.name()]


def test_one_waiting_clang_gives_the_objects_of_many(
    each_llvm, warm, modules, random_policy, monkeypatch
):
    advisors = (PluginAdvisor(blob.encode(random_policy()), seed=1), HEURISTIC)
    jobs = [(module, advisor) for module in modules for advisor in advisors]
    cold = [compile_module(each_llvm, *job).object_file for job in jobs]
    compile_module(each_llvm, *jobs[0], warm=warm)
    monkeypatch.delattr(process, "started")
    assert [compile_module(each_llvm, *job, warm=warm).object_file for job in jobs] == cold
    assert len(clangs()) == 1
    warm.close()
    assert not clangs()


def test_a_failure_has_clangs_own_message(each_llvm, warm, modules, tmp_path):
    (tmp_path / "bad.ll").write_text("this is no IR\n")
    broken = dataclasses.replace(modules[0], bitcode=tmp_path / "bad.ll")
    with pytest.raises(CompileError, match="expected top-level entity"):
        compile_module(each_llvm, broken, HEURISTIC, warm=warm)
    assert compile_module(each_llvm, modules[0], HEURISTIC, warm=warm).size


def test_a_compile_that_hangs_is_ended(each_llvm, warm, modules, tmp_path):
    compile_module(each_llvm, modules[0], HEURISTIC, warm=warm)
    os.mkfifo(tmp_path / "never.bc")
    stuck = dataclasses.replace(modules[0], bitcode=tmp_path / "never.bc")
    with pytest.raises(CompileError, match="did not finish"):
        compile_module(each_llvm, stuck, HEURISTIC, process.Limits(0.3), warm)
    assert not clangs()


def test_a_waiting_clang_that_was_killed_costs_no_compile(each_llvm, warm, modules):
    first = compile_module(each_llvm, modules[0], HEURISTIC, warm=warm)
    clangs()[0].kill()
    again = compile_module(each_llvm, modules[0], HEURISTIC, warm=warm)
    assert again.object_file == first.object_file


def test_a_static_program_is_started_as_usual(llvm, tmp_path):
    with contextlib.closing(WarmClangs(dataclasses.replace(llvm, clang=ZIG))) as static:
        done = static.run([ZIG, "version"], process.Limits(), env={}, cwd=tmp_path)
    assert (done.status, done.stdout.count(b".")) == (0, 2)


def test_a_script_around_clang_is_run_once_for_each_compile(each_llvm, modules, tmp_path):
    script = tmp_path / "clang"
    script.write_text(f'#!/bin/bash\necho >> {tmp_path}/count\nexec {each_llvm.clang} "$@"\n')
    script.chmod(0o755)
    expected = compile_module(each_llvm, modules[0], HEURISTIC)
    wrapped = dataclasses.replace(each_llvm, clang=script)
    with contextlib.closing(WarmClangs(wrapped)) as warm:
        compiled = compile_module(wrapped, modules[0], HEURISTIC, warm=warm)
    assert compiled.object_file == expected.object_file
    assert (tmp_path / "count").read_text() == "\n"
