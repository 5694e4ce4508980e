"""Writes the commands and settings of docs/reference.md, from their declarations in the code.

    .venv/bin/python tools/reference.py

A flag is described by its help text, and a gin setting by the comment beside or above its field.
Everything on the page before `MARK` is written by hand, and is kept.
"""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import inspect
import re
import textwrap
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path

from compiler_opt.cli.main import COMMANDS

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "reference.md"
MARK = "<!-- tools/reference.py writes the rest of this page. -->\n"
_WIDTH = 110


def updated(page: str) -> str:
    """`page`, with all that follows the mark written anew."""
    by_hand = page[: page.index(MARK)]
    return by_hand + MARK + "\n" + "\n\n".join([*commands(), *settings()]) + "\n"


def commands() -> Iterator[str]:
    """The paragraphs on commands. An option that several share is described at the first."""
    names = sorted(COMMANDS, key=lambda name: name == "demo")  # it only borrows `run`'s options
    arguments = {name: _arguments(name) for name in names}
    first, *others = arguments.values()
    common = [text for text in first if all(text in other for other in others)]
    yield "## Commands"
    yield "Every command takes these options:"
    yield _bullets(common)
    described = dict.fromkeys(common, "")  # by an option's text: the command that shows it
    for name in names:
        shared: dict[str, list[str]] = {}
        own = []
        for text, action in arguments[name].items():
            if not action.option_strings:
                continue
            if text not in described or action.required:
                described[text] = name
                own.append(text)
            elif described[text]:
                shared.setdefault(described[text], []).append(f"`{action.option_strings[0]}`")
        yield f"### {name}"
        yield _paragraph(f"`{_usage(name, list(arguments[name].values()))}`: {COMMANDS[name]}.")
        borrowed = [f"As for `{home}`: {', '.join(flags)}" for home, flags in shared.items()]
        if own or borrowed:
            yield _bullets([*own, *borrowed])


def settings() -> Iterator[str]:
    """The paragraphs on gin's settings, class by class."""
    yield "## All settings"
    described: dict[str, str] = {}  # by an inherited field: the class that shows it
    for name, declared in _configurables():
        hints = typing.get_type_hints(declared)
        own, borrowed = [], []
        for field in dataclasses.fields(declared):
            is_inherited = field.name not in inspect.get_annotations(declared)
            if is_inherited and described.setdefault(field.name, name) != name:
                borrowed.append(field.name)
                continue
            choices = _choices(hints[field.name])
            among = f" ({', '.join(choices)})" if choices else ""
            comment = _comment(declared, field.name)
            own.append(f"`{name}.{field.name}={_default(field)}`: {comment}{among}")
        if borrowed:
            own.append(f"As for `{described[borrowed[0]]}`: `{'`, `'.join(borrowed)}`")
        yield _paragraph(f"**{name}.** {inspect.getdoc(declared)}")
        yield _bullets(own)


def _arguments(command: str) -> dict[str, argparse.Action]:
    """The arguments of a command, by the text that describes each."""
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"compiler_opt.cli.{command}").add_arguments(parser)
    found = {}
    for action in parser._actions:
        if not action.help:
            raise ValueError(f"`{command}` has no help for {action.dest}")
        found[f"`{_spelling(action)}`: {action.help}"] = action
    return found


def _spelling(action: argparse.Action) -> str:
    """Such as `--icf none|safe|all`, `--json` or `CORPUS...`."""
    value = "|".join(action.choices or ()) or str(action.metavar or action.dest.upper())
    values = [] if action.nargs == 0 else [value + "..." * (action.nargs == "+")]
    return " ".join([*action.option_strings, *values])


def _usage(command: str, actions: Sequence[argparse.Action]) -> str:
    """The command with the arguments that it requires."""
    return " ".join([command, *(_spelling(action) for action in actions if action.required)])


def _configurables() -> Iterator[tuple[str, type]]:
    """Each class that gin can set, with the name that it has there."""
    for path in sorted(ROOT.glob("compiler_opt/*/settings.py")):
        module = importlib.import_module(f"compiler_opt.{path.parent.name}.settings")
        pattern = r'^@configurable\("(\w+)".*?^class (\w+)'
        for name, declared in re.findall(pattern, path.read_text(), re.MULTILINE | re.DOTALL):
            yield name, getattr(module, declared)


def _comment(declared: type, field: str) -> str:
    """The comment beside a field, or else on the line above it, as a clause."""
    owner = next(base for base in declared.__mro__ if field in inspect.get_annotations(base))
    source = inspect.getsource(owner)
    if beside := re.search(rf"^    {field}: .*?  # (.*)", source, re.MULTILINE):
        return beside[1]
    if above := re.search(rf"^    # (.)(.*)\.\n    {field}: ", source, re.MULTILINE):
        return above[1].lower() + above[2]
    raise ValueError(f"{owner.__name__}.{field} has no comment")


def _choices(hint: object) -> list[str]:
    """The values of every `Literal` within a type."""
    if typing.get_origin(hint) is typing.Literal:
        return list(typing.get_args(hint))
    return [choice for inner in typing.get_args(hint) for choice in _choices(inner)]


def _default(field: dataclasses.Field[object]) -> str:
    """A field's default, as a gin file would give it."""
    factory = field.default_factory
    value = field.default if factory is dataclasses.MISSING else factory()
    return repr(list(value) if isinstance(value, tuple) else value)


def _paragraph(text: str, first: str = "", later: str = "") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, first, later, break_on_hyphens=False)
    return wrapper.fill(text)


def _bullets(texts: Sequence[str]) -> str:
    return "\n".join(_paragraph(text, "- ", "  ") for text in texts)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
