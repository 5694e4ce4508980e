"""A policy as the bytes that the plugin reads (toolchain/cpp/model.cpp).

These bytes are only ever read by a plugin built from the same sources, so they have no version.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.spec import Feature, Source, require_computable
from compiler_opt.policy.census import Census
from compiler_opt.policy.policy import LLVM_GROWTH_LIMIT, Override, Policy
from compiler_opt.toolchain.decisions import edge_key, name_key

_OVERRIDE = np.dtype([("key", "<u8"), ("fingerprint", "<u4"), ("inline", "<u4")])
_NO_PROGRAM = 0xFFFFFFFF


def encode(
    policy: Policy | None, log_also: Sequence[Feature] = (), census: Census | None = None
) -> bytes:
    """The model for `policy`, or for LLVM's heuristic.

    The plugin computes the features that the policy uses and those of `log_also`; LLVM's own are
    always logged. `census` stands in for the policy's.
    """
    used = policy.used if policy else ()
    names = {feature.name for feature in used}
    extra = [f for f in log_also if f.name not in names and f.source is not Source.LLVM]
    require_computable((*used, *extra))
    parts = [
        _number(policy is None or policy.follows_heuristic),
        _number(policy.growth_limit if policy else LLVM_GROWTH_LIMIT),
        _number(len(used) + len(extra)),
    ]
    for feature in (*used, *extra):
        parts += [_text(feature.name), _number(feature.width), _number(feature.name in names)]
        if policy and feature.name in names:
            s = policy.scalings[feature.name]
            parts += map(_floats, (s.edges, s.levels, [s.low, s.high, s.mean, s.gain]))

    layers = policy.layers if policy else ()
    parts.append(_number(len(layers)))
    for layer in layers:
        parts += [_number(len(layer.kernel)), _floats(layer.kernel), _floats(layer.bias)]

    census = census or (policy.census if policy else Census())
    parts += [_number(len(census.programs)), *map(_array, census.programs)]
    overrides = policy.overrides if policy else {}
    sources = sorted({*census.sources, *overrides})
    parts.append(_number(len(sources)))
    for source in sources:
        parts += [_text(source), _number(census.sources.get(source, _NO_PROGRAM))]
        parts.append(_array(_override_table(overrides.get(source, ()))))
    return b"".join(parts)


def encode_forced(overrides: Iterable[Override]) -> bytes:
    """Overrides for one compile. They come before the policy's own."""
    return _override_table(overrides).tobytes()


def _override_table(overrides: Iterable[Override]) -> NDArray[Any]:
    by_key = {
        edge_key(0 if o.caller is None else name_key(o.caller), name_key(o.callee)): o
        for o in overrides
    }
    return np.array(
        [(k, by_key[k].fingerprint, by_key[k].inline) for k in sorted(by_key)], _OVERRIDE
    )


def _number(value: int) -> bytes:
    return int(value).to_bytes(8, "little")


def _array(items: NDArray[Any]) -> bytes:
    return _number(items.size) + items.tobytes() + bytes(-items.nbytes % 8)


def _floats(values: Any) -> bytes:
    return _array(np.asarray(values, "<f4"))


def _text(text: str) -> bytes:
    return _array(np.frombuffer(text.encode(errors="surrogateescape"), np.uint8))
