"""Shortens demangled C++ names, whose template arguments can fill a screen."""

from __future__ import annotations

import re
from collections.abc import Iterator

_LONGEST = 100  # beyond this, a name loses its parameters too
_STRING = re.compile(r"std::basic_string<char, std::char_traits<char>, std::allocator<char> ?>")
# ABI tags, and the inline namespaces of libc++ and libstdc++.
_NOISE = re.compile(r"\[abi:\w+\]|(?<=\bstd::)__(?:\d+|ndk\d+|cxx11)::")
# Brackets, and before them whatever holds an angle that pairs with nothing.
_TOKEN = re.compile(
    r"""
      \boperator(?: \(\) | <=> | <<= | <<(?=[<>,)\s]|\((?!anonymous)|$) | <= | <
                  | ->\*? | >>?=?(?=[<(\s]|$) | >=? )
    | -> | \ (?:<<=?|<=>|<=?|>>?=)\    # in LLVM's expressions
    | (?<=\))(?<!operator\(\))(?:<[<=]?|>=)(?=\()  # in GNU's
    | (?P<shift>(?<=\))>>(?=\())
    | (?P<bracket>[<>()])
    """,
    re.VERBOSE,
)


def short_name(name: str) -> str:
    """`a::b<c<d>>::f(e<g>)` as `a::b<...>::f(e<...>)`. A long one also loses its parameters."""
    short = _replace(_STRING.sub("std::string", _NOISE.sub("", name)), "<", "<...>")
    return short if len(short) <= _LONGEST else _replace(short, "(", "(...)", longer_than=21)


def without_templates(name: str) -> str:
    """`a::b<c<d>>::operator<<<e>` as `a::b::operator<<`, with no ABI tag."""
    return _replace(re.sub(r"\[abi:\w+\]", "", name), "<", "").rstrip()


def _replace(name: str, bracket: str, text: str, longer_than: int = 0) -> str:
    """`name` with `text` in place of each outermost pair of such brackets, and its contents."""
    pieces, done = [], 0
    for start, end in sorted(_pairs(name)):
        # A name that begins with an angle is Rust's `<Type as Trait>::method`.
        if start >= max(done, 1) and name[start] == bracket and end - start > longer_than:
            pieces += [name[done:start], text]
            done = end
    return "".join([*pieces, name[done:]])


def _pairs(name: str) -> Iterator[tuple[int, int]]:
    """The extent of each pair of angles or parentheses."""
    opened: list[int] = []
    for token in _TOKEN.finditer(name):
        bracket = token["bracket"]
        if token["shift"] and [name[at] for at in opened[-2:]] == ["<", "<"]:  # it closes two lists
            yield opened.pop(), token.end() - 1
            yield opened.pop(), token.end()
        elif bracket in ("<", "("):
            opened.append(token.start())
        elif bracket == ">" and opened and name[opened[-1]] == "<":
            yield opened.pop(), token.end()
        elif bracket == ")":
            while opened and name[opened[-1]] == "<":  # it was a comparison
                opened.pop()
            if opened:
                yield opened.pop(), token.end()
