"""Every command's --help is instant and shows an example that parses."""

import shlex
import subprocess
import sys

import pytest

from compiler_opt.cli.main import COMMANDS, build_parser


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=["main", *COMMANDS])
def test_help_has_an_example_and_imports_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "compiler_opt", *command, "--help"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-500:]
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"tensorflow", "numpy", "rich", "gin", "dask", "jinja2"}

    example = done.stdout.partition("\nexample:\n")[2].replace("\\\n", "").splitlines()[0]
    program, *words = shlex.split(example)
    assert program == "compiler-opt" and words[: len(command)] == command
    assert build_parser(words[0]).parse_args(words).command == words[0]
