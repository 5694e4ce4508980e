"""The launcher keeps the plugin's promises, by compiling a unit plainly where it has to."""

import dataclasses
import os
import subprocess
from pathlib import Path

import pytest
from builds import c_source, run
from support import constant_policy

from compiler_opt.export.launcher import launcher
from compiler_opt.policy.blob import COMPILE_PHASES
from compiler_opt.policy.storage import load_policy

CLANG = "clang-22"
HOSTED = ["x86_64-linux-gnu", "i686-linux-gnu", "aarch64-linux-gnu", "armv7a-linux-gnueabihf"]
HOSTED += ["riscv64-linux-gnu", "wasm32-wasip1"]
FIRMWARE = ["thumbv7em-none-eabi", "thumbv6m-none-eabi", "riscv32-unknown-elf"]
CALLS = "int main(int n, char **v) { note(n); note(n + 1); return 0; }"
NOTE = "void note(int v) { sink(v); }"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """By name, a launcher that always inlines and one that never does."""
    folder = tmp_path_factory.mktemp("launchers")
    shipped = dataclasses.replace(load_policy("pretrained-llvm"), growth_limit=100)
    phases = dict.fromkeys(COMPILE_PHASES, "network")
    shipped = dataclasses.replace(shipped, phases=phases)
    return {
        name: launcher(constant_policy(shipped, score), folder / name).path
        for name, score in (("always", 5), ("never", -5))
    }


@pytest.fixture
def objection(made, tmp_path, monkeypatch):
    """Why a launcher compiled a source plainly. It is "" if the policy changed the object."""
    monkeypatch.chdir(tmp_path)

    def find(name, source, *flags, clang=CLANG):
        Path("a.c").write_text(source)
        command = [str(clang), "-Os", *flags, "-c", "a.c"]
        run(*command, "-o", "plain.o")
        done = subprocess.run([made[name], "--verbose", *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        reason = done.stderr.partition("passed through: ")[2]
        assert (Path("a.o").read_bytes() == Path("plain.o").read_bytes()) == bool(reason)
        return reason

    return find


@pytest.mark.parametrize(
    ("hazard", "reason"),
    [
        ('__attribute__((section(".ram"))) int f(int x) { return step(x); }', "placed"),
        ('#pragma clang section text=".ram"\nint f(int x) { return step(x); }', "placed"),
        ("int f(int x) { return __builtin_constant_p(x); }", "at compile time"),
        ("int f(char *p) { return __builtin_object_size(p, 0); }", "at compile time"),
        ('__attribute__((error("no"))) void no(void); void f() { if (step(0)) no(); }', "error"),
        ('void f(void) { asm volatile("here: nop"); }', "assembly"),
        ("void *f(void) { return __builtin_return_address(0); }", "own frame"),
        ("void *f(void) { return __builtin_frame_address(0); }", "own frame"),
        ("__attribute__((interrupt)) void f(void *frame) {}", "interrupt"),
        ("#include <setjmp.h>\njmp_buf b; int f(void) { return setjmp(b); }", "setjmp"),
        ("__attribute__((no_stack_protector)) int f(int x) { return step(x); }", "protector"),
    ],
)
def test_a_unit_whose_meaning_depends_on_inlining_is_plain(objection, each_llvm, hazard, reason):
    source = c_source("a", 1) + hazard
    assert reason in objection("never", source, "-fstack-protector", clang=each_llvm.clang)


@pytest.mark.parametrize("target", HOSTED)
@pytest.mark.parametrize("flags", [(), ("-g", "-fPIC", "-fno-semantic-interposition"), ("-flto",)])
def test_a_harmless_unit_is_the_policys(objection, target, flags):
    assert objection("never", c_source("a", 1), f"--target={target}", "-w", *flags) == ""


@pytest.mark.parametrize(
    ("definition", "flags"),
    [
        (f"inline {NOTE}", ()),
        (f"inline {NOTE}", ("-flto=thin",)),
        (f"extern inline __attribute__((gnu_inline)) {NOTE}", ("-xc++",)),
        (f'inline void note(int) asm("nöte"); inline {NOTE}', ("--target=wasm32",)),
        ("static int on(int v) { return v < 0 && v > 0; }"
         "void nowhere(int); static void note(int v) { sink(v); if (on(v)) nowhere(v); }", ()),
    ],
    ids=["C99", "LTO", "gnu_inline", "renamed", "dead call"],
)  # fmt: skip
def test_no_reference_is_left_that_plain_clang_removes(objection, each_llvm, definition, flags):
    source = f"void sink(int); {definition} {CALLS}"
    assert "defined nowhere" in objection("never", source, *flags, clang=each_llvm.clang)


def test_an_inline_function_that_plain_clang_calls_too_is_no_obstacle(objection):
    large = NOTE.replace("sink(v);", "sink(v);" * 30)
    assert objection("never", f"void sink(int); inline {large} {CALLS} {c_source('a', 1)}") == ""


@pytest.mark.parametrize("target", HOSTED)
@pytest.mark.parametrize(("size", "reason"), [(16, ""), (200, "the frame of")])
def test_the_variables_of_several_callees_add_up(objection, target, size, reason):
    """Each buffer is within LLVM's limit for one callee, and all three are live at once."""
    busy = "use(b);" * 40
    source = f"""
        void use(char *);
        static void c(void) {{ char b[{size}]; {busy} }}
        typedef void step(void);
        void inner(step *next) {{ char b[{size}]; {busy} next(); use(b); }}
        static void middle(void) {{ inner(c); use(0); }}
        void outer(step *next) {{ char b[{size}]; {busy} next(); use(b); }}
        int f(void) {{ outer(middle); return 1; }}
    """
    found = objection("always", source, f"--target={target}")
    assert reason in found and bool(reason) == bool(found)


@pytest.mark.parametrize("target", [HOSTED[0], *HOSTED[2:5], FIRMWARE[0]])
def test_a_jump_to_another_file_stays_a_jump(objection, target):
    source = """
        void finish(int);
        int *seen;
        static void mark(int *p, int keep) { if (keep) seen = p; *p = 3; }
        void f(void) { int n; mark(&n, 0); finish(n); }
        void g(int *p) { mark(p, 1); }
    """
    assert "a jump in f" in objection("never", source, f"--target={target}", "-w")


def test_a_recursion_gains_no_large_frame_at_each_level(objection):
    source = f"""
        void use(char *); int odd(int);
        void helper(void) {{ char b[160]; {"use(b);" * 40} }}
        __attribute__((noinline)) int even(int n) {{ helper(); return n ? odd(n - 1) / 3 : 1; }}
        __attribute__((noinline)) int odd(int n) {{ return n ? even(n - 1) / 5 : 0; }}
    """
    assert "a recursion under" in objection("always", source)


@pytest.mark.parametrize("target", FIRMWARE)
def test_on_bare_metal_no_chain_of_calls_gets_much_deeper(objection, target):
    source = f"""
        void use(char *), deep(void);
        void helper(void) {{ char b[128]; {"use(b);" * 40} }}
        int task(void) {{ helper(); deep(); return 1; }}
    """
    assert "a chain of calls from task" in objection("always", source, f"--target={target}")
    assert objection("always", source) == ""
    leaf = (
        f"volatile int v; void leaf(void) {{ {'++v;' * 40} }} int f(void) {{ leaf(); return 1; }}"
    )
    assert objection("always", leaf, f"--target={target}") == ""


@pytest.mark.parametrize("target", ["mips-linux-gnu", "arm64-apple-macos"])
def test_a_target_whose_frames_cannot_be_read_is_plain(objection, target):
    assert "cannot read assembly" in objection("never", c_source("a", 1), f"--target={target}")


def test_firmware_that_is_linked_with_lto_is_plain(objection):
    assert "LTO link" in objection("never", c_source("a", 1), f"--target={FIRMWARE[0]}", "-flto")


def test_looking_at_a_source_leaves_no_file_behind(objection):
    assert objection("never", c_source("a", 1), "-MD", "-MF", "a.d", "-ftime-trace") == ""
    assert Path("a.d").read_text().startswith("a.o: a.c")
    assert set(os.listdir()) == {"a.c", "a.d", "a.json", "a.o", "plain.json", "plain.o"}
