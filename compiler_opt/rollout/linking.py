"""Runs a project's links, or the estimate that stands in for them, on freshly compiled objects."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.build import Build
from compiler_opt.toolchain.compile import PLAIN, Advisor, Compiled, DeployedAdvisor, PluginAdvisor
from compiler_opt.toolchain.decisions import Decisions, parse_logs
from compiler_opt.toolchain.link import Icf, Link, Linked, LinkError, estimated_link, run_link
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.plugin_build import training_plugin
from compiler_opt.toolchain.process import Limits
from compiler_opt.toolchain.workers import Workers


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


@dataclass(frozen=True)
class Linker:
    llvm: Llvm
    workers: Workers
    icf: Icf = "all"  # for projects whose link is not known

    def link(
        self,
        project: Project,
        compiled: Sequence[Compiled],
        advisor: Advisor = PLAIN,
        previous: Build | None = None,
    ) -> Build:
        """Links with `advisor` deciding in LTO. Unchanged links are taken from `previous`."""
        names = [module.name for module in project.modules]
        objects = {name: done.object_file for name, done in zip(names, compiled, strict=True)}
        before = previous.compiled if previous else compiled
        changed = {n for n, old in zip(names, before, strict=True) if old.object_file != objects[n]}
        linked: dict[Link, Linked] = {}
        logs: dict[Link, Sequence[Decisions]] = {}
        relinked: set[str] = set()
        for link in project.links or (estimated_link(self.llvm, project.name, objects, self.icf),):
            if (
                previous
                and link in previous.linked
                and changed.isdisjoint(link.modules)
                and relinked.isdisjoint(link.needs)
                and (not link.takes_policy or advisor == previous.link_advisor)
            ):
                linked[link], logs[link] = previous.linked[link], previous.link_logs.get(link, ())
                continue
            relinked.add(link.artefact)
            libraries = {earlier.artefact: done.binary for earlier, done in linked.items()}
            try:
                linked[link], logs[link] = self._run(link, objects, libraries, advisor)
            except LinkError as error:
                return Build(project, tuple(compiled), {}, advisor, link_error=error.message)
        return Build(project, tuple(compiled), linked, advisor, logs)

    def _run(
        self,
        link: Link,
        objects: Mapping[str, bytes],
        libraries: Mapping[str, bytes],
        advisor: Advisor,
    ) -> tuple[Linked, list[Decisions]]:
        if not link.lto:
            return run_link(self.llvm, link, objects, libraries), []
        with tempfile.TemporaryDirectory(prefix="compiler-opt-") as scratch:
            log, plugin, env = Path(scratch, "log"), None, {}
            if isinstance(advisor, PluginAdvisor):
                plugin, env = training_plugin(self.llvm), advisor.environment(log)
            elif isinstance(advisor, DeployedAdvisor):
                plugin = advisor.plugin
            linked = run_link(
                self.llvm,
                link,
                objects,
                libraries,
                plugin=plugin,
                env=env,
                limits=Limits(self.workers.timeout * len(link.modules)),
                threads=self.workers.count,
            )
            return linked, parse_logs(log.read_bytes()) if log.exists() else []


def require_linked(build: Build) -> Build:
    """For a build that others are compared with."""
    if build.link_error:
        raise CompilerOptError(
            build.link_error,
            "extract the corpus again"
            if build.project.links
            else "put modules for different targets in different projects",
        )
    return build
