"""`plugin`: one file that steers a stock clang, and nothing else."""

import hashlib
import os
import subprocess
import sys

import pytest
from support import FLAGS, SOURCES, constant_policy

from compiler_opt.corpus.format import load_projects
from compiler_opt.export.plugin import plugin
from compiler_opt.policy import blob
from compiler_opt.policy.storage import save_policy
from compiler_opt.toolchain.compile import PluginAdvisor, compile_module
from compiler_opt.toolchain.workers import Workers

PARSE = SOURCES / "calc/parse.c"


@pytest.fixture(scope="module")
def policy(random_policy):
    return random_policy("extended")


@pytest.fixture(scope="module")
def plugins(policy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    return {
        major: plugin(policy, folder / f"{major}.so", workers=Workers(clang=f"clang-{major}"))
        for major in (19, 22)
    }


def clang(major, *arguments, **options):
    command = [f"clang-{major}", *arguments]
    return subprocess.run(command, capture_output=True, **options)


def object_of(major, *flags, source=PARSE, **options):
    return clang(major, *flags, "-c", source, "-o", "-", check=True, **options).stdout


def test_it_gives_the_objects_that_training_measured(each_llvm, plugins, policy, corpus, tmp_path):
    alone = tmp_path / "alone.so"
    alone.write_bytes(plugins[each_llvm.major].path.read_bytes())
    module = load_projects([corpus], each_llvm)[0].modules[-1]
    subprocess.run(module.command(each_llvm, tmp_path / "out.o", alone), check=True, env={})
    trained = compile_module(each_llvm, module, PluginAdvisor(blob.encode(policy)))
    assert (tmp_path / "out.o").read_bytes() == trained.object_file
    assert trained.object_file != compile_module(each_llvm, module).object_file


@pytest.mark.parametrize("major", [19, 22])
@pytest.mark.parametrize("level", ["-O0", "-O2", "-O3"])
def test_code_that_is_not_optimised_for_size_is_unchanged(plugins, major, level):
    flag = plugins[major].compile_flag
    assert object_of(major, level, flag) == object_of(major, level)


def test_a_minsize_function_leaves_its_o2_neighbours_alone(random_policy, tmp_path):
    never = plugin(constant_policy(random_policy(), -5), tmp_path / "never.so")
    (tmp_path / "mixed.c").write_text(
        "int leaf(int x) { return x + 1; }\n"
        "int fast(int x) { return leaf(x) * 3; }\n"
        "__attribute__((cold)) int rare(int x) { return leaf(x) * 7; }\n"
        "__attribute__((minsize)) int small(int x) { return leaf(x) * 5; }\n"
    )
    text = object_of(22, "-O2", "-S", "-emit-llvm", never.compile_flag, source=tmp_path / "mixed.c")
    calls = [b"@leaf(" in body for body in text.split(b"\ndefine ")[2:]]
    assert calls == [False, False, True]


def test_remarks_show_that_it_was_active(plugins):
    flags = ["-Oz", "-Rpass=inline", "-Rpass-missed=inline", "-c", PARSE, "-o", os.devnull]
    assert b"by the compiler-opt policy" in clang(22, plugins[22].compile_flag, *flags).stderr
    assert b"by the compiler-opt policy" not in clang(22, *flags).stderr


@pytest.mark.parametrize(("built", "loaded"), [(19, 22), (22, 19)])
@pytest.mark.parametrize("tool", ["clang", "lld"])
def test_another_major_version_gets_a_message(plugins, built, loaded, tool, tmp_path):
    flags = ["-c", plugins[built].compile_flag]
    if tool == "lld":
        flags = ["-flto=thin", "-fuse-ld=lld", "-shared", "-fPIC", plugins[built].lto_link_flag]
    done = clang(loaded, "-Oz", *flags, PARSE, "-o", tmp_path / "out", text=True)
    assert done.returncode == 1
    assert f"built for LLVM {built} but loaded into LLVM {loaded}" in done.stderr
    assert "Stack dump" not in done.stderr
    assert not (tmp_path / "out").exists()


def test_objects_repeat_whatever_the_environment(plugins):
    flags = (*FLAGS, plugins[22].compile_flag)
    source = SOURCES / "shop/stock.cpp"
    noisy = {**os.environ, "COMPILER_OPT_SEED": "1", "COMPILER_OPT_MODEL": "x", "PAD": "x" * 9999}
    assert object_of(22, *flags, source=source) == object_of(22, *flags, source=source, env=noisy)


def test_a_cold_build_elsewhere_repeats_the_plugin_without_tensorflow(plugins, policy, tmp_path):
    save_policy(policy, tmp_path / "policy")
    command = ["-m", "compiler_opt", "plugin", "policy", "--out", "a b/p.so", "--clang", "clang-19"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command],
        cwd=tmp_path,
        env={**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        check=True,
    )
    named = f"p-{plugins[19].sha256[:16]}.so"
    assert "numpy" in done.stderr and "tensorflow" not in done.stderr
    assert f"'-fpass-plugin={tmp_path}/a b/{named}'" in done.stdout
    assert hashlib.sha256((tmp_path / "a b/p.so").read_bytes()).hexdigest() == plugins[19].sha256
    assert sorted(os.listdir(tmp_path / "a b")) == [named, "p.cmake", "p.so"]


@pytest.mark.parametrize(
    ("mine", "out", "cause"),
    [
        ("main.c", "main.c", "would be lost"),
        ("toolchain.cmake", "toolchain.so", "would be lost"),
        ("notes", "p.cmake", "cannot load a plugin named"),
        ("notes", "a,b.so", "cannot load a plugin named"),
        ("notes", ".", "is a folder"),
    ],
)
def test_a_bad_destination_loses_nothing(cli, policy, tmp_path, mine, out, cause):
    save_policy(policy, tmp_path / "policy")
    (tmp_path / mine).write_text("mine")
    outcome = cli("plugin", tmp_path / "policy", "--out", tmp_path / out)
    assert outcome.status == 1 and cause in outcome.err
    assert (tmp_path / mine).read_text() == "mine"
    assert sorted(os.listdir(tmp_path)) == sorted([mine, "policy"])
