"""Takes the census of a program: what no single compile can know about its shared functions."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.call_graph import CallGraph
from compiler_opt.corpus.format import Project
from compiler_opt.policy.census import FACTS, Census
from compiler_opt.policy.sources import finder
from compiler_opt.rollout.build import Build
from compiler_opt.toolchain import process
from compiler_opt.toolchain.decisions import Decisions, name_key
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.readers import read_sizes

_MOST = 0xFFFF
_FILES_PER_COMMAND = 200
_COLUMNS = {
    "modules": "modules",
    "calls": "program_calls",
    "pinned": "is_pinned",
    "fold_class": "fold_class",
}


def take_census(graphs: Sequence[CallGraph]) -> Census:
    """The census of these programs, each given as a whole build under the heuristic."""
    sources: dict[str, int] = {}
    for index, graph in enumerate(graphs):
        for log in graph.logs:
            sources.setdefault(log.source, index)
    return Census(tuple(map(_facts, graphs)), sources)


def _facts(graph: CallGraph) -> NDArray[Any]:
    # Functions that fold are one function to the linker, as callers and as callees.
    edges: dict[tuple[int, int], int] = {}
    modules = len(graph.build.compiled)  # later logs are of LTO links, which see them all again
    for ids, log in zip(graph.ids, graph.logs[:modules], strict=False):
        in_module = collections.Counter(map(tuple, ids[log.first_calls].tolist()))
        for (caller, callee), count in in_module.items():
            edge = (graph.fold_class[caller][0], graph.fold_class[callee][0])
            if graph.is_live(caller):
                edges[edge] = max(count, edges.get(edge, 0))
    calls: collections.Counter[int] = collections.Counter()
    for (_, callee), count in edges.items():
        calls[callee] += count
    pinned = {graph.fold_class[function][0] for function in graph.pinned}
    users = _outside_users(graph.build)
    rows = []
    for function, places in graph.places.items():
        module, index = places[0]
        if module < modules and not graph.logs[module].functions["local"][index]:
            fold_class = graph.fold_class[function]
            holders = sum(place[0] < modules for place in places) + users[function]
            counts = (
                holders,
                calls[fold_class[0]] + users[function],
                fold_class[0] in pinned,
                len(fold_class),
            )
            rows.append((function, *(min(count, _MOST) for count in counts)))
    return np.array(sorted(rows), FACTS)


def _outside_users(build: Build) -> collections.Counter[int]:
    """By name key: the modules that refer to a function without defining it.

    A real link discards an external function that has none, once its own module has inlined it.
    """
    objects = (read_sizes(m.object_file) for m in build.compiled if m.size and build.project.links)
    return collections.Counter(name_key(name) for code in objects for name in code.undefined())


def count_definitions(llvm: Llvm, project: Project) -> dict[int, int]:
    """For each function that several modules define, by name key: how many. Compiles nothing."""
    counts: collections.Counter[int] = collections.Counter()
    command = [str(llvm.tool("llvm-nm")), "--defined-only", "--extern-only", "--just-symbol-name"]
    for start in range(0, len(project.modules), _FILES_PER_COMMAND):
        paths = [str(m.bitcode) for m in project.modules[start : start + _FILES_PER_COMMAND]]
        # A file that cannot be read is reported when it is compiled.
        counts.update(map(name_key, process.run([*command, *paths]).stdout.split()))
    return {key: count for key, count in counts.items() if count > 1}


def census_of_definitions(counts: Mapping[int, int]) -> Census:
    """The census of one program that is too large to build whole."""
    return Census((np.array([(k, min(counts[k], _MOST), 0, 0, 0) for k in sorted(counts)], FACTS),))


def with_census(build: Build, census: Census) -> Build:
    """`build`, logged before there was a census, as it would have been logged with this one."""
    compiled = tuple(
        module
        if module.decisions is None
        else dataclasses.replace(module, decisions=informed(module.decisions, census))
        for module in build.compiled
    )
    link_logs = {
        link: [informed(log, census) for log in logs] for link, logs in build.link_logs.items()
    }
    return dataclasses.replace(build, compiled=compiled, link_logs=link_logs)


def informed(log: Decisions, census: Census) -> Decisions:
    """`with_census` for one log. A full LTO link takes its own."""
    source = log.source
    if source not in census.sources and len(census.programs) > 1:  # a stored policy's census
        source = finder(census.sources)(source) or source
    table = census.programs[census.sources.get(source, 0)]
    if not len(table) or log.phase == "full-link":
        return log
    keys = log.functions["key"]
    facts = table[np.minimum(np.searchsorted(table["key"], keys), len(table) - 1)]
    known = (facts["key"] == keys) & (log.functions["local"] == 0)
    starts = np.cumsum([0, *(column.width for column in log.columns)]).tolist()
    at = dict(zip((column.name for column in log.columns), starts, strict=False))
    values = log.values.copy()
    for side in ("caller", "callee"):
        functions = log.sites[side]
        for fact, suffix in _COLUMNS.items():
            if f"{side}_{suffix}" in at:
                rows = known[functions] & (facts[fact][functions] > 0)
                values[rows, at[f"{side}_{suffix}"]] = facts[fact][functions][rows]
    if "callee_is_counted" in at:
        values[(known & (facts["calls"] > 0))[log.sites["callee"]], at["callee_is_counted"]] = 1
    if {"program_balance", "callee_program_calls", "inline_growth"} <= at.keys():
        more_calls = (values - log.values)[:, at["callee_program_calls"]]
        values[:, at["program_balance"]] -= more_calls * values[:, at["inline_growth"]]
    return dataclasses.replace(log, values=values)
