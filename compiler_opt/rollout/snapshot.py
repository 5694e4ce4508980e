"""What one build of a corpus looked like, kept for the report.

RUN/baseline.npz records the heuristic's build, and RUN/best.npz the best policy's. Each is a NumPy
archive without pickles:

    header     The bytes of a JSON object: `format_version` (1); `modules` in link order (`project`,
               `name`, `bytes`, `decisions`, `inlined`); `names`, the symbols; and `features`, the
               columns of `sample`.
    functions  A row for each definition: `module` and `name` (indices), `local`, `body` (equal for
               aliases), `bytes`, and `folded`, the number of functions at its address.
    calls      A row for each decision: `module`, `caller`, `callee` (indices), `inlined`, and
               `forced` if it was stored by name. Empty if the decisions came through the channel.
    sample     The features of up to 2,000 decisions, evenly spread. Empty for the heuristic.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.storage import load_arrays, save_arrays
from compiler_opt.rollout.build import Build, logs_of
from compiler_opt.rollout.size_map import WHOLE_PROGRAM, LinkInput, function_ids
from compiler_opt.toolchain.decisions import Decisions
from compiler_opt.toolchain.readers import read_sizes

FORMAT_VERSION = 1
BASELINE = "baseline.npz"
BEST = "best.npz"
SAMPLE_ROWS = 2000

FUNCTION = np.dtype(
    [
        ("module", "<u4"),  # index into the modules
        ("name", "<u4"),  # index into the names
        ("local", "?"),
        ("body", "<u4"),  # equal, within a module, for aliases of one function
        ("bytes", "<u4"),
        ("folded", "<u4"),  # how many functions share its bytes in the binary, itself included
    ]
)
CALL = np.dtype(
    [
        ("module", "<u4"),
        ("caller", "<u4"),  # index into the names
        ("callee", "<u4"),
        ("inlined", "?"),
        ("forced", "?"),  # decided by name, not by the network
    ]
)


@dataclass(frozen=True)
class ModuleSize:
    project: str
    name: str
    bytes: int
    decisions: int
    inlined: int


@dataclass(frozen=True, eq=False)
class Snapshot:
    modules: tuple[ModuleSize, ...]  # in link order
    names: tuple[str, ...]
    functions: NDArray[Any]  # of FUNCTION
    calls: NDArray[Any]  # of CALL; empty when the decisions had no names
    features: tuple[str, ...]  # of `sample`
    sample: NDArray[np.float32]  # [decisions, columns], evenly spread over the build


class _Header(TypedDict):
    modules: tuple[ModuleSize, ...]
    names: tuple[str, ...]
    features: tuple[str, ...]


def save_snapshot(path: files.StrPath, builds: Sequence[Build], policy: Policy | None) -> None:
    """Records `builds`, which were compiled under `policy` or, for None, the heuristic."""
    snapshot = take_snapshot(builds, policy)
    header = {
        "format_version": FORMAT_VERSION,
        "modules": [vars(module) for module in snapshot.modules],
        "names": snapshot.names,
        "features": snapshot.features,
    }
    arrays = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "functions": snapshot.functions,
        "calls": snapshot.calls,
        "sample": snapshot.sample,
    }
    save_arrays(Path(path), arrays, level=1)


def load_snapshot(path: Path) -> Snapshot:
    fix = "restore it from a copy, or delete it to get a report without its details"
    arrays = load_arrays(path, fix)
    try:
        data = json.loads(arrays["header"].tobytes())
        header = files.decode(data, _Header, path, fix, FORMAT_VERSION)
        sample = arrays["sample"].astype(np.float32)
        snapshot = Snapshot(
            functions=arrays["functions"], calls=arrays["calls"], sample=sample, **header
        )
        _require_consistent(snapshot)
    except (KeyError, TypeError, ValueError) as error:
        raise CompilerOptError(f"{path} is damaged ({error})", fix) from None
    return snapshot


def _require_consistent(snapshot: Snapshot) -> None:
    functions, calls = snapshot.functions, snapshot.calls
    layout = (functions.dtype, functions.ndim, calls.dtype, calls.ndim, snapshot.sample.ndim)
    if layout != (FUNCTION, 1, CALL, 1, 2):
        raise ValueError("an array has the wrong type or shape")
    for indices, table in (
        ((functions["module"], calls["module"]), snapshot.modules),
        ((functions["name"], calls["caller"], calls["callee"]), snapshot.names),
    ):
        if (np.concatenate(indices) >= len(table)).any():
            raise ValueError("an index is out of range")


def take_snapshot(builds: Sequence[Build], policy: Policy | None = None) -> Snapshot:
    """With the `policy` that decided in `builds`, it also holds a sample of that one's inputs."""
    modules: list[ModuleSize] = []
    names: dict[str, int] = {}
    functions, calls = [np.zeros(0, FUNCTION)], [np.zeros(0, CALL)]

    def record(build: Build, name: str, size: int, logs: Sequence[Decisions]) -> None:
        calls.extend(_calls(log, len(modules), names) for log in logs if log.names)
        decided, inlined = sum(map(len, logs)), sum(int(log.sites["done"].sum()) for log in logs)
        modules.append(ModuleSize(build.project.name, name, size, decided, inlined))

    for build in builds:
        for position, compiled in enumerate(build.compiled):
            if compiled.size:
                given = LinkInput(
                    read_sizes(compiled.object_file), compiled.function_sizes, build.scope(position)
                )
                functions.append(_functions(build, given, len(modules), names))
            own = [] if compiled.decisions is None else [compiled.decisions]
            record(build, build.project.modules[position].name, compiled.size, own)
        for link, linked in build.linked.items():
            if link.lto:  # what it made of all its bitcode stands as one more module
                made = [read_sizes(data) for data in linked.lto_objects]
                bodies = 0
                for code in made:
                    sizes = code.function_sizes()
                    sizes["body"] += bodies  # or those of different objects would pass for aliases
                    bodies += len(sizes)
                    given = LinkInput(code, sizes, WHOLE_PROGRAM)
                    functions.append(_functions(build, given, len(modules), names))
                size, in_link = (
                    sum(code.text_bytes() for code in made),
                    build.link_logs.get(link, ()),
                )
                record(build, f"{link.artefact} (LTO)", size, in_link)
    features = tuple(policy.used_names) if policy else ()
    return Snapshot(
        modules=tuple(modules),
        names=tuple(names),
        functions=np.concatenate(functions),
        calls=np.concatenate(calls),
        features=features,
        sample=_sample(logs_of(builds), features),
    )


def _functions(build: Build, given: LinkInput, module: int, names: dict[str, int]) -> NDArray[Any]:
    """The functions of one object that the links kept."""
    sizes = given.function_sizes
    rows = np.zeros(len(sizes), FUNCTION)
    rows["module"] = module
    for field in ("local", "body", "bytes"):
        rows[field] = sizes[field]
    # The plugin knows a function by its name less the suffix that ThinLTO adds.
    symbols = (s.name.partition(b".llvm.")[0] for s in given.code.functions())
    rows["name"] = [
        names.setdefault(symbol.decode(errors="surrogateescape"), len(names)) for symbol in symbols
    ]
    ids = function_ids(sizes, given.module).tolist()
    rows["folded"] = [build.sizes.fold_counts.get(function, 0) for function in ids]
    return rows[np.flatnonzero(rows["folded"])]


def _calls(log: Decisions, module: int, names: dict[str, int]) -> NDArray[Any]:
    index = np.array([names.setdefault(name, len(names)) for name in log.names], np.uint32)
    rows = np.zeros(len(log), CALL)
    rows["module"] = module
    rows["caller"], rows["callee"] = index[log.sites["caller"]], index[log.sites["callee"]]
    rows["inlined"], rows["forced"] = log.sites["done"], log.sites["forced"]
    return rows


def _sample(logs: Sequence[Decisions], features: Sequence[str]) -> NDArray[np.float32]:
    total = sum(map(len, logs))
    if not (features and total):
        return np.zeros((0, 0), np.float32)
    chosen = np.zeros(total, bool)
    chosen[np.linspace(0, total - 1, min(total, SAMPLE_ROWS)).astype(int)] = True
    masks = np.split(chosen, np.cumsum([len(log) for log in logs])[:-1])
    return np.concatenate(
        [log.select(features)[mask] for log, mask in zip(logs, masks, strict=True) if mask.any()]
    )
