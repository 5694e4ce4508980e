"""The Bazel recipes of docs/builds.md, as printed there. tools/test-bazel runs this file."""

import re
import shutil
import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/builds.md"
# Large and called twice, so that the heuristic leaves it for the link.
SOURCE = """
extern "C" int puts(const char *);
static void say(char **v) { for (int i = 0; i < 9; ++i) puts(v[i]), puts(v[i] + i), puts(*v); }
int main(int n, char **v) { say(v); say(v + n); }
"""
# Debian's copies stand in for the rules that Bazel would download.
RULES = {"rules_cc": "rules/cc", "platforms": "tools/platforms", "bazel_skylib": "tools/skylib"}
OFFLINE = ["--noenable_bzlmod", "--repository_disable_download"]
OFFLINE += [f"--override_repository={name}=/usr/share/bazel/{p}" for name, p in RULES.items()]


def no_python_rules(folder):
    """Bazel's own packages load rules_python, which Debian lacks and no recipe uses."""
    (folder / "python").mkdir(parents=True)
    rules = "".join(f"def py_{kind}(**_): pass\n" for kind in ("binary", "library", "test"))
    for name, text in {"WORKSPACE": "", "python/BUILD": "", "python/defs.bzl": rules}.items():
        (folder / name).write_text(text)
    return folder


def test_both_recipes_follow_the_policy(constant_plugins, llvm, tmp_path):
    workspace = tmp_path / "workspace"
    (workspace / "lto").mkdir(parents=True)
    plain, lto = re.findall(r"```bazel\n(.*?)```", PAGE.read_text(), re.DOTALL)
    texts = {"WORKSPACE": "", "BUILD": plain, "lto/BUILD": lto}
    for name, text in {**texts, "core.cc": SOURCE, "lto/app.cc": SOURCE}.items():
        (workspace / name).write_text(text)
    command = ["bazel", "--batch", "--output_base", tmp_path / "bazel", "build", *OFFLINE]
    command += ["--repo_env=CC=clang-22", "//:core", "//lto:app"]
    command += [f"--override_repository=rules_python={no_python_rules(tmp_path / 'rules')}"]
    for policy in ("never", "always"):
        shutil.copy(constant_plugins / policy / "policy.so", workspace)
        subprocess.run(command, cwd=workspace, check=True)
        for built in ("libcore.a", "lto/app"):
            symbols = subprocess.check_output(["nm", workspace / "bazel-bin" / built])
            assert (b"_ZL3say" in symbols) == (policy == "never"), built
