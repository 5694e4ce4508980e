"""What a project's links cost, and which of them a part of the project keeps."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.build import Build


def count_modules(projects: Sequence[Project]) -> int:
    return sum(len(project.modules) for project in projects)


def link_cost(project: Project) -> int:
    """The compiles that linking counts as: LTO compiles each bitcode module again, in each link."""
    bitcode = {module.name for module in project.modules if module.pre_link}
    return sum(len(bitcode.intersection(link.modules)) for link in project.links if link.lto)


def build_cost(projects: Sequence[Project]) -> int:
    """The compiles in one whole build."""
    return sum(len(project.modules) + link_cost(project) for project in projects)


def part_of(project: Project, indices: Collection[int]) -> Project:
    """The project with only these modules. A part has no link of its own, only the estimate."""
    if len(indices) == len(project.modules):
        return project
    if link_cost(project):
        raise CompilerOptError(
            f"the LTO link of {project.name} cannot be measured without the modules set aside",
            "mend what makes them fail, or raise --timeout or --memory-limit",
        )
    return Project(project.name, tuple(project.modules[index] for index in sorted(indices)))


def require_linked(build: Build) -> Build:
    """Refuses a build that others are to be compared with, if it did not link."""
    if build.link_error:
        raise CompilerOptError(
            build.link_error,
            "extract the corpus again"
            if build.project.links
            else "put modules for different targets in different projects",
        )
    return build
