"""Firmware that Debian's arm-none-eabi-gcc builds, extracted and then built with clang."""

import dataclasses
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from builds import c_source, database, run, snapshot, write
from firmware import boot, shipped_bytes
from support import constant_policy

from compiler_opt.corpus import rebuild
from compiler_opt.corpus.extract import extract
from compiler_opt.evaluate import evaluate
from compiler_opt.export.plugin import plugin
from compiler_opt.policy.storage import load_policy
from compiler_opt.report.extraction import building_with_clang, describe
from compiler_opt.toolchain.workers import Workers

ONE_JOB = Workers(jobs=1)
ABI = """
#include <stdatomic.h>
#include <limits.h>
#include <stdint.h>
#include <string.h>
enum mode { OFF, ON };
struct state { enum mode mode; char level; int_fast8_t count; };
_Static_assert(sizeof(enum mode) == 1 && sizeof(struct state) == 8, "GCC's layout");
_Static_assert(_Generic((uint32_t)0, unsigned long: 1, default: 0), "GCC's uint32_t");
_Static_assert(INT_FAST8_MAX == INT_MAX, "and its limits");
"""
FIRMWARE = {
    "arm gcc.cmake": """
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_CXX_COMPILER arm-none-eabi-g++)
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.20)
project(firmware C CXX ASM)
set(cpu -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=auto --specs=nano.specs)
add_compile_options(${cpu} -Os -ffunction-sections -fdata-sections -fdiagnostics-color=always
  -Wall -Werror -Wlogical-op -fno-reorder-functions -mfp16-format=ieee
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions;-fno-rtti>")
add_executable(firmware start.S main.cpp state.c nested.c fast.cpp)
set_source_files_properties(fast.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_link_options(firmware PRIVATE ${cpu} --specs=nosys.specs -nostartfiles
  -T${CMAKE_SOURCE_DIR}/flash.ld -Wl,--gc-sections,--fatal-warnings)
""",
    "flash.ld": """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 64K  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 16K }
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .bss : { *(.data*) *(.bss*) } > RAM
}
""",
    "start.S": """
.syntax unified
.section .vectors, "a"
.word 0x20004000, reset
.text
.global reset
.thumb_func
reset: bl main
  cmp r0, #42
  ite eq
  ldreq r1, =0x20026  @ the program has ended well
  ldrne r1, =0x20023
  movs r0, #0x18
  bkpt 0xab
""",
    "main.cpp": """
#include <algorithm>
#include <array>
#include <cstdint>
extern "C" int level(int), sum(int);
std::uint32_t fast(std::uint32_t);
int main() {
  std::array<int, 3> values{level(40), sum(1) - sum(1), 7};
  return fast(*std::max_element(values.begin(), values.end()));
}
""",
    "fast.cpp": "#include <cstdint>\nstd::uint32_t fast(std::uint32_t x) { return x + 1; }",
    "state.h": ABI,
    "state.c": """#include "state.h"
#ifndef _NANO_FORMATTED_IO
#error not the headers that the specs file names
#endif
int read(struct state *);
int level(int n) { struct state s[9]; memset(s, 0, n + 9); s->level = n; return read(s); }
"""
    + c_source("sum", 6),
    "nested.c": """#include "state.h"
int read(struct state *s) { int inner(void) { return s->level + 1; } return inner(); }
""",
}


def cmake_build(tree, name, *options):
    run("cmake", "-GNinja", "-S", tree, "-B", tree / name, *options)
    run("ninja", "-j1", "-C", tree / name)
    return tree / name / "firmware"


def test_the_toolchain_file_builds_working_firmware_of_the_measured_size(tmp_path):
    tree = write(tmp_path / "my fw", FIRMWARE)
    by_gcc = cmake_build(tree, "gcc", "-DCMAKE_TOOLCHAIN_FILE=arm gcc.cmake")
    result = extract(tree / "gcc", tmp_path / "the corpus", workers=ONE_JOB)
    (artefact,) = result.artefacts
    assert (artefact.state, artefact.gcc_bytes) == ("verified", shipped_bytes(by_gcc))
    assert [Path(failure.source).name for failure in result.failed] == ["nested.c"]
    assert result.modules == 2 and artefact.clang_bytes != artefact.gcc_bytes
    text = "\n".join(describe(result))
    assert f"{artefact.clang_bytes:,} with clang against {artefact.gcc_bytes:,} with GCC" in text

    never = dataclasses.replace(constant_policy(load_policy("pretrained"), -9), phases=None)
    (evaluation,) = evaluate([result.corpus], never, workers=ONE_JOB).evaluations.values()
    (measured,) = evaluation.artefacts
    assert measured.heuristic == artefact.clang_bytes != measured.policy
    plugin(never, tmp_path / "policy.so")
    options = shlex.split(building_with_clang(result.with_clang, str(tmp_path / "policy.so"))[-1])
    by_clang = cmake_build(tree, "clang", *options)
    assert shipped_bytes(by_clang) == measured.policy
    boot(by_clang)


def test_a_makefile_is_given_the_launcher(tmp_path):
    flags = "-mcpu=cortex-m0plus -mthumb -Os -MMD -MP -Wa,-a,-ad,-alms=a.lst @more.rsp"
    make = f"a.o: a.c ; $(CC) -c {flags} a.c -o a.o"
    sources = {
        "a.c": ABI + c_source("f"),
        "more.rsp": "-fcallgraph-info --param max-unroll-times=2",
    }
    tree = write(tmp_path / "tree", {**sources, "Makefile": make})
    path = database(tree, [("a.c", f"arm-none-eabi-gcc -c {flags} a.c -o a.o")])
    before = snapshot(tree)
    result = extract(path, tmp_path / "corpus", opt_level="Oz")
    assert snapshot(tree) == before
    (verified,) = result.verified
    assert verified.stand_in and verified.original_bytes
    assert "the build's own size" not in "\n".join(describe(result))
    run("make", *shlex.split(describe(result)[-1]), cwd=tree)
    assert shipped_bytes(tree / "a.o") == verified.corpus_bytes
    assert "a.c" in (tree / "a.d").read_text()
    os.remove(result.corpus / rebuild.SETTINGS)
    done = subprocess.run([result.with_clang.launcher, "gcc", "-c", "a.c"], capture_output=True)
    assert done.returncode == 1 and b"clang-for-gcc.json: No such file" in done.stderr


def test_a_wrapper_of_gcc_and_its_own_headers_named_by_hand(tmp_path):
    script = '#!/bin/sh\nexec arm-none-eabi-gcc -mcpu=cortex-m33 -mthumb -DBOARD=3 "$@"'
    source = "#include <arm_acle.h>\n#include <stdatomic.h>\natomic_int n[BOARD];\n"
    source += "int f(int x) { return __ssat(x, 8) + atomic_fetch_add(n, 1); }"
    tree = write(tmp_path / "tree", {"a.c": source, "board-compiler": script})
    (tree / "board-compiler").chmod(0o755)
    headers = run("arm-none-eabi-gcc", "-print-file-name=include").strip()
    command = f"./board-compiler -Os -ffreestanding -nostdinc -isystem {headers} -c a.c"
    result = extract(database(tree, [("a.c", command)]), tmp_path / "corpus")
    assert b"\0thumbv8m.main-unknown-none-eabi\0" in (result.corpus / "tree/a.c.cmd").read_bytes()


def test_the_first_version_of_the_settings_is_read():
    how = rebuild.read(Path(__file__).parents[1] / "fixtures/with-clang-v1")
    assert how.compilers == {"c": "arm-none-eabi-gcc"} and how.gcc_bytes == {"firmware": 412}


@pytest.mark.parametrize(
    ("command", "triple", "dropped"),
    [
        (
            "sdk/arm-zephyr-eabi-gcc -mcpu=cortex-m3 -mthumb -mabi=aapcs -mtp=soft -fno-pie "
            "-fdiagnostics-color=always -fmessage-length=30 --specs picolibc.specs -fno-defer-pop "
            "--param=min-pagesize=0 -fno-printf-return-value -std=c++17 -Xassembler -al",
            "thumbv7m-unknown-none-eabi",
            "--param=min-pagesize=0 -Wa,-al -fno-printf-return-value -std=c++17",
        ),
        (
            "riscv-none-elf-gcc -march=rv32imac_zicsr_xvendor -mabi=ilp32 -mtune=esp-base "
            "-fno-tree-switch-conversion -fno-shrink-wrap -Wa,--gdwarf2,--noexecstack",
            "riscv32-unknown-unknown-elf",
            "-Wa,--gdwarf2 -fno-shrink-wrap -fno-tree-switch-conversion -march=_xvendor "
            "-mtune=esp-base",
        ),
        (
            "gcc -fno-canonical-system-headers -mtune=intel -fanalyzer",
            "x86_64-unknown-linux-gnu",
            "-fanalyzer -fno-canonical-system-headers -mtune=intel",
        ),
    ],
    ids=["zephyr", "riscv", "host"],
)
def test_what_only_gcc_knows_is_dropped_and_listed(tmp_path, command, triple, dropped):
    tree = write(tmp_path / "tree", {"a.c": c_source("f")})
    result = extract(database(tree, [("a.c", f"{command} -Os -c a.c")]), tmp_path / "corpus")
    assert f"\0{triple}\0".encode() in (result.corpus / "tree/a.c.cmd").read_bytes()
    assert result.notes[1].endswith(f"does not take them: {dropped}")


def test_a_processor_that_clang_does_not_know_is_not_dropped(tmp_path, cli):
    tree = write(tmp_path / "tree", {"a.c": c_source("f")})
    path = database(tree, [("a.c", "arm-none-eabi-gcc -mcpu=fa726te -Os -c a.c")])
    outcome = cli("extract", path, "--out", tmp_path / "corpus")
    assert outcome.status == 1 and "fa726te" in outcome.err
