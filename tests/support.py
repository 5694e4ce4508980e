"""Small real corpora and policies for tests."""

import dataclasses
import json
import shlex
import subprocess
from pathlib import Path

import numpy as np
import ziglang

from compiler_opt.features.functions import FUNCTION_FEATURES
from compiler_opt.policy.dense import Layer
from compiler_opt.policy.passes import PassNetwork

FLAGS = ("-Oz", "-ffunction-sections", "-fdata-sections", "-w")
ZIG = Path(ziglang.__file__).with_name("zig")  # holds a static clang 22, which loads no plugin
SOURCES = Path(__file__).with_name("sources")


def make_corpus(folder, llvm, projects, flags=FLAGS):
    """A corpus of {project: {file name: source text}}; the sources stay in `folder`/src."""
    names = {}
    for project, sources in projects.items():
        (folder / project).mkdir(parents=True)
        (folder / "src" / project).mkdir(parents=True)
        for name, text in sources.items():
            (folder / "src" / project / name).write_text(text)
        names[project] = [f"{project}/{name}" for name in sources if not name.endswith(".h")]
        for name in names[project]:
            bitcode = folder / f"{name}.bc"
            emit = ["-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c", name, "-o", bitcode]
            subprocess.run([llvm.clang, *flags, *emit], check=True, cwd=folder / "src")
            plan = [llvm.clang, "-###", *flags, "-c", bitcode, "-o", "out.o"]
            line = subprocess.run(plan, check=True, capture_output=True, text=True).stderr
            arguments = shlex.split(line.splitlines()[-1])[1:-5]  # less -o OUT -x ir IN
            (folder / f"{name}.cmd").write_text("\0".join(arguments))
    modules = [name for group in names.values() for name in group]
    description = {"modules": modules, "has_thinlto": False, "projects": names}
    (folder / "corpus_description.json").write_text(json.dumps(description))
    return folder


def sample_sources(project):
    return {path.name: path.read_text() for path in sorted((SOURCES / project).iterdir())}


def constant_policy(policy, score):
    """`policy`, but giving every call this score."""
    last = Layer(np.zeros_like(policy.layers[-1].kernel), np.float32([score]))
    return dataclasses.replace(policy, layers=(*policy.layers[:-1], last))


def choosing(*knobs):
    """A network that gives every function these knobs."""
    vocabulary = {feature.name: np.float32([0, 1]) for feature in FUNCTION_FEATURES}
    layer = Layer(
        np.zeros((2 * len(vocabulary), len(knobs)), np.float32), np.ones(len(knobs), np.float32)
    )
    return PassNetwork(FUNCTION_FEATURES, vocabulary, (layer,), chooses=knobs)
