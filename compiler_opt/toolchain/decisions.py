"""The inlining decisions of one compile, and the plugin's log of them (cpp/log.cpp)."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.errors import CompilerOptError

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


def name_key(name: str | bytes) -> int:
    """The hash by which the plugin knows a function."""
    data = name.encode(errors="surrogateescape") if isinstance(name, str) else name
    digest = hashlib.md5(data.partition(b".llvm.")[0], usedforsecurity=False).digest()
    return int.from_bytes(digest[:8], "little")


def edge_key(caller: int, callee: int) -> int:
    """The hash of a call edge (`mix` in cpp/functions.h). Caller 0 stands for every caller."""
    mask = (1 << 64) - 1
    return (((caller << 23 | caller >> 41) & mask) ^ callee) * 0x9E3779B97F4A7C15 & mask


def parse_log(data: bytes) -> Decisions:
    """Reads a log. It has a part for each run of the inliner; usually there is one."""
    arrays = list(_arrays(data))
    if not arrays or len(arrays) % 7:
        raise ValueError("the plugin's log is truncated")
    columns = tuple(Column(n, numpy_dtype(t), w) for n, t, w in json.loads(arrays[0]))
    names: list[str] = []
    sites: list[NDArray[Any]] = []
    functions, calls, values = [], [], []
    for start in range(0, len(arrays), 7):
        _, _, part_names, part_functions, part_calls, part_sites, rows = arrays[start : start + 7]
        functions.append(np.frombuffer(part_functions, FUNCTION))
        calls.append(np.frombuffer(part_calls, "<u4").reshape(-1, 2) + np.uint32(len(names)))
        sites.append(np.array(np.frombuffer(part_sites, SITE)))
        sites[-1]["caller"] += len(names)
        sites[-1]["callee"] += len(names)
        values.append(np.frombuffer(rows, "<f4").reshape(-1, sum(c.width for c in columns)))
        names += part_names.decode(errors="surrogateescape").split("\0")[:-1]
    return Decisions(
        columns=columns,
        values=np.concatenate(values),
        sites=np.concatenate(sites),
        source=arrays[1].decode(errors="surrogateescape"),
        names=tuple(names),
        functions=np.concatenate(functions),
        first_calls=calls[0],
    )


def _arrays(data: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(data):
        end = position + 8 + int.from_bytes(data[position : position + 8], "little")
        if end > len(data):
            raise ValueError("the plugin's log is truncated")
        yield data[position + 8 : end]
        position = end
