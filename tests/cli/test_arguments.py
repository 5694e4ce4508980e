"""A command's arguments reach its function by name, so a misnamed one would be ignored."""

import importlib
import inspect
import shlex

import pytest

from compiler_opt import api
from compiler_opt.cli.main import COMMANDS, build_parser

# Every command takes these, whether or not it has a use for them.
COMMON = {"clang", "jobs", "scheduler", "timeout", "memory_limit", "seed", "force", "json"}
COMMON |= {"gin_files", "gin_bindings", "verbosity", "command", "module"}
EXTRACTION = {"artefact", "link", "no_links", "include", "exclude", "project", "opt_level", "lto"}
EXTRACTION |= {"flags", "no_free_bytes"}
READ_BY_THE_COMMAND = {
    "adapt": EXTRACTION,
    "run": EXTRACTION,
    "extract": EXTRACTION,
    "evaluate": {"min_saving", "objective", "csv", "markdown"},
    "explain": {"top", "full_names"},
    "inspect": {"svg"},
    "record": {"build"},
    "trace": {"csv"},
}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_argument_is_a_parameter_of_the_function(command):
    module = importlib.import_module(f"compiler_opt.cli.{command}")
    arguments = build_parser(command).parse_args(shlex.split(module.EXAMPLE)[1:])
    function = getattr(api, "run" if command == "demo" else command)
    unknown = vars(arguments).keys() - inspect.signature(function).parameters.keys() - COMMON
    assert unknown <= READ_BY_THE_COMMAND.get(command, set())
