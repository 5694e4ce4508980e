"""A run's state in one file, replaced whole, so that a kill at any moment leaves a good one."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.errors import CompilerOptError
from compiler_opt.policy import storage
from compiler_opt.policy.policy import Policy

FORMAT_VERSION = 2


def digest_policy(policy: Policy) -> str:
    """A hash of all that the policy stores."""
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
