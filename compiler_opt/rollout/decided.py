"""Streams the decisions of whole builds, for `trace` and `explain`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.builder import Builder, Side
from compiler_opt.rollout.linking import require_linked
from compiler_opt.toolchain.compile import PluginAdvisor
from compiler_opt.toolchain.decisions import LINK_PREFIX, Decisions


@dataclass(frozen=True)
class Decided:
    """The decisions of one compile, or of one module of an LTO link."""

    name: str
    log: Decisions
    sizes: Sequence[int]  # for each side: the bytes of the object, or of the linked binary
    in_link: bool = False


def decided(
    builder: Builder, projects: Sequence[Project], sides: Sequence[Side]
) -> Iterator[Decided]:
    """What the first of `sides` decides in each module, and then in its project's LTO links.

    Only a project with such links is held in memory. The channel cannot decide in a link.
    """
    results = builder.compile_each([m for project in projects for m in project.modules], sides)
    for project in projects:
        links = [link for link in project.links if link.takes_policy]
        links_too = links and isinstance(sides[0].advisor, PluginAdvisor)
        rows = []
        for module, row in zip(project.modules, results, strict=False):
            rows += [row] if links_too else []
            if row and row[0].decisions is not None:
                yield Decided(module.name, row[0].decisions, [side.size for side in row])
        if links_too and all(rows):
            builds = [require_linked(build) for build in builder.link_each(project, rows, sides)]
            for link in links:
                sizes = [build.artefact_bytes.get(link, 0) for build in builds]
                for log in builds[0].link_logs[link]:
                    name = f"{link.artefact} (LTO): {log.source.removeprefix(LINK_PREFIX)}"
                    yield Decided(name, log, sizes, in_link=True)


def no_decisions(modules: int) -> CompilerOptError:
    return CompilerOptError(
        f"none of the {modules} module(s) has an inlining decision to learn from\n"
        "There is one only where a function compiled for size (-Oz or -Os) calls another that the\n"
        "same module defines, and that is neither `noinline` nor `always_inline`.\n"
        "A call that a safety rule settles is none either.",
        "add modules that have such calls; for an -O0 or -O2 build, extract with --opt-level Oz,\n"
        "or give --cold-only if it has a profile",
    )
