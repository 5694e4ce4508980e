"""A run's state in one file, replaced whole, so that a kill at any moment leaves a good one."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.policy import storage
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.linking import part_of, require_linked
from compiler_opt.rollout.savings import SetAside
from compiler_opt.toolchain.compile import PLAIN, Compiled, PluginAdvisor
from compiler_opt.toolchain.decisions import Column, Decisions
from compiler_opt.toolchain.link import Linked

FORMAT_VERSION = 1
_DECISION_ARRAYS = ("values", "sites", "functions", "first_calls")


def digest_policy(policy: Policy) -> str:
    description, arrays = storage.to_data(policy)
    digest = hashlib.sha256(json.dumps(description).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


@dataclasses.dataclass
class Checkpoint:
    """Named JSON values and named arrays."""

    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)

    def save(self, path: Path) -> None:
        header = json.dumps({"format_version": FORMAT_VERSION, **self.facts}).encode()
        storage.save_arrays(path, {"header": np.frombuffer(header, np.uint8), **self.arrays})

    @staticmethod
    def load(path: Path) -> Checkpoint:
        fix = f"start again in a new folder; --from {path.parent.parent} keeps what was learned"
        arrays = storage.load_arrays(path, fix)
        try:
            facts = json.loads(arrays.pop("header").tobytes())
            if facts.pop("format_version") > FORMAT_VERSION:
                raise CompilerOptError(f"{path} is from a later release", "upgrade compiler-opt")
        except (KeyError, ValueError, TypeError) as error:
            raise CompilerOptError(f"{path} is not a checkpoint ({error})", fix) from None
        return Checkpoint(facts, arrays)

    def put_arrays(self, name: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.arrays |= {f"{name}/{key}": array for key, array in arrays.items()}

    def get_arrays(self, name: str) -> dict[str, NDArray[Any]]:
        start = f"{name}/"
        return {k.removeprefix(start): v for k, v in self.arrays.items() if k.startswith(start)}

    def put_policy(self, name: str, policy: Policy) -> None:
        self.facts[name], arrays = storage.to_data(policy)
        self.put_arrays(name, arrays)

    def get_policy(self, name: str) -> Policy:
        return storage.from_data(self.facts[name], self.get_arrays(name))

    def put_builder(self, builder: Builder) -> None:
        self.facts["compiles"] = builder.budget.spent
        self.facts["budget"], self.facts["timed"] = builder.budget.total, builder.budget.timed
        self.facts["banned"] = sorted(builder.banned)
        self.facts["set_aside"] = [dataclasses.asdict(f) for f in builder.failures.set_aside]

    def restore_builder(self, builder: Builder) -> None:
        builder.budget.spent = self.facts["compiles"]
        builder.budget.timed = tuple(self.facts.get("timed", (0.0, 0)))
        builder.banned = set(self.facts["banned"])
        earlier = [SetAside(**failure) for failure in self.facts["set_aside"]]
        builder.failures = Failures(builder.modules, earlier)

    def put_builds(self, name: str, builds: Sequence[Build]) -> None:
        self.facts[name] = [
            {
                "project": build.project.name,
                "modules": [
                    {"name": module.name, **self._put_module(f"{name}/{p}/{m}", build.compiled[m])}
                    for m, module in enumerate(build.project.modules)
                ],
                **self._put_lto(f"{name}/{p}/lto", build),
            }
            for p, build in enumerate(builds)
        ]

    def get_builds(self, name: str, projects: Sequence[Project], builder: Builder) -> list[Build]:
        """The stored builds, which are of `projects` or of parts of them, linked again."""
        by_name = {project.name: project for project in projects}
        builds = []
        for p, facts in enumerate(self.facts[name]):
            whole = by_name[facts["project"]]
            position = {module.name: index for index, module in enumerate(whole.modules)}
            project = part_of(whole, [position[module["name"]] for module in facts["modules"]])
            compiled = tuple(
                self._get_module(f"{name}/{p}/{m}", module)
                for m, module in enumerate(facts["modules"])
            )
            if "links" in facts:
                builds.append(self._get_lto(f"{name}/{p}/lto", facts, project, compiled))
            else:
                builds.append(require_linked(builder.linker.link(project, compiled)))
        return builds

    def get_modules(self, name: str) -> dict[tuple[str, str], Compiled]:
        """The compiles in the stored builds, by the names of their project and module."""
        return {
            (facts["project"], module["name"]): self._get_module(f"{name}/{p}/{m}", module)
            for p, facts in enumerate(self.facts[name])
            for m, module in enumerate(facts["modules"])
        }

    def _put_module(self, name: str, module: Compiled) -> dict[str, Any]:
        assert module.decisions is not None
        self._put_bytes(f"{name}/object", module.object_file)
        self._put_bytes(f"{name}/stack_usage", module.stack_usage)
        self.arrays[f"{name}/function_sizes"] = module.function_sizes
        return {"size": module.size, "rules": module.rules, **self._put_log(name, module.decisions)}

    def _get_module(self, name: str, facts: Mapping[str, Any]) -> Compiled:
        return Compiled(
            object_file=self._get_bytes(f"{name}/object"),
            size=facts["size"],
            function_sizes=self.arrays[f"{name}/function_sizes"],
            decisions=self._get_log(name, facts),
            seconds=0.0,
            rules=facts.get("rules", ""),
            stack_usage=self._get_bytes(f"{name}/stack_usage"),
        )

    def _put_lto(self, name: str, build: Build) -> dict[str, Any]:
        """An LTO link costs as much as the compiles, so its results are stored, not made again."""
        if not build.has_lto:
            return {}
        advisor = build.link_advisor
        self._put_bytes(name, advisor.model if isinstance(advisor, PluginAdvisor) else b"")
        links = []
        for at, (link, linked) in enumerate(build.linked.items()):
            for index, data in enumerate((linked.binary, *linked.lto_objects)):
                self._put_bytes(f"{name}/{at}/file/{index}", data)
            logs = enumerate(build.link_logs.get(link, ()))
            links.append(
                {
                    "overflow": linked.overflow,
                    "logs": [self._put_log(f"{name}/{at}/{index}", log) for index, log in logs],
                }
            )
        return {"links": links}

    def _get_lto(
        self, name: str, facts: Mapping[str, Any], project: Project, compiled: tuple[Compiled, ...]
    ) -> Build:
        linked, logs = {}, {}
        for at, (link, stored) in enumerate(zip(project.links, facts["links"], strict=True)):
            binary, *made = (a.tobytes() for a in self.get_arrays(f"{name}/{at}/file").values())
            linked[link] = Linked(binary, tuple(made), stored["overflow"])
            logs[link] = [
                self._get_log(f"{name}/{at}/{index}", log)
                for index, log in enumerate(stored["logs"])
            ]
        model = self._get_bytes(name)
        return Build(project, compiled, linked, PluginAdvisor(model) if model else PLAIN, logs)

    def _put_log(self, name: str, log: Decisions) -> dict[str, Any]:
        self.put_arrays(name, {key: getattr(log, key) for key in _DECISION_ARRAYS})
        columns = [[column.name, column.dtype, column.width] for column in log.columns]
        return {"source": log.source, "names": log.names, "columns": columns, "phase": log.phase}

    def _get_log(self, name: str, facts: Mapping[str, Any]) -> Decisions:
        return Decisions(
            columns=tuple(Column(*column) for column in facts["columns"]),
            source=facts["source"],
            names=tuple(facts["names"]),
            phase=facts.get("phase", "no-lto"),
            hazards=b"",
            **{key: self.arrays[f"{name}/{key}"] for key in _DECISION_ARRAYS},
        )

    def _put_bytes(self, name: str, data: bytes) -> None:
        self.arrays[name] = np.frombuffer(data, np.uint8)

    def _get_bytes(self, name: str) -> bytes:
        return self.arrays[name].tobytes() if name in self.arrays else b""


class BackgroundWriter:
    """Saves checkpoints while clang runs. A failure is raised by the next call."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def save(self, checkpoint: Checkpoint, path: Path) -> None:
        """Nothing that `checkpoint` holds may be changed afterwards."""
        self._wait()
        self._saving = self._thread.submit(checkpoint.save, path)

    def close(self) -> None:
        with self._thread:
            self._wait()

    def _wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()
