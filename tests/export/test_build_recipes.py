"""The recipes of docs/builds.md, as printed there: each applies a policy and follows it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import constant_policy

from compiler_opt.export.plugin import plugin

PAGE = (Path(__file__).parents[2] / "docs/builds.md").read_text()
MAIN = "static int near(int x) { return x * 3; }\nint main(int n, char **v) { return near(n); }\n"
GN_TOOLCHAIN = """
toolchain("clang") {
  tool("cc") {
    command = "clang-22 {{cflags}} -c {{source}} -o {{output}}"
    outputs = [ "main.o" ]
  }
  tool("stamp") { command = "touch {{output}}" }
}
source_set("main") {
  sources = [ "main.c" ]
  configs = [ ":inlining_policy" ]
}
"""


def recipe(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


MAKEFILE = f"OBJECTS = main.o\n{recipe('make')}"
BUILDS = {
    "make": ({"Makefile": MAKEFILE}, [], ["make", "main.o"]),
    "ccache": ({"Makefile": MAKEFILE}, [], ["make", "main.o", "CC=ccache clang-22"]),
    "meson": (
        {"meson.build": f"project('p', 'c')\n{recipe('meson')}executable('p', 'main.c')\n"},
        ["meson", "setup", "out"],
        ["ninja", "-C", "out"],
    ),
    "gn": (
        {
            ".gn": 'buildconfig = "//config.gn"',
            "config.gn": 'set_default_toolchain("//:clang")',
            "BUILD.gn": recipe("gn") + GN_TOOLCHAIN,
        },
        ["gn", "gen", "out"],
        ["ninja", "-C", "out"],
    ),
}


@pytest.mark.parametrize("tool", BUILDS)
def test_the_recipe_follows_the_policy(tool, constant_plugins, tmp_path):
    texts, configure, build = BUILDS[tool]
    for name, text in {**texts, "main.c": MAIN}.items():
        (tmp_path / name).write_text(text)
    env = {
        **os.environ,
        "CC": "clang-22",
        "CCACHE_DIR": str(tmp_path / "ccache"),
    }
    for policy, commands in (("never", [configure, build]), ("always", [build])):
        shutil.copy(constant_plugins / policy / "policy.so", tmp_path)
        for command in filter(None, commands):
            subprocess.run(command, cwd=tmp_path, env=env, check=True)
        (built,) = tmp_path.rglob("main*.o")
        assert (b" near\n" in subprocess.check_output(["nm", built])) == (policy == "never")


def test_the_printed_flags_get_no_stale_code_from_a_cache(random_policy, tmp_path):
    (tmp_path / "main.c").write_text(MAIN)
    env = {**os.environ, "CCACHE_DIR": str(tmp_path / "ccache")}
    thin = ["-flto=thin", "-fuse-ld=lld", "-Wl,--thinlto-cache-dir=cache"]
    unoptimised = ["-Xclang", "-disable-llvm-passes"]  # so that the call is left for the link
    for score in (-5, 5):
        made = plugin(constant_policy(random_policy(), score), tmp_path / "policy.so")
        for command in (
            ["ccache", "clang-22", "-Oz", made.compile_flag, "-c", "main.c"],
            ["clang-22", "-Oz", *thin, *unoptimised, made.lto_link_flag, "main.c", "-o", "main"],
        ):
            subprocess.run(command, cwd=tmp_path, env=env, check=True)
        for built in ("main.o", "main"):
            assert (b" near\n" in subprocess.check_output(["nm", tmp_path / built])) == (score < 0)
    assert list(tmp_path.glob("policy-*.so")) == [made.named_by_contents]
