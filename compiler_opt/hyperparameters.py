"""Hyperparameters, set with gin and checked before any work starts.

The settings themselves are dataclasses in learn/, features/ and toolchain/settings.py. A gin
file here is data: it binds literals, and can neither import nor call anything.
"""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import importlib
import math
import tokenize
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import gin
from gin import config_parser

from compiler_opt import files
from compiler_opt.errors import CompilerOptError

Settings = TypeVar("Settings")

_DECLARED_IN = ("toolchain", "features", "learn")
_MAX_FILE_BYTES = 1 << 20
_LISTED = "docs/hyperparameters.md lists the settings and their syntax"
_MIGRATE = "docs/ml-compiler-opt.md gives our equivalent of each of its bindings"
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

    Values are checked against the annotations. `__post_init__` may refuse more, through `require`.
    """

    def register(settings: type[Settings]) -> type[Settings]:
        _classes[name] = settings
        if scoped:
            _scoped.add(name)
        return gin.configurable(name, module="compiler_opt")(settings)

    return register


def require(settings: Any, rule: str, holds: Callable[[Any], bool], *fields: str) -> None:
    """Refuses a field, unless it is None, for which `holds` is false."""
    name = next(name for name, known in _classes.items() if isinstance(settings, known))
    for field in fields:
        value = getattr(settings, field)
        if value is not None and not holds(value):
            raise CompilerOptError(f"{name}.{field} is {value!r}, but must be {rule}", _LISTED)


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
    for path in [gin_files] if isinstance(gin_files, str) else gin_files:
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
    hints = typing.get_type_hints(_classes[key.name]) if key.name in _classes else {}
    if key.field not in hints:
        written = str(key).removesuffix(".")
        if _ML_COMPILER_OPT.intersection(key.name.split(".")):
            raise CompilerOptError(f"only ml-compiler-opt has the setting {written}", _MIGRATE)
        known = [f"{n}.{f.name}" for n, c in _classes.items() for f in dataclasses.fields(c)]
        close = difflib.get_close_matches(written, known, 1)
        raise CompilerOptError(
            f"there is no setting {written}",
            (f"did you mean {close[0]}? " if close else "")
            + f"{_LISTED}; docs/ml-compiler-opt.md maps that project's",
        )
    if key.scope and key.name not in _scoped:
        raise CompilerOptError(f"{key.name} takes no scope", f"remove `{key.scope}/`")
    try:
        return _as_type(value, hints[key.field], folder)
    except (TypeError, OverflowError):
        raise CompilerOptError(
            f"{key} is {value!r}, but must be {_in_words(hints[key.field])}", _LISTED
        ) from None


FilePath = typing.NewType("FilePath", str)  # in a gin file, relative to that file


def _as_type(value: Any, hint: Any, folder: Path) -> Any:
    """`value` in the one form that `hint` allows, or TypeError."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        for part in parts:
            with contextlib.suppress(TypeError):
                return _as_type(value, part, folder)
    elif origin is Literal:
        if value in parts:
            return value
    elif origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_as_type(item, parts[0], folder) for item in items)
    elif origin is dict:
        if isinstance(value, dict):
            return {str(k): _as_type(value[k], parts[1], folder) for k in sorted(value)}
    elif hint is FilePath:
        return str((folder / _as_type(value, str, folder)).absolute())
    elif hint is float:
        if type(value) in (int, float) and math.isfinite(value):
            return float(value)
    elif type(value) is hint:
        return value
    raise TypeError


def _in_words(hint: Any) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_in_words, parts))
    if origin is Literal:
        return "one of " + ", ".join(map(repr, parts))
    if origin in (tuple, dict):
        item = _in_words(parts[origin is dict])
        return f"a {'dictionary' if origin is dict else 'list'} in which each value is {item}"
    words = {int: "a whole number", float: "a finite number", bool: "True or False"}
    return "None" if hint is type(None) else words.get(hint, "text in quotes")
