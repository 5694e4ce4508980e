"""Shortens demangled C++ names, whose template arguments can fill a screen."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Mapping

_LONGEST = 100  # beyond this, a name loses its parameters too
_LONGEST_APART = 160  # what a name may grow to, so as to differ from another
_DEPTHS = 4  # of template arguments that may be shown for that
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


def short_names(names: Mapping[str, str]) -> dict[str, str]:
    """A different short name for each symbol, given its demangled name.

    Names that would look alike show as much more as tells them apart: `f<int>()` and `f<a<...>>()`.
    Those that still do, such as a class's several destructors, end in `#1`, `#2` and so on.
    """
    forms = {symbol: short_forms(name) for symbol, name in names.items()}
    short = {symbol: own[0] for symbol, own in forms.items()}
    for symbols in _alike(short):
        choices = zip(*(forms[symbol] for symbol in symbols), strict=False)
        best = max(choices, key=lambda choice: len(set(choice)))  # the first, so the shortest
        short.update(zip(symbols, best, strict=True))
    for symbols in _alike(short):
        short.update({s: f"{short[s]} #{n}" for n, s in enumerate(sorted(symbols), 1)})
    return short


def short_forms(name: str) -> list[str]:
    """The ways to shorten a name, shortest first.

    The first is `a::b<...>::f(e<...>)`, which for a long name also lacks the parameters. Each of
    the others shows one more level of template arguments.
    """
    plain = _STRING.sub("std::string", _NOISE.sub("", name))
    forms = [_replace(plain, "<", "<...>", depth=depth) for depth in range(_DEPTHS)]
    first = forms[0]
    if len(first) > _LONGEST:
        first = _replace(first, "(", "(...)", longer_than=21)
    return [first, *(form for form in forms if len(form) <= _LONGEST_APART)]


def without_templates(name: str) -> str:
    """`a::b<c<d>>::operator<<<e>` as `a::b::operator<<`, with no ABI tag."""
    return _replace(re.sub(r"\[abi:\w+\]", "", name), "<", "").rstrip()


def _alike(names: Mapping[str, str]) -> list[list[str]]:
    """The groups of symbols that share a name."""
    groups = collections.defaultdict(list)
    for symbol, name in names.items():
        groups[name].append(symbol)
    return [symbols for symbols in groups.values() if len(symbols) > 1]


def _replace(name: str, bracket: str, text: str, longer_than: int = 0, depth: int = 0) -> str:
    """`name` with `text` in place of each pair of such brackets that lies within `depth` others."""
    pieces, done = [], 0
    around: list[int] = []  # the ends of the pairs that are kept, and hold this one
    for start, end in sorted(_pairs(name)):
        # A name that begins with an angle is Rust's `<Type as Trait>::method`.
        if start >= max(done, 1) and name[start] == bracket and end - start > longer_than:
            around = [outer for outer in around if outer > start]
            if len(around) < depth:
                around.append(end)
            else:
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
