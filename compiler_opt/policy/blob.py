"""A policy as the bytes that the plugin (toolchain/cpp/model.cpp) and the launcher read.

These bytes are only ever read by a program built from the same sources, so they have no version.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import Feature, Source, require_computable
from compiler_opt.policy.census import Census
from compiler_opt.policy.dense import Network
from compiler_opt.policy.passes import Passes
from compiler_opt.policy.policy import (
    LLVM_GROWTH_LIMIT,
    MAX_FRAME_GROWTH,
    NO_FRAME_BOUND,
    Override,
    Policy,
)
from compiler_opt.toolchain.decisions import LINK_PREFIX, PHASES, Phase, edge_key, name_key
from compiler_opt.toolchain.knobs import ACTIONS, STAGES, parse_knob

_OVERRIDE = np.dtype([("key", "<u8"), ("fingerprint", "<u4"), ("inline", "<u4")])
_KNOB_ROW = np.dtype([("key", "<u8"), ("fingerprint", "<u4"), ("knob", "<u4")])
_NO_PROGRAM = 0xFFFFFFFF
_LLVM_RECURSIVE_LIMIT = 1024  # its default, which the launcher never raises
COMPILE_PHASES: tuple[Phase, ...] = ("no-lto", "thin-pre-link", "full-pre-link")
_MODES = (None, "heuristic", "network", "defer")


def encode(
    policy: Policy | None,
    log_also: Sequence[Feature] = (),
    *,
    cold_only: bool = False,
) -> bytes:
    """The model for `policy`, or for LLVM's heuristic.

    The plugin computes the features that the policy uses and those of `log_also`; LLVM's own are
    always logged. `cold_only` is for the heuristic, as a policy says so itself.
    """
    cold_only = policy.cold_only if policy else cold_only
    knows_phases = policy is None or policy.phases is not None
    bound = policy.max_frame_growth if policy else MAX_FRAME_GROWTH
    require_computable((*(policy.used if policy else ()), *log_also))
    parts = [
        _number(knows_phases),
        *(_number(_MODES.index(policy.mode(p) if policy else "heuristic")) for p in PHASES),
        _number(policy.link_round if policy else False),
        _number(cold_only),
        _number(policy.rules if policy else True),
        _array(np.array(sorted(map(name_key, policy.placed if policy else ())), "<u8")),
        _number(policy.growth_limit if policy else LLVM_GROWTH_LIMIT),
        _number(bound),
        encode_network(policy, log_also),
    ]

    def path(source: str) -> str:
        return source if knows_phases else source.removeprefix(LINK_PREFIX)

    census = policy.census if policy else Census()
    parts += [_number(len(census.programs)), *map(_array, census.programs)]
    programs = {path(source): program for source, program in census.sources.items()}
    overrides: dict[str, list[Override]] = {source: [] for source in programs}
    for source, tuned in policy.overrides.items() if policy else ():
        overrides.setdefault(path(source), []).extend(tuned)
    parts.append(_number(len(overrides)))
    for source in sorted(overrides):
        parts += [_text(source), _number(programs.get(source, _NO_PROGRAM))]
        parts.append(_array(_override_table(overrides[source], exact=not knows_phases)))
    # Hot code keeps its passes, and the plugin cannot tell it from cold code after the inliner.
    parts.append(encode_passes(policy.passes if policy and not cold_only else None))
    return b"".join(parts)


def encode_passes(passes: Passes | None) -> bytes:
    """The decisions on passes (`PassPolicy` in toolchain/cpp/knobs.h)."""
    if passes is None:
        return _number(False)
    chooser = passes.network.chooser() if passes.network else None
    chosen = chooser.chooses if chooser else ()
    knobs = sorted({*passes.everywhere, *chosen}.union(*passes.entries.values()))
    index = {knob: position for position, knob in enumerate(knobs)}
    parts = [*map(_number, (True, passes.survey, passes.trusted, len(knobs)))]
    for text, knob in zip(knobs, map(parse_knob, knobs), strict=True):
        stage = STAGES.index("code" if knob.stage == "build" else knob.stage)
        parts += map(_number, (stage, ACTIONS.index(knob.action), knob.instance))
        name, _, value = knob.in_llvm.partition("=")
        parts += map(_text, (name, value, text))
    rows = [
        (name_key(function.name), function.fingerprint, position)
        for function, own in passes.entries.items()
        for position in sorted(index[knob] for knob in own) or [len(knobs)]
    ]
    parts.append(_array(np.array([index[knob] for knob in sorted(passes.everywhere)], "<u4")))
    parts.append(_array(np.array(sorted(rows), _KNOB_ROW)))
    parts.append(_array(np.array([index[knob] for knob in chosen], "<u4")))
    return b"".join([*parts, encode_network(chooser)])


def encode_network(policy: Network | None, log_also: Sequence[Feature] = ()) -> bytes:
    """The inputs and the layers alone (toolchain/cpp/network.h)."""
    used = policy.used if policy else ()
    names = {feature.name for feature in used}
    extra = [f for f in log_also if f.name not in names and f.source is not Source.LLVM]
    parts = [_number(len(used) + len(extra))]
    for feature in (*used, *extra):
        parts += [_text(feature.name), _number(feature.width), _number(feature.name in names)]
        if policy and feature.name in names:
            s = policy.scalings[feature.name]
            parts += map(_floats, (s.edges, s.levels, [s.low, s.high, s.mean, s.gain]))

    layers = policy.layers if policy else ()
    parts.append(_number(len(layers)))
    for layer in layers:
        parts += [_number(len(layer.kernel)), _floats(layer.kernel), _floats(layer.bias)]
    return b"".join(parts)


def encode_for_launcher(policy: Policy) -> bytes:
    """What the launcher holds (export/deployment/launcher/main.cpp).

    It sees frames only once a unit is compiled, and must then give up the whole unit if one grew
    too much. LLVM's limits on a callee's frame make that rare.
    """
    if policy.cold_only:
        raise CompilerOptError(
            "a launcher cannot apply a cold-only policy: it is not told which callers are cold",
            "compiler-opt plugin POLICY --out policy.so",
        )
    options = []
    if policy.growth_limit != LLVM_GROWTH_LIMIT:
        options.append(f"-ml-advisor-size-increase-threshold={policy.growth_limit}")
    if (bound := policy.max_frame_growth) != NO_FRAME_BOUND:
        # A recursive function gets nothing up to the default bound: one variable on the stack can
        # turn tail recursion into real recursion.
        in_recursion = min(max(bound - MAX_FRAME_GROWTH, 0) // 4, _LLVM_RECURSIVE_LIMIT)
        options.append(f"-inline-max-stacksize={bound}")
        options.append(f"-recursive-inline-max-stacksize={in_recursion}")
    # It cannot see an LTO link. Only a policy with phases was trained, and so checked, on one.
    phases = COMPILE_PHASES[:1] if policy.phases is None else COMPILE_PHASES
    decides = [phase in phases and policy.mode(phase) == "network" for phase in COMPILE_PHASES]
    parts = [*map(_number, decides), _number(bound), _number(len(options)), *map(_text, options)]
    return b"".join([*parts, encode_network(policy if any(decides) else None)])


def encode_forced(overrides: Iterable[Override], more: Sequence[NDArray[Any]] = ()) -> bytes:
    """Overrides for one compile, or for every module of one link. They precede the policy's own.

    `more` are from `keyed`. Of the entries that fit a call, the plugin takes the last.
    """
    table = np.concatenate([_override_table(overrides, exact=False), *more])
    return table[np.argsort(table["key"], kind="stable")].tobytes()


def keyed(
    callers: NDArray[Any], callees: NDArray[Any], fingerprints: NDArray[Any], inline: NDArray[Any]
) -> NDArray[Any]:
    """Overrides for functions whose name keys are known."""
    table = np.zeros(len(inline), _OVERRIDE)
    table["key"] = edge_key(callers, callees)
    table["fingerprint"], table["inline"] = fingerprints, inline
    return table


def encode_skipped(discarded: Mapping[int, bool]) -> bytes:
    """By name key: the functions that need no machine code (`Skip` in toolchain/cpp/model.h)."""
    return np.array(sorted(discarded.items()), "<u8").tobytes()


def _override_table(overrides: Iterable[Override], exact: bool) -> NDArray[Any]:
    """Statics of one name share a key, so an edge has a row for each fingerprint. The last wins."""
    edges: dict[int, dict[int, bool]] = {}
    for o in overrides:
        caller = 0 if o.caller is None else name_key(o.caller, exact=exact)
        rows = edges.setdefault(edge_key(caller, name_key(o.callee, exact=exact)), {})
        rows.pop(o.fingerprint, None)
        rows[o.fingerprint] = o.inline
    return np.array([(k, *row) for k in sorted(edges) for row in edges[k].items()], _OVERRIDE)


def _number(value: int) -> bytes:
    return int(value).to_bytes(8, "little")


def _array(items: NDArray[Any]) -> bytes:
    return _number(items.size) + items.tobytes() + bytes(-items.nbytes % 8)


def _floats(values: Any) -> bytes:
    return _array(np.asarray(values, "<f4"))


def _text(text: str) -> bytes:
    return _array(np.frombuffer(text.encode(errors="surrogateescape"), np.uint8))
