"""What an image does that the plain build's does not, and that can break a program that worked."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from compiler_opt.graphs import reachable
from compiler_opt.toolchain.image import placement
from compiler_opt.toolchain.image.bodies import Body
from compiler_opt.toolchain.image.chains import Chains
from compiler_opt.toolchain.image.placement import Crossing, Route
from compiler_opt.toolchain.image.reader import Image

CHAIN_SHARE, CHAIN_BYTES = 10, 64  # a chain may grow by a tenth or by 64 bytes, whichever is more


@dataclass(frozen=True)
class Objection:
    """A reason not to take a build. Functions go by their symbols, less what LTO appends."""

    message: str
    blamed: tuple[str, ...] = ()  # the fewest functions whose decisions, taken back, should end it
    suspects: tuple[str, ...] = ()  # others that have a part in it, in case those were too few


def misplaced(before: Image, after: Image) -> Iterator[Objection]:
    """Code that has left its place, and new calls from one place to another."""
    if not (before.layout.has_places or after.layout.has_places):
        return
    for name in sorted(placement.placed(before) | placement.placed(after)):
        old, new = _places_of(before, name), _places_of(after, name)
        if old and new and old.isdisjoint(new):
            yield Objection(f"{name} moves from {min(old)} to {min(new)}", (name,))
    usual = placement.usual_place(before)
    was, now = (placement.crossings(image, usual) for image in (before, after))
    known, found = _calls_by_route(before, was), _calls_by_route(after, now)
    for crossing, routes in now.items():
        caller, callee = (after.functions[end] for end in crossing)
        # Placed code may make a call only while that is safe, so one more of a known call is new.
        if not any(r in known and (r[0] == usual or found[r] <= known[r]) for r in routes):
            yield Objection(
                f"{caller.name} in {caller.place} has a new call to "
                f"{callee.name} in {callee.place}",
                caller.names,
                _names(after, crossing[1:]),
            )
    for crossing, routes in was.items():
        caller, callee = (before.functions[end] for end in crossing)
        is_apart = callee.place != usual and crossing[1] not in before.fragments
        if is_apart and found.keys().isdisjoint(routes):
            yield Objection(
                f"{caller.name} in {caller.place} no longer calls {callee.name} in "
                f"{callee.place}, whose code may now run outside that place",
                callee.names,
                caller.names,
            )


def grown_chains(before: Image, after: Image, slack: int = CHAIN_BYTES) -> Iterator[Objection]:
    """The entry points whose deepest chains grew by more than a tenth, and than `slack` bytes.

    A chain that was known must also stay so, since a call through a pointer hides what follows.
    """
    guess = functools.cache(lambda: _with_pointers_followed(before, after))
    for entry, old in shared_entries(before, after).items():
        name = after.functions[entry].name
        was, depth = before.chains.depth(old), after.chains.depth(entry)
        limit = was + max(was // CHAIN_SHARE, slack)
        hider = after.chains.gaps[entry].get("pointer")
        if depth > limit:
            yield Objection(
                f"the deepest chain of calls from {name} grows from {was:,} to {depth:,} bytes "
                f"of stack, and {limit:,} are allowed",
                _deepeners(before, after, entry, depth - limit),
                _on_chain(after, entry) + _on_chain(before, old),
            )
        elif hider is not None and "pointer" not in before.chains.gaps[old]:
            bodies, chains = guess()
            if chains.depth(entry) <= limit and _hides_nothing(before, old, after, entry, bodies):
                continue
            yield Objection(
                f"the chains of calls from {name} can no longer be measured, "
                f"as {after.functions[hider].name} now calls through a pointer",
                _names(after, [hider]),
                _names(after, (f for f, body in enumerate(after.bodies) if hider in body.calls)),
            )


def new_recursions(before: Image, after: Image) -> Iterator[Objection]:
    """Cycles of calls that now need more stack each time round, as when a jump became a call."""
    known = set(itertools.chain(*before.chains.recursions))
    for members in map(sorted, after.chains.recursions):
        if known.isdisjoint(_counterpart(before, after, member) for member in members):
            holders = (m for m in members if any(map(after.bodies[m].calls.get, members)))
            blamed = _names(after, holders)
            yield Objection(
                f"{blamed[0]} now recurses, with no bound on its stack",
                blamed,
                _names(after, members),
            )


def lost_jumps(before: Image, after: Image) -> Iterator[Objection]:
    """Tail calls that have become calls. Any of them may be part of a loop of jumps."""
    for caller, body in enumerate(after.bodies):
        if (old := _counterpart(before, after, caller)) is None:
            continue
        jumps = {callee for callee, held in before.bodies[old].calls.items() if not held}
        for callee, held in body.calls.items() if jumps else ():
            if held and _counterpart(before, after, callee) in jumps:
                names = after.functions[caller].name, after.functions[callee].name
                message = "{} now calls {}, to which it jumped".format(*names)
                yield Objection(message, _names(after, [caller]))


def shared_entries(before: Image, after: Image) -> dict[int, int]:
    """For each entry point of `after` that is one in `before` too: its index there."""
    known = set(before.entries)
    pairs = ((entry, _counterpart(before, after, entry)) for entry in after.entries)
    return {entry: old for entry, old in pairs if old is not None and old in known}


def _with_pointers_followed(before: Image, after: Image) -> tuple[list[Body], Chains]:
    """`after`, as if a call through a pointer led to each function whose address its caller loads.

    That is what clang makes of repeated calls in Thumb code. Functions that `before` has and never
    calls, such as tasks, are left out.
    """
    called = {callee for body in before.bodies for callee in body.calls} | {None}
    bodies = list(after.bodies)
    for at, body in enumerate(bodies):
        if body.calls_pointer:
            loaded = (f for f in after.loaded_by(at) if _counterpart(before, after, f) in called)
            calls = dict.fromkeys([*body.calls, *loaded], body.frame)
            bodies[at] = dataclasses.replace(body, calls=calls)
    return bodies, Chains(bodies)


def _hides_nothing(before: Image, old: int, after: Image, entry: int, bodies: list[Body]) -> bool:
    """Whether `bodies` lead from `entry` to all that a pointer in `after` may stand for.

    Those are the functions whose address is taken, and that `old` reached or may have inlined.
    """
    was = reachable([old], lambda function: before.bodies[function].calls)
    now = reachable([entry], lambda function: bodies[function].calls)
    called = {callee for body in bodies for callee in body.calls}
    missed = {f: _counterpart(before, after, f) for f in after.entries if f not in now}
    return not any(c in was or (c is None and f not in called) for f, c in missed.items())


def _counterpart(before: Image, after: Image, function: int) -> int | None:
    """The same function in `before`. Namesakes pair off in order, or go with the deepest."""
    for name in after.functions[function].names:
        old, new = before.layout.named.get(name), after.layout.named[name]
        if old and len(old) == len(new):
            return old[new.index(function)]
        if old:
            return max(old, key=before.chains.depth)
    return None


def _deepeners(before: Image, after: Image, entry: int, excess: int) -> tuple[str, ...]:
    """The functions that add most to the chain from `entry`, until they account for `excess`.

    A function adds what the chain from it has grown by, less what the chain from the next one has.
    One that `before` does not have was inlined there, and so counts for its caller.
    """
    added, depth, grown_below = [], 0, 0
    for function, held in reversed(after.chains.chain(entry)):
        depth += held
        if (old := _counterpart(before, after, function)) is not None:
            grown = depth - before.chains.depth(old)
            added.append((grown - grown_below, function))
            grown_below = grown
    added.sort(reverse=True)
    totals = itertools.accumulate(size for size, _ in added)
    needed = next((count for count, total in enumerate(totals, 1) if total >= excess), len(added))
    return _names(after, (function for _, function in added[:needed]))


def _calls_by_route(image: Image, crossings: Mapping[Crossing, list[Route]]) -> Mapping[Route, int]:
    calls: collections.Counter[Route] = collections.Counter()
    for (caller, callee), routes in crossings.items():
        calls.update(dict.fromkeys(routes, image.bodies[caller].sites[callee]))
    return calls


def _places_of(image: Image, name: str) -> set[str]:
    return {image.functions[index].place for index in image.layout.named.get(name, ())}


def _on_chain(image: Image, entry: int) -> tuple[str, ...]:
    return _names(image, (function for function, _ in image.chains.chain(entry)))


def _names(image: Image, functions: Iterable[int]) -> tuple[str, ...]:
    whole = (image.functions[index] for index in functions if index not in image.fragments)
    return tuple(name for function in whole for name in function.names)
