"""A policy on disk: a folder with `policy.json` and `arrays.npz`.

`policy.json` has these keys:

    format_version     The oldest that holds the policy. 2 adds the four keys from
                       `max_frame_growth` on, and 3 those after them.
    features           The inputs in order, each with `name`, `source` (llvm, plugin or census),
                       `dtype` and `shape`.
    unused             Features declared to have no effect. They have no rows in the first layer.
    layers             How many dense layers there are. All but the last are rectified.
    follows_heuristic  If true, the plugin asks LLVM in place of the network.
    growth_limit       The factor by which a module's IR may grow before LLVM stops inlining.
    census             `programs`, their number, and `sources`, each source file's program.
    overrides          Tuned decisions, by source file (see sources.py): `caller` (null for any),
                       `callee`, `inline`, and the callee's `fingerprint` (0 for any). In a policy
                       with phases, those of an LTO link have `link:` before the file, which for
                       full LTO is `ld-temp.o`; a name also stands for its renamings `NAME.N`.
    provenance         The settings and versions that made it, and the metrics of cloning.
    max_frame_growth   The bound on a frame's growth, in bytes. Default 256.
    phases             Who decides in each of `no-lto`, `thin-pre-link`, `thin-link`,
                       `full-pre-link` and `full-link`. Tuned decisions come first, and the other
                       calls go to the `network`, to the `heuristic`, or with `defer` to the link.
                       LLVM has a phase that is not listed. Default null: the policy decides
                       wherever it is loaded.
    link_round         Whether the plugin adds its round to a full LTO link. Default false.
    cold_only          Whether it decides only in cold functions. Left out when false.
    placed             The functions in which LLVM's choices stand: those that the link places
                       apart, and those blamed for a violation. Default none.
    passes             `everywhere`, the knobs of the whole build; `entries`, each with `function`,
                       `fingerprint`, `knobs` and the bytes `saved` in trials; and `network`, with
                       `features`, `unused` and `layers` as above, and the knobs that it `chooses`
                       and `ranks` (see passes.py). Default none.

`arrays.npz` is never pickled, and has these arrays:

    vocabulary/FEATURE  Its sorted quantiles.
    kernel/N, bias/N    Layer N. The first kernel has two rows for each value of each used feature:
                        its quantile, from -1 to 1, then its standardised logarithm (scaling.py).
                        A call is inlined if the last layer's one output is above zero.
    census/N            Program N: `key` (the first 8 bytes of the name's MD5, little-endian),
                        `modules`, `calls`, `pinned` and `fold_class`.
    passes/...          The vocabulary and layers of the network for passes.
"""

from __future__ import annotations

import dataclasses
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import Feature, Source
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy.census import FACTS, Census
from compiler_opt.policy.dense import Layer, Network
from compiler_opt.policy.passes import Function, Passes, PassNetwork
from compiler_opt.policy.policy import (
    LLVM_GROWTH_LIMIT,
    MAX_FRAME_GROWTH,
    NO_FRAME_BOUND,
    Mode,
    Override,
    Policy,
)
from compiler_opt.policy.sources import anonymous
from compiler_opt.policy.versions import FAMILIES, shipped_policies
from compiler_opt.toolchain.decisions import PHASES, Phase

FORMAT_VERSION = 3
DESCRIPTION = "policy.json"
_ARRAYS = "arrays.npz"
_PASSES = "passes/"  # starts the names of the second network's arrays
SHIPPED = {kind: shipped_policies()[name] for kind, name in FAMILIES.items()}  # the newest of each
_RESTORE = "restore the folder from a copy, or train the policy again"


class _Feature(msgspec.Struct):
    name: files.Word
    source: Source
    dtype: Annotated[str, msgspec.Meta(pattern=r"^(u?int(8|16|32|64)|float(32|64))$")]
    shape: tuple[files.Positive, ...]


class _Census(msgspec.Struct):
    programs: files.Count
    sources: dict[str, files.Count]


class _Override(msgspec.Struct, forbid_unknown_fields=True):
    caller: str | None
    callee: str
    inline: bool
    fingerprint: files.Count = 0


class _PassNetwork(msgspec.Struct):
    features: list[_Feature]
    unused: frozenset[str]
    layers: files.Positive
    chooses: tuple[str, ...]
    ranks: tuple[str, ...]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    function: str
    fingerprint: files.Count
    knobs: frozenset[str]
    saved: int = 0


class _Passes(msgspec.Struct, forbid_unknown_fields=True):
    network: _PassNetwork | None = None
    everywhere: frozenset[str] = frozenset()
    entries: tuple[_Entry, ...] = ()


class _Description(msgspec.Struct):
    """What policy.json holds."""

    format_version: files.Positive
    features: list[_Feature]
    unused: frozenset[str]
    layers: files.Positive
    follows_heuristic: bool
    provenance: dict[str, Any]
    census: _Census
    overrides: dict[str, list[_Override]]
    growth_limit: files.Positive = LLVM_GROWTH_LIMIT
    # From format 2 on.
    max_frame_growth: Annotated[int, msgspec.Meta(ge=0, le=NO_FRAME_BOUND)] = MAX_FRAME_GROWTH
    phases: dict[Phase, Mode] | None = None
    link_round: bool = False
    cold_only: bool = False
    # From format 3 on.
    placed: frozenset[str] = frozenset()
    passes: _Passes | None = None


def policy_folder(name: files.StrPath) -> Path:
    """The folder that a path, or the name of a shipped policy, stands for."""
    path = Path(name)
    if (shipped := shipped_policies().get(str(name))) and not (path / DESCRIPTION).exists():
        return shipped
    if not (path / DESCRIPTION).exists() and (path / "policy" / DESCRIPTION).exists():
        return path / "policy"  # the folder of a run
    return path


def stored_at(policy: object) -> Path | None:
    """The folder that a policy argument names, or None if it is no name."""
    return policy_folder(policy) if isinstance(policy, str | os.PathLike) else None


def is_policy(name: files.StrPath) -> bool:
    return (policy_folder(name) / DESCRIPTION).is_file()


def load_policy(name: files.StrPath | Policy) -> Policy:
    """The policy that a path or a shipped name stands for. A Policy stands for itself."""
    if isinstance(name, Policy):
        return name
    folder = policy_folder(name)
    if not is_policy(name):
        raise CompilerOptError(
            f"{folder} is not a policy: "
            + (f"it has no {DESCRIPTION}" if folder.exists() else "it does not exist"),
            "give a policy folder such as RUN/policy, or one of "
            + ", ".join(f"`{shipped}`" for shipped in sorted(shipped_policies())),
        )
    description = files.load(folder / DESCRIPTION, _Description, _RESTORE, FORMAT_VERSION)
    try:
        return _assemble(description, load_arrays(folder / _ARRAYS, _RESTORE))
    except (KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise CompilerOptError(f"the policy in {folder} is damaged: {cause}", _RESTORE) from None


def save_policy(policy: Policy, folder: files.StrPath, *, force: bool = False) -> None:
    """Writes the policy as users commit it: without the names of their folders."""
    description, arrays = to_data(anonymous(policy))
    with rule.new_folder(folder, kinds.POLICY, force) as partial:
        files.write_json(partial / DESCRIPTION, description | kinds.POLICY.as_json)
        save_arrays(partial / _ARRAYS, arrays, level=6)


def save_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], level: int = 0) -> None:
    """Writes an .npz file, compressed at zlib's `level`.

    On a full disk np.savez leaves its archive open, which later prints a traceback.
    """
    method = zipfile.ZIP_DEFLATED if level else zipfile.ZIP_STORED
    with (
        files.new_file(path) as partial,
        zipfile.ZipFile(partial, "w", method, compresslevel=level) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_arrays(path: Path, fix: str) -> dict[str, NDArray[Any]]:
    """The arrays of an .npz file. Pickled ones are refused."""
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                raise ValueError("it is not an .npz file")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise CompilerOptError(f"cannot read {path}: {cause}", fix) from None


def to_data(policy: Policy) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The policy as JSON and named arrays, in the oldest format that can hold it.

    Stored runs know their starting policy by a digest of this, so format 1 must stay as it is.
    """
    description: dict[str, Any] = {
        "format_version": 1,
        **_describe(policy),
        "follows_heuristic": policy.follows_heuristic,
        "growth_limit": policy.growth_limit,
        "provenance": dict(policy.provenance),
        "census": {"programs": len(policy.census.programs), "sources": dict(policy.census.sources)},
        "overrides": {
            source: [dataclasses.asdict(override) for override in overrides]
            for source, overrides in policy.overrides.items()
        },
    }
    phases = policy.phases
    bound = policy.max_frame_growth
    if phases is not None or policy.link_round or policy.cold_only or bound != MAX_FRAME_GROWTH:
        description |= {
            "format_version": 2,
            "max_frame_growth": bound,
            "phases": None if phases is None else {p: phases[p] for p in PHASES if p in phases},
            "link_round": policy.link_round,
        }
    if policy.cold_only:
        description["cold_only"] = True
    if policy.placed:
        description |= {"format_version": 3, "placed": sorted(policy.placed)}
    arrays = _arrays_of(policy)
    if policy.passes:
        description |= {"format_version": 3, "passes": _describe_passes(policy.passes)}
        arrays |= _arrays_of(policy.passes.network, _PASSES) if policy.passes.network else {}
    arrays |= {f"census/{index}": facts for index, facts in enumerate(policy.census.programs)}
    return description, arrays


def _describe(network: Network) -> dict[str, Any]:
    return {
        "features": [
            {"name": f.name, "source": f.source.value, "dtype": f.dtype, "shape": list(f.shape)}
            for f in network.features
        ],
        "unused": sorted(network.unused),
        "layers": len(network.layers),
    }


def _describe_passes(passes: Passes) -> dict[str, Any]:
    network = passes.network
    return {
        "network": network
        and {**_describe(network), "chooses": list(network.chooses), "ranks": list(network.ranks)},
        "everywhere": sorted(passes.everywhere),
        "entries": [
            {
                "function": function.name,
                "fingerprint": function.fingerprint,
                "knobs": sorted(knobs),
                "saved": passes.saved.get(function, 0),
            }
            for function, knobs in sorted(passes.entries.items())
        ],
    }


def _arrays_of(network: Network, prefix: str = "") -> dict[str, NDArray[Any]]:
    arrays = {f"vocabulary/{name}": quantiles for name, quantiles in network.vocabulary.items()}
    for index, layer in enumerate(network.layers):
        arrays |= {f"kernel/{index}": layer.kernel, f"bias/{index}": layer.bias}
    return {prefix + name: array for name, array in arrays.items()}


def from_data(description: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Policy:
    """The inverse of `to_data`."""
    stored = files.decode(description, _Description, "a stored policy", _RESTORE, FORMAT_VERSION)
    return _assemble(stored, arrays)


def _network(
    stored: _Description | _PassNetwork, arrays: Mapping[str, NDArray[Any]], prefix: str = ""
) -> Network:
    def floats(name: str) -> NDArray[np.float32]:
        if not np.isfinite(array := arrays[prefix + name]).all():
            raise ValueError(f"{prefix}{name} holds a value that is not finite")
        return array.astype(np.float32)

    return Network(
        features=tuple(Feature(f.name, f.source, f.dtype, f.shape) for f in stored.features),
        vocabulary={
            f.name: np.sort(floats(f"vocabulary/{f.name}"), axis=None)
            for f in stored.features
            if np.size(arrays.get(f"{prefix}vocabulary/{f.name}", ()))
        },
        layers=tuple(
            Layer(floats(f"kernel/{i}"), floats(f"bias/{i}")) for i in range(stored.layers)
        ),
        unused=stored.unused,
    )


def _passes(stored: _Passes, arrays: Mapping[str, NDArray[Any]]) -> Passes:
    network = None
    if given := stored.network:
        dense = _network(given, arrays, _PASSES)
        network = PassNetwork(**vars(dense), chooses=given.chooses, ranks=given.ranks)
    entries = {Function(e.function, e.fingerprint): e.knobs for e in stored.entries}
    saved = {Function(e.function, e.fingerprint): e.saved for e in stored.entries}
    return Passes(network, entries, stored.everywhere, saved)


def _assemble(stored: _Description, arrays: Mapping[str, NDArray[Any]]) -> Policy:
    census = stored.census
    if max(census.sources.values(), default=-1) >= census.programs:
        raise ValueError("the census gives a source a program that it does not have")
    return Policy(
        **vars(_network(stored, arrays)),
        follows_heuristic=stored.follows_heuristic,
        census=Census(
            tuple(arrays[f"census/{i}"].astype(FACTS) for i in range(census.programs)),
            census.sources,
        ),
        overrides={
            source: tuple(Override(*msgspec.structs.astuple(entry)) for entry in entries)
            for source, entries in stored.overrides.items()
        },
        provenance=stored.provenance,
        growth_limit=stored.growth_limit,
        max_frame_growth=stored.max_frame_growth,
        phases=stored.phases,
        link_round=stored.link_round,
        cold_only=stored.cold_only,
        placed=stored.placed,
        passes=_passes(stored.passes, arrays) if stored.passes else None,
    )
