"""Small builds and their compilation databases, for the tests of extraction."""

import json
import subprocess

from compiler_opt.corpus.format import load_projects
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.compile import PLAIN, compile_module
from compiler_opt.toolchain.workers import Workers


def c_source(name, factor=3):
    """A unit with calls to decide on, whose size tells `factor` apart."""
    calls = " + ".join(f"step(x + {n})" for n in range(factor))
    step = "static int step(int x) { return x * x + x / 7; }"
    return f"{step}\nint {name}(int x) {{ return {calls}; }}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def database(folder, commands):
    """`commands` holds (file, command line or list of arguments)."""
    entries = [
        {
            "directory": str(folder),
            "file": file,
            "command" if isinstance(c, str) else "arguments": c,
        }
        for file, c in commands
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return folder / "compile_commands.json"


def run(*command, cwd=None):
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def text_size(llvm, path):
    """By llvm-size, which shares no code with the product."""
    return int(run(llvm.tool("llvm-size"), path).splitlines()[1].split()[0])


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def modules_of(corpus, llvm):
    return [module for project in load_projects([corpus], llvm) for module in project.modules]


def sizes_of(corpus, llvm):
    return {m.name: compile_module(llvm, m).size for m in modules_of(corpus, llvm)}


def build(llvm, project, advisor=PLAIN, icf="all"):
    with open_pool(Workers(clang=llvm.clang)) as pool:
        return Builder(pool, 1, icf=icf).build([project], advisor)[0]
