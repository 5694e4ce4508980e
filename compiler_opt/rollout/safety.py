"""Holds a build to the rules on placement and stack, by what its links really made."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from compiler_opt.corpus.format import Project
from compiler_opt.policy.policy import MAX_FRAME_GROWTH, NO_FRAME_BOUND
from compiler_opt.rollout.build import Build, scripts_of
from compiler_opt.rollout.savings import Chain, ChainStep, Frame, Unknown
from compiler_opt.toolchain import cc1
from compiler_opt.toolchain.image import objections, placement
from compiler_opt.toolchain.image.objections import CHAIN_BYTES, Objection
from compiler_opt.toolchain.image.reader import Image
from compiler_opt.toolchain.link.recipe import Link


def violations(before: Build, after: Build, max_frame_growth: int) -> list[Objection]:
    """How `after` breaks the rules, given the plain build `before`. Both must have linked.

    Chains are counted from the image that the user has today, which may be GCC's.
    A bound above the default lets chains grow by more in proportion.
    """
    checks_stack = max_frame_growth != NO_FRAME_BOUND
    slack = CHAIN_BYTES * max(max_frame_growth, MAX_FRAME_GROWTH) // MAX_FRAME_GROWTH
    found = []
    for link, old, new in _changed_images(before, after):
        own = list(objections.misplaced(old, new))
        if checks_stack and _is_bare_metal(before.project, link):
            own += objections.grown_chains(before.originals.get(link, old), new, slack)
            own += objections.new_recursions(old, new)
        found += [Objection(f"{link.artefact}: {o.message}", o.blamed, o.suspects) for o in own]
    for frame in grown_frames(before, after) if checks_stack else ():
        if frame.policy - frame.heuristic > max_frame_growth:
            message = (
                f"the stack frame of {frame.function} grows from {frame.heuristic:,} to "
                f"{frame.policy:,} bytes, and --max-frame-growth is {max_frame_growth:,}"
            )
            found.append(Objection(message, (frame.function,)))
    return found


def lost_jumps(before: Build, after: Build) -> Iterator[Objection]:
    for _, old, new in _changed_images(before, after):
        yield from objections.lost_jumps(old, new)


def needs_whole_link(project: Project) -> bool:
    """Whether a link has chains of calls to bound, or a script that may place code apart."""
    return any(
        _is_bare_metal(project, link) or "SECTIONS" in scripts_of(link)
        for link in project.links
        if not link.is_wasm
    )


def placed_apart(builds: Iterable[Build]) -> frozenset[str]:
    """The functions that these builds' links put elsewhere than the rest of the code."""
    images = (image for build in builds for image in build.images.values())
    return frozenset().union(*map(placement.placed, images))


def grown_frames(before: Build, after: Build) -> Iterator[Frame]:
    old, new = before.frames, after.frames
    for name in sorted(old.keys() & new.keys()):
        if new[name] > old[name]:
            yield Frame(os.fsdecode(name), old[name], new[name])


def frames_to_report(before: Build, after: Build) -> Iterator[Frame]:
    """Those that grew since the images that the user has today."""
    if not before.originals:
        yield from grown_frames(before, after) if after is not before else ()
        return
    old = _frames_in(before.originals.values())
    new = _frames_in(after.images[link] for link in before.originals)
    for name in sorted(old.keys() & new.keys()):
        if new[name] > old[name]:
            yield Frame(name, old[name], new[name])


def _frames_in(images: Iterable[Image]) -> dict[str, int]:
    """By the machine code, since GCC records none. Of namesakes, the largest counts."""
    pairs = (pair for image in images for pair in zip(image.bodies, image.functions, strict=True))
    found = sorted((body.frame, name) for body, function in pairs for name in function.names)
    return {name: frame for frame, name in found}


def chains(before: Build, after: Build) -> Iterator[Chain]:
    """The deepest chain from each entry point of each bare-metal image, if it needs stack."""
    for link, old in {**before.images, **before.originals}.items():
        new = after.images[link]
        entries = (
            objections.shared_entries(old, new) if _is_bare_metal(before.project, link) else {}
        )
        for entry, base in entries.items():
            depths = old.chains.depth(base), new.chains.depth(entry)
            gaps = sorted(new.chains.gaps[entry].items())
            if any(depths):
                yield Chain(
                    link.artefact,
                    new.functions[entry].name,
                    *depths,
                    _steps(old, base),
                    _steps(new, entry),
                    tuple(Unknown(kind, new.functions[at].name) for kind, at in gaps),
                )


def _steps(image: Image, entry: int) -> tuple[ChainStep, ...]:
    chain = image.chains.chain(entry)
    return tuple(ChainStep(image.functions[function].name, held) for function, held in chain)


def _changed_images(before: Build, after: Build) -> Iterator[tuple[Link, Image, Image]]:
    for link, old in before.images.items():
        if after.linked[link].binary != before.linked[link].binary:
            yield link, old, after.images[link]


def _is_bare_metal(project: Project, link: Link) -> bool:
    """Whether the target names no operating system, as the plugin's stack rule also asks."""
    modules = (module for module in project.modules if module.name in link.modules)
    triples = (triple for module in modules for triple in cc1.values(module.arguments, "-triple"))
    return next(triples, "").split("-")[2:3] in (["none"], ["unknown"])
