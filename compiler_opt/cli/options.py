"""What commands share: their flags, the call of their function, and the printing of its result."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import inspect
import json
import math
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from compiler_opt import api

Result = TypeVar("Result")


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return min(int(text), sys.maxsize)


def number(text: str) -> float:
    """The value of `text`; NaN, which lies in no range, if it is not a number."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def positive_float(text: str) -> float:
    if not 0 < (value := number(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")
    return value


def words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error}") from None


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 1 << 31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2147483647")
    return int(text)


def add_common(parser: argparse.ArgumentParser, *, cluster: bool = False) -> None:
    """The flags that every command takes, so that a script can pass one set to all."""
    group = parser.add_argument_group("common options")
    add = group.add_argument
    add(
        "--clang",
        metavar="PATH",
        help="the compiler (default: the corpus's, else the best on PATH)",
    )
    add("--jobs", type=positive_int, metavar="N", help="compiles at once (default: all cores)")
    if cluster:
        add("--scheduler", metavar="ADDRESS", help="compile on this Dask cluster")
    add(
        "--timeout",
        type=positive_float,
        default=600.0,
        metavar="SECONDS",
        help="time limit of one compile (default: 600)",
    )
    add("--memory-limit", type=positive_int, metavar="MIB", help="memory cap of one compile")
    add("--seed", type=_seed, default=0, metavar="N", help="makes a run repeatable (default: 0)")
    add("--gin_files", action="append", default=[], metavar="FILE", help="a file of settings")
    add("--gin_bindings", action="append", default=[], metavar="NAME=VALUE", help="one setting")
    add("--verbosity", type=int, default=0, metavar="N", help="1 shows each command that is run")
    add("--force", action="store_true", help="replace files that compiler-opt did not write")
    add("--json", action="store_true", help="print the result as JSON")


def add_icf(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--icf",
        choices=("none", "safe", "all"),
        default="all",
        help="the identical code folding to assume where no link is known (default: all)",
    )


def add_frame_growth(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--max-frame-growth",
        type=int,
        metavar="BYTES",
        help=f"what inlining may add to a stack frame beyond plain -Oz (default: {default})",
    )


def add_link_round(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-link-round",
        dest="link_round",
        action="store_false",
        help="add no round of merging and inlining to a full LTO link",
    )


def add_passes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-passes",
        dest="passes",
        action="store_false",
        help="decide only on inlining, and leave LLVM's other passes as they are",
    )


def add_cold_only(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cold-only",
        action="store_true",
        help="for an -O2 or -O3 build with a profile: decide only in the functions that it shows "
        "to be cold, and leave all others to LLVM",
    )


def keywords(function: Callable[..., Any], arguments: argparse.Namespace) -> dict[str, Any]:
    """For each parameter of `function`, the command line's argument of the same name, if any."""
    given = vars(arguments)
    workers: dict[str, Any] = {f.name: given.get(f.name) for f in dataclasses.fields(api.Workers)}
    given = given | {"workers": api.Workers(**workers)}
    return {name: given[name] for name in inspect.signature(function).parameters if name in given}


def call(arguments: argparse.Namespace, **more: Any) -> Any:
    """Calls the function of `api` that is named like the command, with `keywords` and `more`."""
    function = getattr(api, arguments.command)
    return function(**keywords(function, arguments) | more)


def emit(arguments: argparse.Namespace, result: Result, show: Callable[[Result], None]) -> None:
    """Prints a result with `show`. With --json it is printed at the end, with any error."""
    if arguments.json:
        arguments.document = json.loads(json.dumps(result, default=_plain))
    else:
        show(result)


def _plain(value: Any) -> Any:
    """A dataclass as its fields and public properties."""
    if dataclasses.is_dataclass(value):
        derived = [n for n, v in vars(type(value)).items() if isinstance(v, property)]
        names = [field.name for field in dataclasses.fields(value)] + derived
        return {name: getattr(value, name) for name in names if not name.startswith("_")}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    return value.tolist()  # a NumPy array or number
