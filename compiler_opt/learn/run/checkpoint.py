"""A run's state in one file, replaced whole, so that a kill at any moment leaves a good one."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt import files
from compiler_opt.corpus.format import Project
from compiler_opt.errors import CompilerOptError
from compiler_opt.policy import storage
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.failures import Failures
from compiler_opt.rollout.savings import SetAside
from compiler_opt.toolchain.compile import Compiled
from compiler_opt.toolchain.decisions import Column, Decisions

FORMAT_VERSION = 1
_DECISION_ARRAYS = ("values", "sites", "functions", "first_calls")


@dataclasses.dataclass
class Checkpoint:
    """Named JSON values and named arrays."""

    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)

    def save(self, path: Path) -> None:
        header = json.dumps({"format_version": FORMAT_VERSION, **self.facts}).encode()
        with files.new_file(path) as partial, partial.open("wb") as file:
            np.savez(file, header=np.frombuffer(header, np.uint8), **self.arrays)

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
        self.facts["banned"] = sorted(builder.banned)
        self.facts["set_aside"] = [dataclasses.asdict(f) for f in builder.failures.set_aside]

    def restore_builder(self, builder: Builder) -> None:
        builder.budget.spent = self.facts["compiles"]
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
            }
            for p, build in enumerate(builds)
        ]

    def get_builds(self, name: str, projects: Sequence[Project], builder: Builder) -> list[Build]:
        """The stored builds, which are of `projects` or of parts of them, linked again."""
        modules = {(p.name, module.name): module for p in projects for module in p.modules}
        builds = []
        for p, build in enumerate(self.facts[name]):
            members = tuple(modules[build["project"], m["name"]] for m in build["modules"])
            compiled = [
                self._get_module(f"{name}/{p}/{m}", facts)
                for m, facts in enumerate(build["modules"])
            ]
            builds.append(builder.link(Project(build["project"], members), compiled))
        return builds

    def _put_module(self, name: str, module: Compiled) -> dict[str, Any]:
        log = module.decisions
        assert log is not None
        arrays = {key: getattr(log, key) for key in _DECISION_ARRAYS}
        arrays["object"] = np.frombuffer(module.object_file, np.uint8)
        arrays["function_sizes"] = module.function_sizes
        self.put_arrays(name, arrays)
        columns = [[column.name, column.dtype, column.width] for column in log.columns]
        return {"size": module.size, "source": log.source, "names": log.names, "columns": columns}

    def _get_module(self, name: str, facts: Mapping[str, Any]) -> Compiled:
        log = Decisions(
            columns=tuple(Column(*column) for column in facts["columns"]),
            source=facts["source"],
            names=tuple(facts["names"]),
            **{key: self.arrays[f"{name}/{key}"] for key in _DECISION_ARRAYS},
        )
        data, sizes = self.arrays[f"{name}/object"], self.arrays[f"{name}/function_sizes"]
        return Compiled(data.tobytes(), facts["size"], sizes, log, 0.0)
