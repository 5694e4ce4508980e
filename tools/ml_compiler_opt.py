"""What the scripts that take ml-compiler-opt's flags share.

They parse with absl, so `--flagfile`, `--verbosity` and `--noforce` work as they do there. Each
script's `--help` lists its flags. See docs/training.md#coming-from-ml-compiler-opt.
"""

from __future__ import annotations

import glob
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn


def program() -> str:
    """The command beside this Python, else this checkout's, else the one on PATH."""
    folders = [Path(sys.executable).parent, Path(__file__).resolve().parents[1] / ".venv" / "bin"]
    path = os.pathsep.join([*map(str, folders), *os.get_exec_path()])
    return shutil.which("compiler-opt", path=path) or sys.exit(
        "error: compiler-opt is not installed\n  Fix: tools/setup"
    )


try:
    from absl import app, flags
except ImportError:  # this Python is not the one that compiler-opt is installed in
    _python = Path(program()).resolve().with_name("python")
    if not _python.exists() or str(_python) == sys.executable:
        sys.exit("error: absl-py is not installed\n  Fix: tools/setup")
    os.execv(_python, [_python, *sys.argv])

FLAGS = flags.FLAGS
flags.disclaim_key_flags()  # so that --help lists the flags below as the script's


def parse() -> list[str]:
    """Sets FLAGS from the command line, and gives the arguments that go on to the command."""
    flags.DEFINE_bool("force", False, "replace files that compiler-opt did not write")
    flags.DEFINE_bool("json", False, "print the result as JSON")
    flags.DEFINE_string("compilation_timeout", None, "seconds for one compile")
    flags.DEFINE_string("explicit_temps_dir", None, "is refused")
    flags.register_validator(
        "explicit_temps_dir",
        lambda folder: not folder,
        "no file of a compile is kept here. --verbosity=1 shows each command, and a compile that "
        "fails is printed with a command that repeats it",
    )
    app.define_help_flags()
    try:
        rest = FLAGS(sys.argv, known_only=True)[1:]
    except flags.Error as error:
        print(f"error: {error}\n  Fix: {sys.argv[0]} --help", file=sys.stderr)
        sys.exit(2)
    verbosity = FLAGS["verbosity"].present and str(FLAGS.verbosity)
    common = given(verbosity=verbosity, timeout=FLAGS.compilation_timeout)
    return [*(f"--{name}" for name in ("force", "json") if FLAGS[name].value), *common, *rest]


def given(**values: object) -> list[str]:
    """`--name=value` for each flag that has a value."""
    return [f"--{name}={value}" for name, value in values.items() if value]


def matches(patterns: list[str]) -> list[str]:
    """The files that patterns match. One that matches nothing is left for the command to name."""
    return [
        path
        for pattern in patterns
        for path in (
            [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern)) or [pattern]
        )
    ]


def become(*arguments: str) -> NoReturn:
    os.execv(program(), [program(), *arguments])
