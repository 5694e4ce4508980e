"""The commands of docs/start.md and docs/firmware.md, as printed there, on two tiny projects."""

import os
import subprocess
import sys
from pathlib import Path

import firmware
from builds import run, write
from manual import ROOT, scripts
from support import sample_sources

from compiler_opt.report.result import load_result

START = scripts(ROOT / "docs/start.md")
FIRMWARE = scripts(ROOT / "docs/firmware.md")
SHOP = """
cmake_minimum_required(VERSION 3.20)
project(shop CXX)
add_executable(shop main.cpp stock.cpp supply.cpp)
"""
TOOLCHAIN = f"""
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_C_COMPILER {firmware.GCC})
"""


def follow(script, tree):
    """Runs the commands in a shell, with the environment activated. Gives all that they print."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    # `sh -e` would go on after a failure on the left of `&&`.
    command = ["sh", "-ec", script.replace(" && ", "\n")]
    done = subprocess.run(command, cwd=tree, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def sizes(tree):
    """The bytes that the last run reported: of the build as it was, and with the policy."""
    first, *_, last = load_result(tree / "inlining").sizes
    return first.bytes, last.bytes


def shipped_bytes(llvm, path):
    return sum(map(int, run(llvm.tool("llvm-size"), path).splitlines()[1].split()[:2]))


def test_no_section_with_commands_is_left_out():
    """Those that install are tested by test_setup.py and test_doctor.py."""
    assert set(START) == {"install", "shrink-a-build", "save-more", "with-no-build-at-hand"}
    assert set(FIRMWARE) == {"with-cmake", "with-make", "what-you-get"}
    assert FIRMWARE["with-cmake"] in (ROOT / "README.md").read_text()


def test_a_first_build_shrinks_to_the_printed_size(llvm, tmp_path):
    tree = write(tmp_path, {**sample_sources("shop"), "CMakeLists.txt": SHOP})
    follow(START["shrink-a-build"], tree)
    plain, adapted = sizes(tree)
    assert shipped_bytes(llvm, tree / "build/shop") == adapted < plain
    printed = run(tree / "build/shop")

    # The default budget would only take longer.
    follow(START["save-more"].replace(" --out ", " --compiles 48 --out "), tree)
    assert load_result(tree / "inlining").algorithm == "counterfactual"
    assert shipped_bytes(llvm, tree / "build/shop") == sizes(tree)[1] <= adapted
    assert run(tree / "build/shop") == printed


def test_the_shipped_policy_shows_that_it_is_active(tmp_path):
    main = "static int near(int x) { return x * 3; }\nint main(int n) { return near(n); }\n"
    said = follow(START["with-no-build-at-hand"], write(tmp_path, {"main.c": main}))
    assert "'near' inlined into 'main' by the compiler-opt policy" in said


def test_gcc_firmware_shrinks_with_cmake_and_its_plugin_can_be_made_again(tmp_path):
    lists = firmware.cmake_lists()
    for line in TOOLCHAIN.strip().splitlines():
        lists = lists.replace(line, "")
    files = {**firmware.SOURCES, "CMakeLists.txt": lists, "arm-gcc.cmake": TOOLCHAIN}
    tree = write(tmp_path, files)
    follow(FIRMWARE["with-cmake"], tree)
    by_gcc, adapted = sizes(tree)
    assert firmware.shipped_bytes(tree / "build/firmware") == adapted < by_gcc
    firmware.boot(tree / "build/firmware")

    plugin = (tree / "inlining/policy.so").read_bytes()
    (tree / "inlining/policy.so").unlink()
    follow(FIRMWARE["what-you-get"], tree)
    assert (tree / "inlining/policy.so").read_bytes() == plugin


def test_gcc_firmware_shrinks_with_make(tmp_path):
    tree = write(tmp_path, {**firmware.SOURCES, "Makefile": firmware.makefile()})
    follow(FIRMWARE["with-make"], tree)
    by_gcc, adapted = sizes(tree)
    assert firmware.shipped_bytes(tree / "firmware") == adapted < by_gcc
    firmware.boot(tree / "firmware")
