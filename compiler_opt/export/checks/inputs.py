"""The checks on a model's inputs: none is pruned, each has an effect, and clang supplies each."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.checks.findings import Finding, by_faults
from compiler_opt.export.graph.reach import Reach
from compiler_opt.features.quantiles import is_constant
from compiler_opt.features.spec import DECISION, NOT_INPUTS, Feature, Source, feature_set
from compiler_opt.policy.foreign import OUTPUT_SPEC, TIME_STEP, ForeignPolicy
from compiler_opt.policy.policy import Policy
from compiler_opt.toolchain.decisions import Column


def pruning(model: ForeignPolicy, kept: frozenset[str], reach: Mapping[str, Reach]) -> Finding:
    faults = {
        f.name: reach[f.name].reason or "TensorFlow's optimiser found that nothing depends on it"
        for f in model.features
        if f.name not in kept
    }
    return by_faults(
        "pruning",
        faults,
        f"AOT compilation kept all {len(model.features)} features",
        "AOT compilation pruned these inputs, so clang would never read them",
        "give each input a vocabulary and a path to the decision (compiler-opt inspect shows them)",
    )


def effect(
    model: ForeignPolicy,
    policy: Policy | None,
    kept: frozenset[str] | None,
    reach: Mapping[str, Reach],
) -> Finding:
    """Checks that each input can change the model's output.

    `kept` names the inputs of the AOT object, if there is one. Pruned ones are reported apart.
    """
    unused = policy.unused if policy else frozenset()
    names = [f.name for f in model.features if kept is None or f.name in kept]
    faults = {n: reach[n].reason or "" for n in names if reach[n].status != "live"}
    if policy:
        constant = (n for n in policy.used_names if is_constant(policy.vocabulary[n]))
        faults |= dict.fromkeys(constant, "its vocabulary is constant")
    declared = sorted(unused.intersection(names))
    return by_faults(
        "effect",
        {name: fault for name, fault in faults.items() if name not in unused},
        f"{len(names) - len(declared)} features can affect the decision"
        + (f"; declared unused: {', '.join(declared)}" if declared else ""),
        "these inputs cannot affect the decision, and are not declared unused",
        "train on code in which they vary, or take them out of the model",
    )


def signature(
    model: ForeignPolicy,
    lite: ForeignPolicy | None,
    policy: Policy | None,
    columns: Sequence[Column],
    kept: frozenset[str] | None,
) -> Finding:
    """Compares the model, its TFLite file and its policy with the spec and with `columns`, which
    a real run announced."""
    faults = collections.defaultdict(list)
    for name, fault in (
        *_against_clang(model, policy, columns),
        *_against_llvm(model, kept),
        *(_against_copy(model, lite.features, "the TFLite file") if lite else ()),
        *(_against_copy(model, policy.used, "the policy", policy.unused) if policy else ()),
        *(_output_spec(lite) if lite else ()),
    ):
        faults[name].append(fault)
    return by_faults(
        "signature",
        faults,
        "names, dtypes and shapes agree between the spec, the model and this clang",
        "the spec, the model and this clang differ",
        "give the clang that the model was trained for (--clang), or train it with this one",
    )


def _typed(feature: Feature) -> str:
    return f"{feature.dtype}{list(feature.shape)}"


def _against_clang(
    model: ForeignPolicy, policy: Policy | None, columns: Sequence[Column]
) -> Iterator[tuple[str, str]]:
    sent = {column.name: column for column in columns}
    spec = {f.name: f for f in feature_set("extended")}
    of_plugin = {f.name for f in policy.features if f.source is not Source.LLVM} if policy else ()
    for feature in model.features:
        name, has = feature.name, f"the model has {_typed(feature)}"
        column, listed = sent.get(name), spec.get(name)
        if name in NOT_INPUTS:
            yield name, "it is a label, which release mode never supplies"
        elif name in of_plugin:
            continue  # the plugin refuses to start without it
        elif column is None:
            if not (policy and name in policy.unused):
                yield name, "this clang does not supply it"
        elif (column.dtype, column.width) != (feature.dtype, feature.width):
            yield name, f"{has}, and clang sends {column.dtype}[{column.width}]"
        elif listed and listed.width == feature.width and listed.shape != feature.shape:
            yield name, f"{has}, and the spec has {_typed(listed)}"


def _against_llvm(model: ForeignPolicy, kept: frozenset[str] | None) -> Iterator[tuple[str, str]]:
    for name in TIME_STEP.keys() & (kept or ()):
        yield name, "the decision depends on it, and release mode leaves it uninitialised"
    for output in model.outputs:
        if output.name == DECISION.name and output.dtype != DECISION.dtype:
            yield (
                output.name,
                f"the model gives {_typed(output)}, and LLVM reads {_typed(DECISION)}",
            )


def _against_copy(
    model: ForeignPolicy,
    features: Sequence[Feature],
    what: str,
    optional: frozenset[str] = frozenset(),
) -> Iterator[tuple[str, str]]:
    ours, theirs = ({f.name: _typed(f) for f in group} for group in (model.features, features))
    for name in sorted((ours.keys() | theirs.keys()) - optional):
        if ours.get(name) != theirs.get(name):
            here, there = (group.get(name, "no such input") for group in (ours, theirs))
            yield name, f"the SavedModel has {here}, and {what} has {there}"


def _output_spec(lite: ForeignPolicy) -> Iterator[tuple[str, str]]:
    """Development mode finds the decision by the first entry of this file."""
    path = Path(lite.path).with_name(OUTPUT_SPEC)
    if not path.exists():
        return
    try:
        entry = files.read_json(path)[0]
        tensor = entry["tensor_spec"]
        found = (entry["logging_name"], f"{tensor['name']}:{tensor['port']}", tensor["type"])
    except CompilerOptError as error:
        yield DECISION.name, error.message
    except (KeyError, IndexError, TypeError):
        yield DECISION.name, f"{path} is not a list of a logging_name and a tensor_spec"
    else:
        if found != (DECISION.name, lite.decision_tensor, "int64_t"):
            wanted = f"{DECISION.name}, {lite.decision_tensor}, int64_t"
            yield DECISION.name, f"{path} has {', '.join(map(str, found))} in place of {wanted}"
