"""A CMake project through configure, `run`, a rebuild with the policy, and its own output."""

import shutil
import subprocess

import pytest
from support import SOURCES

from compiler_opt.corpus.extract import extract
from compiler_opt.evaluate import evaluate
from compiler_opt.export.plugin import plugin

PROJECT = """
cmake_minimum_required(VERSION 3.19)
project(shop CXX)
add_executable(shop main.cpp)
add_library(stock STATIC stock.cpp supply.cpp)
target_link_libraries(shop stock)
"""


def output(*command):
    return subprocess.check_output(command, text=True)


@pytest.fixture
def build(tmp_path):
    """Configures and builds; gives what the program prints, and its shipped bytes."""
    shutil.copytree(SOURCES / "shop", tmp_path / "shop")
    (tmp_path / "shop/CMakeLists.txt").write_text(PROJECT)

    def run(*options):
        output(
            *("cmake", "-GNinja", "-S", tmp_path / "shop", "-B", tmp_path / "build"),
            *("-DCMAKE_CXX_COMPILER=clang++-22", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"),
            "-DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld -Wl,--icf=all",
            *options,
        )
        output("cmake", "--build", tmp_path / "build")
        program = tmp_path / "build/shop"
        text, data, *_ = output("llvm-size-22", program).splitlines()[1].split()
        return output(program), int(text) + int(data)

    return run


def test_the_rebuilt_program_saves_what_run_reported(build, cli, tmp_path):
    printed, before = build("-DCMAKE_CXX_FLAGS=-Oz -ffunction-sections")
    database, out = tmp_path / "build/compile_commands.json", tmp_path / "inlining"
    result = cli("run", database, "--compiles", 45, "--out", out, "--json").json
    total = result["training"]["evaluation"]["total"]
    reported = total["heuristic_linked"] - total["policy_linked"]
    assert reported > 50

    with (tmp_path / "shop/CMakeLists.txt").open("a") as file:
        file.write(f'include("{out}/policy.cmake")\n')
    printed_again, after = build()
    assert printed_again == printed != ""
    assert before - after == reported


@pytest.mark.parametrize("lto", ["thin", "full"])
def test_an_lto_build_changes_by_what_was_measured(build, random_policy, tmp_path, lto):
    policy = random_policy("extended")
    printed, before = build(f"-DCMAKE_CXX_FLAGS=-Oz -ffunction-sections -flto={lto}")
    extract(tmp_path / "build", tmp_path / "corpus")
    (evaluation,) = evaluate(tmp_path / "corpus", policy).evaluations.values()
    total = evaluation.total
    measured = total.heuristic_linked - total.policy_linked
    assert abs(measured) > 50

    module = plugin(policy, tmp_path / "policy.so").cmake_module
    printed_again, after = build(f"-DCMAKE_PROJECT_INCLUDE={module}")
    assert printed_again == printed
    assert before - after == measured
