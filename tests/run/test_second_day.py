"""`adapt`, and `run` again in the same folder after the sources, the budget or clang changed."""

import functools
import json
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from builds import run as execute
from builds import snapshot, write
from linked_builds import shipped_sizes
from support import SOURCES

from compiler_opt import api
from compiler_opt.learn.checkpoint import digest_policy
from compiler_opt.policy.storage import SHIPPED, load_policy, policy_folder
from compiler_opt.rollout.pool import LocalPool
from compiler_opt.run.loop import Loop
from compiler_opt.toolchain.compile import DeployedAdvisor

OPTIONS = {"compiles": 60, "release": False, "gin_bindings": ["Counterfactual.steps = 50"]}
PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(shop CXX)
add_executable(shop main.cpp stock.cpp supply.cpp)
target_compile_options(shop PRIVATE -Oz -ffunction-sections)
target_link_options(shop PRIVATE -fuse-ld=lld -Wl,--gc-sections)
"""
ADDITION = "\nint probe; int sample = [] { for (int i = 0; i < 9; ++i) probe ^= i; return 1; }();\n"


class Shop:
    """A CMake project, and the folder of its run."""

    def __init__(self, place, llvm):
        self.place, self.llvm, self.out = place, llvm, place / "run"
        self.source = write(
            shutil.copytree(SOURCES / "shop", place / "src"), {"CMakeLists.txt": PROJECT}
        )
        self.plain = self.build("build")

    def build(self, name, *settings):
        compiler = f"-DCMAKE_CXX_COMPILER={self.llvm.tool('clang++')}"
        execute(
            "cmake", "-GNinja", "-S", self.source, "-B", name, compiler, *settings, cwd=self.place
        )
        execute("cmake", "--build", name, cwd=self.place)
        return shipped_sizes(self.llvm, self.place / name, ["shop"])["shop"]

    def with_policy(self, out=None):
        include = f"-DCMAKE_PROJECT_INCLUDE={out or self.out}/policy.cmake"
        return self.build("built-with-policy", include)

    def edit(self):
        with (self.source / "supply.cpp").open("a") as file:
            file.write(ADDITION)
        self.plain = self.build("build")

    def run(self, out=None, **changes):
        """The result, and the names of the modules that it compiled before its proof."""
        spy = mock.patch.object(
            LocalPool, "_compile", autospec=True, side_effect=LocalPool._compile
        )
        with spy as compiled:
            result = api.run(self.place / "build", out or self.out, **OPTIONS | changes)
        jobs = (call.args[1] for call in compiled.call_args_list)
        return result, [j.module.name for j in jobs if not isinstance(j.advisor, DeployedAdvisor)]


@pytest.fixture(scope="module")
def shop(tmp_path_factory, llvm):
    """After one `run`. Do not change it."""
    shop = Shop(tmp_path_factory.mktemp("shop"), llvm)
    shop.result, _ = shop.run()
    return shop


def test_adapt_is_light_and_run_goes_on_from_it(shop, tmp_path):
    command = ["adapt", shop.place / "build", "--out", out := tmp_path / "run", "--json"]
    python = [sys.executable, "-X", "importtime", "-m", "compiler_opt"]
    done = subprocess.run([*python, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert "tensorflow" not in done.stderr and "numpy" in done.stderr
    result = json.loads(done.stdout)
    (artefact,) = result["artefacts"]
    assert (artefact["heuristic"], artefact["policy"]) == (shop.plain, shop.with_policy(out))
    assert artefact["policy"] < artefact["heuristic"]
    assert result["training"]["compiles"] <= 8 * 3
    assert load_policy(out).census.programs

    result, _ = shop.run(out)
    curve = result.training.curve
    assert artefact["policy"] in (round(shop.plain * (1 - p.linked_percent / 100)) for p in curve)
    assert result.artefacts[0].policy == shop.with_policy(out) < artefact["policy"]
    before = snapshot(out)
    with pytest.raises(api.CompilerOptError, match="command was 'run' and is now 'adapt'"):
        api.adapt(shop.place / "build", out)
    assert snapshot(out) == before


def test_after_an_edit_only_that_file_is_compiled(llvm, tmp_path):
    shop = Shop(tmp_path, llvm)
    shop.run()
    old = digest_policy(load_policy(shop.out))
    shop.edit()
    old_policy_on_new_code = shop.with_policy()
    # Stopped just before its first checkpoint, it loses nothing.
    killed = mock.patch.object(Loop, "_save", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        shop.run()
    assert digest_policy(load_policy(shop.out)) == old

    result, compiled = shop.run()
    (artefact,) = result.artefacts
    assert [name.rpartition("/")[2] for name in compiled[:2]] == ["supply.cpp"] * 2
    assert len(compiled) <= OPTIONS["compiles"] / 10
    assert (artefact.heuristic, artefact.policy) == (shop.plain, shop.with_policy())
    assert artefact.policy <= old_policy_on_new_code
    assert shop.run() == (result, [])


def test_a_larger_budget_goes_on_and_spends_only_the_difference(shop, tmp_path):
    before, out = shop.result, shutil.copytree(shop.out, tmp_path / "run", symlinks=True)
    after, compiled = shop.run(out, compiles=90)
    assert 0 < len(compiled) <= 90 - before.training.compiles
    assert after.training.curve[0].linked_percent == before.training.evaluation.total.linked_percent
    assert after.artefacts[0].policy == shop.with_policy(out) <= before.artefacts[0].policy


def test_git_takes_only_the_policy_and_a_clone_goes_on_from_it(shop):
    before = shop.result
    execute("git", "init", cwd=shop.place)
    new = execute("git", "ls-files", "--others", "--exclude-standard", cwd=shop.out).split()
    assert {name.partition("/")[0] for name in new} == {".gitignore", "policy"}
    clone = shop.place / "clone"
    shutil.copytree(shop.out / "policy", clone / "policy")
    with pytest.raises(api.CompilerOptError, match="would replace it"):
        shop.run(clone, features="llvm")
    assert api.adapt(shop.place / "build", clone).artefacts[0].policy <= before.artefacts[0].policy


def test_a_run_from_an_older_shipped_policy_resumes_and_goes_on(shop):
    whole, stopped, save = shop.place / "whole", shop.place / "stopped", Loop._save
    run = functools.partial(shop.run, passes=False)  # for which the newest network would be taken

    def save_and_stop(loop, **how):
        save(loop, **how)
        raise KeyboardInterrupt

    with mock.patch.dict(SHIPPED, extended=policy_folder("pretrained-1")):
        before, _ = run(whole)
        with mock.patch.object(Loop, "_save", save_and_stop), pytest.raises(KeyboardInterrupt):
            run(stopped)
    assert run(stopped)[0].artefacts == before.artefacts
    assert run(stopped, compiles=90)[0].artefacts[0].policy <= before.artefacts[0].policy


def test_a_newer_clang_keeps_the_policy_and_measures_everything_again(corpus, tmp_path, cli):
    options = ["--out", tmp_path / "run", "--compiles", 30, "--no-release", "--json"]
    options += ["--gin_bindings", *OPTIONS["gin_bindings"]]
    assert cli("run", corpus, "--clang", "clang-19", *options).json["plugin"]["llvm_major"] == 19
    (old,) = api.evaluate(corpus, tmp_path / "run").evaluations.values()
    outcome = cli("run", corpus, "--clang", "clang-22", *options)
    assert "clang was" in outcome.err and outcome.json["plugin"]["llvm_major"] == 22
    (new,) = api.evaluate(corpus, tmp_path / "run").evaluations.values()
    assert (
        outcome.json["training"]["evaluation"]["total"]["policy_linked"] == new.total.policy_linked
    )
    assert new.total.policy_linked <= old.total.policy_linked < old.total.heuristic_linked
