"""`launcher`: a native program that answers a stock clang's channel from a policy."""

import dataclasses
import hashlib
import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from builds import c_source, run, write
from support import FLAGS, SOURCES, ZIG, constant_policy

from compiler_opt.export.launcher import launcher
from compiler_opt.export.plugin import plugin
from compiler_opt.features.spec import LLVM_FEATURES
from compiler_opt.policy import blob
from compiler_opt.policy.policy import MAX_FRAME_GROWTH, NO_FRAME_BOUND
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.toolchain.compile import PluginAdvisor, compile_module
from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.workers import Workers

PARSE = SOURCES / "calc/parse.c"
CLANG = "clang-22"
# Stands for a compiler. It passes the launcher's look at the source, and then runs a test's script,
# in which `say` writes to the channel and `wait` reads one answer.
FAKE = """
import os, sys, time
if "-S" in sys.argv:
    listing = 'target triple = "x86_64-linux"\\n\\t.type\\tf,@function'
    sys.exit(not open(sys.argv[sys.argv.index("-o") + 1], "w").write(listing))
base = sys.argv[-1].partition("=")[2]
def connect():
    global say, wait
    answers, questions = open(base + ".in", "rb", 0), open(base + ".out", "wb", 0)
    say, wait = questions.write, lambda: answers.read(8)
"""
# Prints its arguments, and writes any listing that the launcher asks for.
ECHO = r"""#!/bin/sh
echo "$@"
for word; do
  case $word in */compiler-opt-*.ll | */compiler-opt-*.s)
    printf 'target triple = "x86_64-linux"\n\t.type\tf,@function' >"$word"
  esac
done
"""


@pytest.fixture(scope="module")
def policy(random_policy):
    """Without the bound on frames, which the launcher and the plugin keep by different means."""
    return dataclasses.replace(random_policy(), max_frame_growth=NO_FRAME_BOUND)


@pytest.fixture(scope="module")
def made(policy, tmp_path_factory):
    """By name, a launcher of `policy`, one that always inlines and one that never does."""
    folder = tmp_path_factory.mktemp("launchers")
    bounded = dataclasses.replace(policy, max_frame_growth=MAX_FRAME_GROWTH)
    policies = {"always": constant_policy(bounded, 5), "never": constant_policy(bounded, -5)}
    return {
        name: launcher(each, folder / name / "policy-cc").path
        for name, each in (policies | {"random": policy}).items()
    }


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and must leave nothing in $TMPDIR."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    yield
    until(lambda: not list((tmp_path / "tmp").glob("compiler-opt-*")))


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def call(*command, **options):
    return subprocess.run([*map(str, command)], capture_output=True, timeout=120, **options)


def object_of(*command):
    assert run(*command, "-o", "out.o") == ""
    return Path("out.o").read_bytes()


def functions(path):
    return {symbol.name.decode() for symbol in Elf(Path(path).read_bytes()).functions()}


def fake_compiler(script):
    specs = [{"name": f.name, "type": "int64_t", "shape": [1]} for f in LLVM_FEATURES]
    header = json.dumps({"features": specs}, separators=",:").encode() + b"\n"
    Path("fake.py").write_text(f"HEADER, N = {header!r}, {len(specs)}{FAKE}{script}")
    return [sys.executable, "fake.py", "-Oz", "-c", "a.cpp"]


def test_its_objects_are_the_plugins(each_llvm, policy, made):
    flag = plugin(policy, "policy.so", workers=Workers(clang=each_llvm.clang)).compile_flag
    for source, level in ((PARSE, "-Os"), (SOURCES / "shop/stock.cpp", "-Oz")):
        command = [each_llvm.clang, *FLAGS, level, "-g", "-c", source]
        launched = object_of(made["random"], *command)
        assert launched == object_of(*command, flag)
        assert launched != object_of(*command)


def test_its_scores_are_the_plugins_bit_for_bit(llvm, corpus, policy, made):
    bitcode = corpus / "shop/stock.cpp.bc"
    module = Module("stock", bitcode, tuple(bitcode.with_suffix(".cmd").read_text().split("\0")))
    logged = compile_module(llvm, module, PluginAdvisor(blob.encode(policy))).decisions
    done = call(made["random"], "--verbose", *module.command(llvm, Path("out.o")))
    scores = np.float32(re.findall(r"score (\S+)", done.stderr.decode()))
    assert len(set(scores)) > 50
    assert scores.tobytes() == logged.sites["score"].tobytes()


def test_it_is_one_static_file_that_serves_zig(made):
    alone = Path("alone").absolute()
    alone.write_bytes(made["never"].read_bytes())
    alone.chmod(0o755)
    assert b"ld-linux" not in alone.read_bytes()[:4096]
    Path("a.c").write_text(c_source("a", 1))
    assert call(alone, ZIG, "clang", "-Oz", "-c", "a.c", env={}).returncode == 0
    assert functions("a.o") == {"a", "step"}
    # Zig's cache must tell two policies apart.
    for name, expected in (("never", {"a", "step"}), ("always", {"a"})):
        run(made[name], ZIG, "cc", "-Oz", "-c", "a.c", "-o", "a.o")
        assert functions("a.o") == expected


@pytest.mark.parametrize(
    ("arguments", "steered"),
    [
        ("cc -Oz -c a.c", True),
        ("ccache clang++ -O2 -Os -S -flto -fno-lto a.cc", True),
        ("cc -Oz a.c b.s lib.a -Xlinker -O1 -o program", True),
        ("cc -Oz -MD -MF a.d -c -xc++ a.txt", True),
        ("cc -ObjC --optimize=z -c -- a.m", True),
        ("cc @outer", True),
        ("cc @utf16 -c a.c", True),
        ("cc -Oz @self -c a.c", False),
        ("cc -Oz -c -xc -", False),
        ("cc -Oz -O2 -c a.c", False),
        ("cc -c a.c -D -Oz", False),
        ("cc -Oz @slow -c a.c", False),
        ("cc -Oz -E a.c", False),
        ("cc -Oz -MM a.c", False),
        ("cc -Oz -fsyntax-only a.c", False),
        ("cc -Oz -### -c a.c", False),
        ("cc -Oz -c a.S", False),
        ("cc -Oz -c -x assembler a.c", False),
        ("cc -Oz -c -x c++-header a.cpp", False),
        ("cc -Oz -flto a.o -o a.c", False),
        ("cc -Oz -fprofile-use=a.profdata -c a.c", False),
        ("arm-none-eabi-gcc -Os -c a.c", False),
        ("./named-cc -Os -c a.c", False),
        ("cc --version", False),
    ],
)
def test_only_compiles_for_size_are_steered(made, arguments, steered):
    responses = {"outer": "\ufeff'-O'\\z\r\n@inner", "inner": '-c "a b.c"', "self": "@self @self"}
    write(Path(), responses | {"slow": "-O3"})
    Path("utf16").write_text("-Oz", "utf-16")
    words = arguments.split()
    Path("echo-gcc" if "named" in words[0] else words[0]).write_text(ECHO)
    if "named" in words[0]:
        Path(words[0]).symlink_to("echo-gcc")
    Path(words[0]).chmod(0o755)
    given = call(made["never"], *words, env={**os.environ, "PATH": "."}).stdout.decode().split()
    kept = re.sub(r"-Xclang -mllvm -Xclang \S+", "", " ".join(given)).split()
    assert kept == words[1:]
    assert (given != kept) == steered
    assert "--" not in given or given[-2] == "--"


def test_response_files_are_split_as_clang_splits_them(made):
    Path("a.c").write_text(c_source("a"))
    pieces = ["-Oz", "-O2", "-Oz", " ", " ", "\n", "\t", "\r\n", "'", '"', "\\", " -DA=", " -DB="]
    chance, seen = random.Random(0), []
    while len(seen) < 25:
        Path("flags").write_text(" -DA=".join(["", "".join(chance.choices(pieces, k=8))]))
        plan = call(ZIG, "clang", "-###", "-c", "a.c", "@flags")
        if plan.returncode == 0 and not re.search(rb'"-O(?![z2]")', plan.stderr):
            said = call(made["never"], "--verbose", "true", "-c", "a.c", "@flags").stderr
            seen.append(b'"-Oz"' in plan.stderr)
            assert (b"-O flag" not in said) == seen[-1], Path("flags").read_text()
    assert 3 < sum(seen) < 22


def test_one_command_may_compile_assemble_and_link(made):
    main = "int a(int), b(int); int main(int n, char **v) { return a(n) + b(n); }"
    stack = '.section .note.GNU-stack,"",@progbits\n'
    write(Path(), {"a.c": c_source("a", 1), "b.c": c_source("b", 1), "m.c": main, "s.S": stack})
    run(made["never"], CLANG, "-Oz", "-Werror", "a.c", "b.c", "m.c", "s.S", "-o", "program")
    assert call("./program").returncode == 2
    assert run("nm", "program").count(" step\n") == 2


def test_zig_may_be_given_several_sources(made):
    sources = {f"{name}.c": c_source(name, 50) + f"// {time.time()}\n" for name in "abcd"}
    write(Path(), sources)
    target = ["-target", "x86_64-linux-none", "-nostdlib", "-r"]
    done = call(made["never"], "--verbose", ZIG, "cc", *target, "-Oz", *sources, "-o", "all.o")
    assert done.returncode == 0, done.stderr[-500:]
    assert done.stderr.count(b"score -5") >= 4 * 50


def test_standard_streams_and_status_are_the_compilers(made):
    command = [CLANG, "-Oz", "-S", "a.c", "-o", "-"]
    Path("a.c").write_text(c_source("a", 1) + "#warning look\n")
    done = call(made["never"], *command)
    assert done.returncode == 0 and b"step:" in done.stdout and done.stderr.count(b"warning:") == 1
    piped = call(made["never"], CLANG, "-Oz", "-S", "-xc", "-", "-o-", input=b"int f() {}")
    assert piped.returncode == 0 and b"f:" in piped.stdout
    Path("a.c").write_text("int f(")
    ours, plain = (call(*before, *command) for before in ([made["never"]], []))
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, plain.stdout, plain.stderr)
    missing = call(made["never"], "no-such-clang", "-Oz", "-c", "a.c")
    assert missing.returncode == 127 and b"cannot run no-such-clang" in missing.stderr
    assert call(made["never"]).returncode == 2


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        ("sys.exit(42)", 42, ""),
        ("pass", 0, ""),
        ("connect(); say(b'{\"feat'); os.kill(os.getpid(), 9)", -9, ""),
        ("connect(); say(b'hello\\n'); wait(); open('a.o', 'w')", 1, "not LLVM's protocol"),
        (
            'connect(); say(b\'{"features":[{"name":"x","type":"float","shape":[1]}]}\\n\')\n'
            "for n in range(9999): say(b'{\"observation\":%d}\\n1234\\n' % n); wait()\n"
            "open('a.o', 'w')",
            1,
            "which this compiler does not supply",
        ),
        (
            "connect(); say(HEADER + (b'{\"observation\":0}\\n' + bytes(8 * N) + b'\\n') * 2)\n"
            "wait(); wait()",
            1,
            "several modules at once",
        ),
    ],
    ids=["fails", "never opens", "dies", "garbles", "lacks features", "asks for two modules"],
)
def test_a_compiler_that_misbehaves_hangs_nothing(made, script, status, message):
    done = call(made["random"], *fake_compiler(script))
    assert done.returncode == status
    assert message in done.stderr.decode() if message else not done.stderr
    assert not Path("a.o").exists()


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_ends_the_compiler_and_then_the_launcher(made, sent):
    command = fake_compiler("connect(); print(flush=True); wait()")
    with subprocess.Popen([made["random"], *command], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        family = psutil.Process(child.pid).children()
        child.send_signal(sent)
        assert child.wait(30) == -sent
    until(lambda: not any(map(is_alive, family)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_clang_behind_a_wrapper_is_still_answered_when_the_launcher_is_killed(made):
    write(Path(), {"a.c": c_source("a", 400), "wrapper": f'{CLANG} "$@"; exit'})
    command = [made["never"], "--verbose", "sh", "wrapper", "-Oz", "-S", "a.c"]
    # The small pipe stops the answers halfway until it is read.
    with subprocess.Popen(command, 0, stderr=subprocess.PIPE, pipesize=4096) as child:
        assert b"score" in child.stderr.readline()
        child.kill()
        assert child.communicate(timeout=60)[1].count(b"score") > 300
    assert "step:" in Path("a.s").read_text()


def test_equal_commands_at_once_do_not_share_a_channel(made):
    command = [made["random"], CLANG, "-Oz", "-c", PARSE, "-o", "-"]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(5)]
    objects = {child.communicate(timeout=120)[0] for child in children}
    assert objects == {call(*command).stdout} != {b""}


def test_an_object_that_records_its_command_is_reproducible(made):
    command = [made["random"], CLANG, "-Oz", "-frecord-command-line", "-c", PARSE]
    assert object_of(*command) == object_of(*command)


@pytest.mark.parametrize("ccache_is_behind", [True, False])
def test_ccache_never_gives_another_policys_object(made, ccache_is_behind, monkeypatch):
    Path("a.c").write_text(c_source("a", 1))
    if not ccache_is_behind:
        monkeypatch.setenv("CCACHE_PREFIX", str(Path("policy-cc").absolute()))
        monkeypatch.setenv("CCACHE_EXTRAFILES", str(Path("policy-cc").absolute()))
    for name in ("never", "always", "never"):
        run("cp", made[name], "policy-cc")
        run(*["./policy-cc"] * ccache_is_behind, "ccache", CLANG, "-Oz", "-c", "a.c")
        assert ("step" in functions("a.o")) == (name == "never")
    hits = re.findall(r"_cache_hit\t(\d+)", run("ccache", "--print-stats"))
    # Behind the launcher, ccache also serves the three listings that come before a compile.
    assert sum(map(int, hits)) == (6 if ccache_is_behind else 1)


@pytest.mark.parametrize(
    ("size", "caller", "inlined"),
    [
        (200, "helper(n); return n;", True),
        (4096, "helper(n); return n;", False),
        (4, "if (!n) return 0; helper(n); return f(n - 1);", False),
    ],
    ids=["small", "large", "tail recursion"],
)
def test_no_large_frame_is_inlined(made, size, caller, inlined):
    helper = f"void use(char *, int); void helper(int n) {{ char b[{size}]; use(b, n); }}"
    Path("a.c").write_text(f"{helper}\nint f(int n) {{ {caller} }}")
    run(made["always"], CLANG, "-Oz", "-fstack-size-section", "-c", "a.c")
    code = run(made["always"], CLANG, "-Oz", "-S", "a.c", "-o", "-")
    assert (not re.search(r"call\w*\s+helper", code)) == inlined
    assert inlined or Elf(Path("a.o").read_bytes()).frames()[b"f"] < 64


def test_with_lto_it_decides_in_the_compiles_if_the_policy_was_trained_for_them(policy, made):
    Path("a.c").write_text(c_source("a", 1))
    command = [CLANG, "-Oz", "-flto=thin", "-S", "a.c", "-o", "-"]
    assert "@step" not in run(made["never"], *command)
    for phase in ("thin-pre-link", "thin-link"):
        trained = dataclasses.replace(constant_policy(policy, -5), phases={phase: "network"})
        decided = "@step" in run(launcher(trained, phase).path, *command)
        assert decided == (phase == "thin-pre-link")


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_the_cmake_module_applies_it_and_notices_a_new_policy(made, generator):
    project = "cmake_minimum_required(VERSION 3.10)\nproject(p C)\n"
    project += 'add_library(a OBJECT a.c)\ninclude("the policy/policy-cc.cmake")\n'
    project += "cmake_policy(GET CMP0091 state)\nif(state)\nmessage(FATAL_ERROR leak)\nendif()\n"
    write(Path(), {"CMakeLists.txt": project, "a.c": c_source("a", 1)})
    options = [f"-DCMAKE_C_COMPILER={CLANG}", "-DCMAKE_C_COMPILER_LAUNCHER=ccache"]
    for name in ("never", "always"):
        run("cp", "-rT", made[name].parent, "the policy")
        if name == "never":
            run("cmake", "-Bbuild", f"-G{generator}", "-DCMAKE_BUILD_TYPE=MinSizeRel", *options)
        run("cmake", "--build", "build")
        assert ("step" in functions("build/CMakeFiles/a.dir/a.c.o")) == (name == "never")
    assert "cache_miss\t8" in run("ccache", "--print-stats")


def test_the_command_replaces_only_its_own_files(cli):
    command = ["launcher", "pretrained-llvm", "--out", "policy-cc", "--clang", f"{ZIG} cc"]
    first = cli(*command, "--json").json
    assert first["sha256"] == hashlib.sha256(Path("policy-cc").read_bytes()).hexdigest()
    assert cli(*command, "--json").json == first
    assert shlex.quote(first["path"]) in cli(*command).out
    run("cp", "/bin/true", "policy-cc")
    refused = cli(*command)
    assert refused.status == 1 and "--force" in refused.err
    assert Path("policy-cc").read_bytes() == Path("/bin/true").read_bytes()
    assert cli(*command, "--force", "--json").json == first


def test_a_policy_that_needs_the_plugin_is_refused(cli):
    refused = cli("launcher", "pretrained", "--out", "policy-cc")
    assert refused.status == 1 and "pretrained-llvm" in refused.err
    assert not list(Path().glob("policy-cc*"))


def test_a_policy_that_follows_the_heuristic_changes_nothing(cli):
    shipped = load_policy("pretrained-llvm")
    save_policy(dataclasses.replace(shipped, follows_heuristic=True), Path("policy"))
    assert cli("launcher", "policy", "--out", "policy-cc").status == 0
    command = [CLANG, "-Oz", "-c", PARSE]
    assert object_of("./policy-cc", *command) == object_of(*command)
