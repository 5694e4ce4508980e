"""How a policy names source files, and finds them again in a tree that has moved.

While a policy is trained, its tables are keyed by the paths that clang was given. What is stored
or deployed names no folder: a key is the file's name, after hashes of just enough of its folders
to tell it from its namesakes.

    /home/ann/app/parse.c       parse.c
    /home/ann/app/main.c        main.c
    /home/ann/app/test/main.c   #cd6b8f09/main.c

`Model::closest` in toolchain/cpp/model.cpp is the plugin's copy of `finder`.
"""

from __future__ import annotations

import collections
import dataclasses
import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from compiler_opt.policy.policy import Policy
from compiler_opt.toolchain.decisions import LINK_PREFIX

T = TypeVar("T")
_Parts = tuple[str, ...]  # a file's name, then its hashed folders from the innermost outwards

_HASHED = re.compile(r"#[0-9a-f]{8}")
_QUOTED_FOLDERS = re.compile(r"""(['"])/(?:(?!\1).)*/""")  # of a path in a gin binding


def anonymous(policy: Policy) -> Policy:
    """A policy that decides as `policy` does, but names no folder."""
    parts = {source: _parts(source) for source in (*policy.overrides, *policy.census.sources)}
    if any(source != _key(source, parts[source]) for source in parts):  # else it was done before
        ends = dict(_distinct_ends(set(parts.values()), 0))
        keys = {source: _key(source, ends[parts[source]]) for source in parts}
        policy = _rekeyed(policy, lambda table: {keys[source]: table[source] for source in table})
    return dataclasses.replace(policy, provenance=_without_folders(policy.provenance))


def located(policy: Policy, paths: Collection[str]) -> Policy:
    """`policy` with the entries of these source files keyed by their present paths."""
    closest = finder({*policy.overrides, *policy.census.sources})
    keys = {path: key for path in paths if (key := closest(path)) is not None}
    found = set(keys.values())

    def moved(table: Mapping[str, T]) -> dict[str, T]:
        absent = {key: value for key, value in table.items() if key not in found}
        return absent | {path: table[key] for path, key in keys.items() if key in table}

    return _rekeyed(policy, moved)


def finder(keys: Iterable[str]) -> Callable[[str], str | None]:
    """A function that gives the key that a path ends most like, or None if that is a tie.

    Of two keys that share as many parts with the path, one that has no further part wins.
    """
    namesakes = collections.defaultdict(list)
    for key in keys:
        parts = _parts(key)
        namesakes[_prefix(key), parts[0]].append((key, parts))

    def closest(path: str) -> str | None:
        wanted, ranked = _parts(path), collections.defaultdict(list)
        for key, parts in namesakes.get((_prefix(path), wanted[0]), ()):
            shared = next(n for n in range(len(parts), 0, -1) if parts[:n] == wanted[:n])
            ranked[shared, shared == len(parts)].append(key)
        best = ranked[max(ranked)] if ranked else []
        return best[0] if len(best) == 1 else None

    return closest


def _prefix(source: str) -> str:
    return LINK_PREFIX if source.startswith(LINK_PREFIX) else ""


def _key(source: str, parts: _Parts) -> str:
    return _prefix(source) + "/".join(reversed(parts))


def _parts(source: str) -> _Parts:
    *folders, name = source.removeprefix(LINK_PREFIX).split("/")
    return (name, *(f if _HASHED.fullmatch(f) else _hashed(f) for f in reversed(folders)))


def _hashed(folder: str) -> str:
    digest = hashlib.md5(folder.encode(errors="surrogateescape"), usedforsecurity=False)
    return "#" + digest.digest()[3::-1].hex()  # the low 32 bits of LLVM's MD5Hash


def _distinct_ends(paths: Collection[_Parts], shared: int) -> Iterator[tuple[_Parts, _Parts]]:
    """Each path with its shortest end that finds it. The paths agree in `shared` parts."""
    branches = collections.defaultdict(list)
    for path in paths:
        branches[path[shared : shared + 1]].append(path)
    for folder, (path, *others) in branches.items():
        if others:
            yield from _distinct_ends([path, *others], shared + 1)
            continue
        # A folder that holds the namesakes too may be the checkout, which a clone names otherwise.
        outer = path[shared:]
        holds_all = shared and all(other[shared:][-len(outer) :] == outer for other in paths)
        yield path, path[:shared] + (() if holds_all and () not in branches else folder)


def _rekeyed(policy: Policy, change: Callable[[Mapping[str, Any]], dict[str, Any]]) -> Policy:
    census = dataclasses.replace(policy.census, sources=change(policy.census.sources))
    return dataclasses.replace(policy, census=census, overrides=change(policy.overrides))


def _without_folders(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _without_folders(item) for name, item in value.items()}
    return _QUOTED_FOLDERS.sub(r"\1", value) if isinstance(value, str) else value
