"""The inlining decisions of one compile, and the plugin's log of them (cpp/log.cpp)."""

from __future__ import annotations

import collections
import functools
import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from compiler_opt.errors import CompilerOptError

Phase = Literal["no-lto", "thin-pre-link", "thin-link", "full-pre-link", "full-link"]
Keys = TypeVar("Keys", int, NDArray[Any])
PHASES: tuple[Phase, ...] = get_args(Phase)
LINK_PREFIX = "link:"  # starts the source of a module in a link, unless the policy has no phases

# What makes a function's meaning depend on inlining (cpp/hazards.h).
HAZARDS = (
    "is placed in a section of its own",
    "has a check at compile time, or an operand that must be constant",
    "has assembly that defines a name",
    "depends on its own frame",
    "refers to a symbol that only inlining shows to be unused",
    "is an inline function that may have no definition",
)

FUNCTION = np.dtype(
    [("key", "<u8"), ("shape", "<u8"), ("fingerprint", "<u4"), ("local", "<u2"), ("pinned", "<u2")]
)
SITE = np.dtype(
    [
        ("caller", "<u4"),  # index into the functions
        ("callee", "<u4"),
        ("score", "<f4"),
        ("heuristic", "?"),  # what LLVM would have done
        ("inline", "?"),  # what was advised
        ("done", "?"),  # whether the call really was inlined
        ("forced", "?"),  # whether an override made the choice
    ]
)
_DTYPES = {"float": "float32", "double": "float64"}
_ARRAYS_PER_MODULE = 10
_RENAMING = re.compile(rb"(\.\d{1,9})+\Z")  # `withoutRenaming` in cpp/names.h


@dataclass(frozen=True)
class Column:
    """A feature as the compiler announced it. The plugin's own have no dtype."""

    name: str
    dtype: str
    width: int


@dataclass(frozen=True, eq=False)
class Decisions:
    """A row of `sites` and of `values` for each decision, in the order they were made."""

    columns: tuple[Column, ...]
    values: NDArray[np.float32]
    sites: NDArray[Any]  # of SITE
    source: str  # the path that the module was compiled from
    names: tuple[str, ...]  # of the functions; empty from the channel, which has none
    functions: NDArray[Any]  # of FUNCTION, in the order of `names`
    first_calls: NDArray[np.uint32]  # (caller, callee) for each call before any inlining
    inlinings: NDArray[np.uint32]  # the same for each inlining, even one that a rule settled
    phase: Phase = "no-lto"
    hazards: bytes = b""  # for each function, a bit for each of HAZARDS
    survey: bytes = b""  # of its passes, if the policy asked for one (survey.py)

    def __len__(self) -> int:
        return len(self.sites)

    def select(self, names: Sequence[str]) -> NDArray[np.float32]:
        """The values of these features, side by side."""
        spans, start = {}, 0
        for column in self.columns:
            spans[column.name] = range(start, start + column.width)
            start += column.width
        if missing := [name for name in names if name not in spans]:
            raise CompilerOptError(
                f"this clang does not supply the feature(s) {', '.join(missing)}",
                "use the clang that the policy was trained with (--clang)",
            )
        return self.values[:, [index for name in names for index in spans[name]]]


def numpy_dtype(c_type: str) -> str:
    """'int64' for LLVM's 'int64_t', and so on."""
    return _DTYPES.get(c_type, c_type.removesuffix("_t"))


@functools.lru_cache(maxsize=1 << 17)
def name_key(name: str | bytes, *, exact: bool = False) -> int:
    """The hash by which the plugin knows a function, the same in every phase and every link.

    It leaves out what LTO appends to the name of a static: ThinLTO's `.llvm.N` and, unless `exact`,
    full LTO's `.N`. So statics of one name share a key.
    """
    data = _without_renaming(name, exact)
    return int.from_bytes(hashlib.md5(data, usedforsecurity=False).digest()[:8], "little")


def base_name(name: str) -> str:
    """`name` without what LTO appends to it. Both have the same `name_key`."""
    return _without_renaming(name).decode(errors="surrogateescape")


def _without_renaming(name: str | bytes, exact: bool = False) -> bytes:
    data = name.encode(errors="surrogateescape") if isinstance(name, str) else name
    data = data.partition(b".llvm.")[0]
    return _RENAMING.sub(b"", data) if not exact and b"." in data else data


def edge_key(caller: Keys, callee: Keys) -> Keys:
    """The hash of a call edge (`mix` in cpp/functions.h). Caller 0 stands for every caller."""
    mask = (1 << 64) - 1
    return (((caller << 23 | caller >> 41) & mask) ^ callee) * 0x9E3779B97F4A7C15 & mask


def parse_log(data: bytes) -> Decisions:
    """Reads the log of one module. A linker may log an empty one too, which is passed over."""
    return max(_modules(data), key=lambda module: len(module.names))


def parse_logs(data: bytes) -> list[Decisions]:
    """Reads a link's log: its modules, in an order that does not depend on its threads' timing."""
    return [module for module in _modules(data) if module.names or module.phase != "full-link"]


def _modules(data: bytes) -> list[Decisions]:
    arrays, modules = _arrays(data), []
    surveys: dict[bytes, bytes] = collections.defaultdict(bytes)
    for first in arrays:
        count = 2 if first == b"survey" else _ARRAYS_PER_MODULE - 1
        if len(rest := list(itertools.islice(arrays, count))) < count:
            raise ValueError("the plugin's log is truncated")
        if first == b"survey":
            surveys[rest[0]] += rest[1]
        else:
            modules.append((first, *rest))
    if not modules:
        raise ValueError("the plugin's log is truncated")
    return [_module(*part, surveys[part[1]]) for part in sorted(modules)]


def _module(*arrays: bytes) -> Decisions:
    header, source, phase, names, functions, calls, inlined, sites, rows, hazards, survey = arrays
    columns = tuple(Column(n, numpy_dtype(t), w) for n, t, w in json.loads(header))
    return Decisions(
        columns=columns,
        values=np.frombuffer(rows, "<f4").reshape(-1, sum(c.width for c in columns)).copy(),
        sites=np.frombuffer(sites, SITE).copy(),
        source=source.decode(errors="surrogateescape"),
        names=tuple(names.decode(errors="surrogateescape").split("\0")[:-1]),
        functions=np.frombuffer(functions, FUNCTION).copy(),
        first_calls=np.frombuffer(calls, "<u4").reshape(-1, 2).copy(),
        inlinings=np.frombuffer(inlined, "<u4").reshape(-1, 2).copy(),
        phase=PHASES[phase[0]],
        hazards=hazards,
        survey=survey,
    )


def _arrays(data: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(data):
        end = position + 8 + int.from_bytes(data[position : position + 8], "little")
        if end > len(data):
            raise ValueError("the plugin's log is truncated")
        yield data[position + 8 : end]
        position = end
