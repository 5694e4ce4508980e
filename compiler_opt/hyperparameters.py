"""Hyperparameters, set with gin and checked before any work starts.

The settings themselves are dataclasses in learn/, features/ and toolchain/settings.py. A gin
file here is data: it binds literals, and can neither import nor call anything.
"""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import importlib
import re
import tokenize
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import gin
import msgspec
from gin import config_parser

from compiler_opt import files
from compiler_opt.errors import CompilerOptError

Settings = TypeVar("Settings")
FilePath = typing.NewType("FilePath", str)  # in a gin file, relative to that file

_DECLARED_IN = ("toolchain", "features", "learn")
_MAX_FILE_BYTES = 1 << 20
_LISTED = "docs/reference.md#settings lists the settings and their syntax"
_MIGRATE = "docs/training.md#coming-from-ml-compiler-opt gives our equivalents of its bindings"
# Configurables, macros and modules that ml-compiler-opt's gin files name.
_ML_COMPILER_OPT = frozenset(
    [
        "ActorDistributionNetwork",
        "Adam",
        "AdamOptimizer",
        "BCAgentConfig",
        "BehavioralCloningAgent",
        "ConstantValueNetwork",
        "DistributedPPOAgentConfig",
        "EncodingNetwork",
        "InliningRunner",
        "PPOAgent",
        "PPOAgentConfig",
        "QNetwork",
        "RMSPropOptimizer",
        "Trainer",
        "ValueNetwork",
        "clang_path",
        "compiler_opt",
        "config_registry",
        "create_agent",
        "get_configuration",
        "get_observation_processing_layer_creator",
        "gin",
        "launcher_path",
        "llvm_size_path",
        "problem_configuration",
        "tf_agents",
        "train_eval",
    ]
)


class _Key(NamedTuple):
    scope: str
    name: str
    field: str

    def __str__(self) -> str:
        return f"{self.scope}/{self.name}.{self.field}".removeprefix("/")


_classes: dict[str, type] = {}
_scoped: set[str] = set()
_in_force: dict[_Key, Any] = {}


def configurable(name: str, *, scoped: bool = False) -> Callable[[type[Settings]], type[Settings]]:
    """Lets `name.field = value` set the defaults of a dataclass.

    msgspec checks each value against its field's annotation. `__post_init__` may refuse more.
    """

    def register(settings: type[Settings]) -> type[Settings]:
        _classes[name] = settings
        if scoped:
            _scoped.add(name)
        return gin.configurable(name, module="compiler_opt")(settings)

    return register


@contextlib.contextmanager
def configured(
    gin_files: Sequence[files.StrPath] = (), gin_bindings: Sequence[str] = ()
) -> Iterator[None]:
    """Puts these hyperparameters in force, for the whole process, while the block runs.

    Later bindings win over earlier ones, and over those of an enclosing block.
    """
    for package in _DECLARED_IN:
        importlib.import_module(f"compiler_opt.{package}.settings")
    reader = _Reader()
    for path in files.as_list(gin_files):
        reader.read_file(Path(path))
    for binding in [gin_bindings] if isinstance(gin_bindings, str) else gin_bindings:
        reader.read_text(binding, None)
    before = dict(_in_force)
    try:
        _bind(before | reader.bindings)
        for key in reader.bindings:
            with gin.config_scope(key.scope or None):
                _classes[key.name]()
        yield
    finally:
        _bind(before)


def current() -> str:
    """The bindings in force, as a gin file that does not depend on how they were written."""
    return "".join(f"{key} = {_in_force[key]!r}\n" for key in sorted(_in_force))


def in_scopes(settings: type[Settings]) -> dict[str, Settings]:
    """The settings as seen in each scope that has bindings for them."""
    found = {}
    for key in _in_force:
        if key.scope and _classes[key.name] is settings:
            with gin.config_scope(key.scope):
                found[key.scope] = settings()
    return found


def _bind(bindings: dict[_Key, Any]) -> None:
    gin.clear_config()
    _in_force.clear()
    _in_force.update(bindings)
    for key, value in bindings.items():
        gin.bind_parameter((key.scope, f"compiler_opt.{key.name}", key.field), value)


class _Reader(config_parser.ParserDelegate):
    """Collects bindings from gin's parser, saying where each fault is."""

    def __init__(self) -> None:
        self.bindings: dict[_Key, Any] = {}
        self._macros: dict[str, Any] = {}
        self._open: list[Path] = []

    def configurable_reference(self, name: str, evaluate: bool) -> Any:
        raise CompilerOptError(
            f"@{name} is a reference, as ml-compiler-opt uses; here every value is a literal",
            _MIGRATE,
        )

    def macro(self, name: str) -> Any:
        if name not in self._macros:
            raise CompilerOptError(f"the macro %{name} is not defined", f"put `{name} = ...` first")
        return self._macros[name]

    def read_file(self, path: Path) -> None:
        if path.resolve() in self._open:
            raise CompilerOptError(f"{path} includes itself", "remove the include")
        theirs = "gin_configs" in path.parts  # where ml-compiler-opt keeps its files
        text = files.read_text(path, _MIGRATE if theirs else "give the path of a gin file")
        if len(text) > _MAX_FILE_BYTES:
            raise CompilerOptError(f"{path} is over a gin file's limit of 1 MiB", _LISTED)
        self._open.append(path.resolve())
        self.read_text(text, path)
        self._open.pop()

    def read_text(self, text: str, path: Path | None) -> None:
        line, parser = 1, None

        def fault(cause: str, fix: str | None) -> CompilerOptError:
            place = f"{path}, line {line}" if path else f"the binding {text!r}"
            return CompilerOptError(f"{place}: {cause}", fix)

        while True:
            statement = None
            try:
                parser = parser or config_parser.ConfigParser(text + "\n", self)
                if (statement := parser.parse_statement()) is None:
                    return
                line = statement.location.line_num
                self._take(statement, path.parent if path else Path())
            except CompilerOptError as error:
                if parser and statement is None:
                    line = parser.current_token.start[0]
                raise fault(error.message, error.fix) from None
            except (SyntaxError, tokenize.TokenError, ValueError, TypeError) as error:
                if parser:
                    line = min(parser.current_token.start[0], text.rstrip().count("\n") + 1)
                cause = str(error.args[0]).splitlines()[0]
                fix = "write Name.field = value, with finite numbers, and text in quotes"
                raise fault(f"this is not valid gin ({cause})", fix) from None
            except RecursionError:
                raise fault("a value is nested too deeply", _LISTED) from None

    def _take(self, statement: Any, folder: Path) -> None:
        if isinstance(statement, config_parser.IncludeStatement):
            self.read_file(folder / statement.filename)
        elif isinstance(statement, config_parser.ImportStatement):
            raise CompilerOptError(
                f"`{statement.format()}` is how ml-compiler-opt's gin files begin; "
                "here a gin file imports nothing",
                _MIGRATE,
            )
        elif isinstance(statement, config_parser.BindingStatement):
            key = _Key(statement.scope, statement.selector, statement.arg_name)
            if not key.field and key.name not in _ML_COMPILER_OPT and self._open:
                self._macros[key.name] = statement.value
            else:
                self.bindings[key] = _checked(key, statement.value, folder)


def _checked(key: _Key, value: Any, folder: Path) -> Any:
    settings = _classes.get(key.name)
    hints = typing.get_type_hints(settings, include_extras=True) if settings else {}
    if key.field not in hints:
        written = str(key).removesuffix(".")
        if _ML_COMPILER_OPT.intersection(key.name.split(".")):
            raise CompilerOptError(f"only ml-compiler-opt has the setting {written}", _MIGRATE)
        known = [f"{n}.{f.name}" for n, c in _classes.items() for f in dataclasses.fields(c)]
        close = difflib.get_close_matches(written, known, 1)
        raise CompilerOptError(
            f"there is no setting {written}",
            (f"did you mean {close[0]}? " if close else "")
            + f"{_LISTED}; docs/training.md maps that project's",
        )
    if key.scope and key.name not in _scoped:
        raise CompilerOptError(f"{key.name} takes no scope", f"remove `{key.scope}/`")
    hint = hints[key.field]
    if typing.get_origin(hint) is tuple and not isinstance(value, list | tuple):
        value = [value]
    try:
        value = msgspec.convert(value, hint)
    except (msgspec.ValidationError, UnicodeError) as error:
        choices = ", ".join(re.findall(r"Literal\[(.*?)\]", str(hint)))
        fix = f"give one of {choices}" if choices else _LISTED
        raise CompilerOptError(f"{key} cannot be {value!r}: {error}", fix) from None
    if hint == tuple[FilePath, ...]:
        return tuple(str((folder / path).absolute()) for path in value)
    return dict(sorted(value.items())) if isinstance(value, dict) else value
