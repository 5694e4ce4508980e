"""A compile or a link to be done, and what a pool that does them offers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from compiler_opt import files
from compiler_opt.toolchain.compile import (
    PLAIN,
    Advisor,
    Compiled,
    CompileError,
    DeployedAdvisor,
    PluginAdvisor,
)
from compiler_opt.toolchain.decisions import Decisions, parse_logs
from compiler_opt.toolchain.link.recipe import Captured, Link, Script, parts_of
from compiler_opt.toolchain.link.replay import Linked, LinkError, run_link
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.plugin_build import training_plugin
from compiler_opt.toolchain.process import Limits
from compiler_opt.toolchain.workers import Workers


@dataclass(frozen=True)
class Job:
    module: Module
    advisor: Advisor = PLAIN


@dataclass(frozen=True, eq=False)
class LinkOutput:
    linked: Linked
    logs: tuple[Decisions, ...]  # of the inlining in an LTO link


@dataclass(frozen=True)
class LinkJob:
    link: Link
    objects: Mapping[str, bytes]  # by the name of each of the link's modules
    libraries: Mapping[str, bytes]  # the binaries that it links against, by artefact
    advisor: Advisor = PLAIN
    seconds: float = math.inf  # a limit of its own, where that is tighter than the pool's

    @property
    def captured(self) -> set[str]:
        """The names of the files that it reads from the corpus's store."""
        return {p.name for p in parts_of(self.link.inputs) if isinstance(p, Captured | Script)}

    def run(self, llvm: Llvm, timeout: float, threads: int) -> LinkOutput | LinkError:
        """Links on this machine. An LTO link may take `timeout` seconds for each module."""
        link, advisor = self.link, self.advisor
        seconds = timeout * len(link.modules) if link.lto else Limits().seconds
        with files.scratch_folder() as scratch:
            log, plugin, env = scratch / "log", None, {}
            if isinstance(advisor, PluginAdvisor):
                plugin, env = advisor.plugin or training_plugin(llvm), advisor.environment(log)
            elif isinstance(advisor, DeployedAdvisor):
                plugin = advisor.plugin
            try:
                linked = run_link(
                    llvm,
                    link,
                    self.objects,
                    self.libraries,
                    plugin=plugin,
                    env=env,
                    limits=Limits(min(seconds, self.seconds)),
                    threads=threads if link.lto else 1,
                )
            except LinkError as error:
                return error
            return LinkOutput(linked, tuple(parse_logs(log.read_bytes())) if log.exists() else ())


class Pool(Protocol):
    llvm: Llvm
    workers: Workers

    @property
    def width(self) -> int:
        """How many jobs it can run at once."""

    def run(self, jobs: Iterable[Job]) -> Iterator[Compiled | CompileError]:
        """The outcome of each job, in order. Only a bounded number are held at a time."""

    def link(self, job: LinkJob) -> LinkOutput | LinkError:
        """Waits for one link. Several threads may call this at once."""
