"""The manual's links lead somewhere, its commands parse, and its reference is the code's."""

import re
import shlex

import pytest
import reference
from manual import PAGES, ROOT, anchors, links, scripts

from compiler_opt import hyperparameters
from compiler_opt.cli.main import build_parser

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def resolves(source, target):
    """Whether `target`, a path with perhaps an anchor, exists as seen from the file `source`."""
    path, _, anchor = target.partition("#")
    file = source.parent / path if path else source
    return file.exists() and (not anchor or anchor in anchors(file))


@each_page
def test_every_link_and_anchor_resolves(page):
    assert [target for target in links(page) if not resolves(page, target)] == []


def test_every_page_that_the_code_names_exists():
    folders = ("compiler_opt", "examples", "tests", "tools", ".ci", ".github")
    named = {
        (str(path.relative_to(ROOT)), target)
        for folder in folders
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc" and "fixtures" not in path.parts
        for target in re.findall(r"\bdocs/[\w-]+\.\w+(?:#[\w-]+)?", path.read_text("latin-1"))
    }
    assert any(path == "compiler_opt/hyperparameters.py" for path, _ in named)
    assert {pair for pair in named if not resolves(ROOT / "README.md", pair[1])} == set()


def test_every_command_that_is_shown_parses():
    text = "".join(script for page in PAGES for script in scripts(page).values())
    lines = re.findall(r"^compiler-opt (.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        words = shlex.split(line, comments=True)
        assert build_parser(words[0]).parse_args(words).command == words[0]


def test_the_reference_is_up_to_date():
    page = reference.PAGE.read_text()
    assert page == reference.updated(page), "run .venv/bin/python tools/reference.py"


def test_each_default_in_the_reference_is_a_binding_that_gin_takes():
    shown = re.findall(r"^- `(\w+\.\w+=[^`]*)`", reference.PAGE.read_text(), re.MULTILINE)
    with hyperparameters.configured(gin_bindings=shown):
        assert len(hyperparameters.current().splitlines()) == len(shown) > 50
