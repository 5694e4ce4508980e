"""The public surface is what docs/reference.md#python lists."""

import inspect
import json
import re
from pathlib import Path

import pytest

from compiler_opt import api
from compiler_opt.cli.main import COMMANDS

PAGE = (Path(__file__).parents[1] / "docs/reference.md").read_text()
SECTION = PAGE.partition("\n## Python\n")[2].partition("\n## ")[0]
FUNCTIONS = dict(re.findall(r"`(\w+)\(([\w, ]*)\)`", SECTION.partition("\nOptions ")[0]))
FIRST_RELEASE = json.loads((Path(__file__).parent / "fixtures" / "api-v1.json").read_text())


def test_the_page_lists_exactly_the_public_names():
    assert {*FUNCTIONS, *re.findall(r"^- `(\w+)`", SECTION, re.MULTILINE)} == set(api.__all__)


def test_each_command_has_a_typed_function_with_the_listed_arguments():
    for name in COMMANDS:
        signature = inspect.signature(getattr(api, name))
        parameters = signature.parameters.values()
        positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert ", ".join(positional) == FUNCTIONS[name]
        assert all(p.annotation is not p.empty for p in parameters)
        assert signature.return_annotation is not signature.empty


@pytest.mark.parametrize("name", FIRST_RELEASE)
def test_calls_written_for_the_first_release_still_bind(name):
    """In the fixture, "*" starts the keywords, and "=" marks a parameter that has a default."""
    signature = inspect.signature(getattr(api, name))
    positional, _, keywords = FIRST_RELEASE[name].removesuffix("**").partition("*")
    names = positional.replace("=", "").split()
    assert list(signature.parameters)[: len(names)] == names
    signature.bind(*names, **dict.fromkeys(keywords.replace("=", "").split()))
    signature.bind(**{word: None for word in f"{positional} {keywords}".split() if "=" not in word})
