"""Runs every check on a model that is on disk.

The decisions come from two built-in modules, one C and one C++, and from four modules of the given
corpora, full LTO aside. Up to 1,000 are compared, and scores within 0.0001 of zero are left aside.
A topic that does not apply is reported as skipped, with the reason:

- An extended or tuned policy skips `release mode`. Its network is compiled and compared anyway.
- Another tool's SavedModel has no NumPy or EmitC form, and declares nothing unused.
- An export of format 1 has no EmitC model.
- A TFLite file alone skips `pruning` and `release mode`.
- A clang without development headers skips `release mode`.

For another tool's model, and without headers, the interactive channel stands in for the plugin.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from compiler_opt import progress
from compiler_opt.export.checks import decisions as check_decisions
from compiler_opt.export.checks import inputs as check_inputs
from compiler_opt.export.checks.compiles import Compiles
from compiler_opt.export.checks.emitc import EmitCModel
from compiler_opt.export.checks.findings import CheckError, CheckResult, Finding
from compiler_opt.export.checks.hazards import hazards_in
from compiler_opt.export.deployment import native
from compiler_opt.export.deployment.aot import AotError, compile_aot
from compiler_opt.export.graph import rules
from compiler_opt.export.graph.reach import reach
from compiler_opt.export.graph.read import read_graph
from compiler_opt.features.spec import LLVM_FEATURES
from compiler_opt.policy.foreign import REWRITE, SAVED_MODEL, TFLITE, ForeignPolicy
from compiler_opt.policy.foreign_loading import load_foreign
from compiler_opt.policy.policy import Policy
from compiler_opt.rollout.advisors import advisor_for, channel_advisor
from compiler_opt.toolchain.compile import Advisor
from compiler_opt.toolchain.decisions import Column
from compiler_opt.toolchain.llvm import install_command
from compiler_opt.toolchain.plugin_build import training_plugin

NO_FALLBACK = (
    "This policy follows LLVM's heuristic, and release mode cannot fall back to the heuristic: "
    "there the network makes every decision, and may give larger code than plain -Oz."
)
_FULL_LTO = (
    "The corpus uses full LTO, where LLVM never consults a release-mode model: "
    "those modules were left out, and only the plugin can steer that link."
)
_UNSEEN = (
    "The corpus was not searched for code that depends on how it is inlined: that needs the "
    "plugin, and this clang has no development headers."
)
_NO_AOT = "a TFLite file is not AOT-compiled; check the SavedModel for that"


def verify(
    compiles: Compiles,
    label: str,
    file: Path,
    policy: Policy | None,
    aot: Path,
    stored: Path | None = None,
    emitc: EmitCModel | None = None,
    notes: Sequence[str] = (),
) -> CheckResult:
    """Checks the model `file`, which was made from `policy` if that is known.

    The AOT files are left in the folder `aot`. Those in `stored` must equal them.
    `emitc` is the same model as plain C++, and `notes` go into the result.
    Raises CheckError unless everything passes.
    """
    notes = [*notes, NO_FALLBACK] if policy and policy.follows_heuristic else [*notes]
    notes += [_FULL_LTO] if compiles.has_full_lto else []
    notes += [_UNSEEN] if compiles.modules and not compiles.llvm.has_headers else []
    policy = policy and policy.in_release_mode()
    announced = compiles.compile(compiles.own_modules[0], channel_advisor(None))
    graph, model = read_graph(file), load_foreign(file)
    lite = None if file.name == SAVED_MODEL else model
    if lite is None and file.with_name(TFLITE).exists():
        lite = load_foreign(file.with_name(TFLITE))
    paths = reach(graph)

    kept = None
    pruning = Finding("pruning", "skipped", _NO_AOT)
    if lite is not model:
        try:
            with progress.stage("compiling the model ahead of time"):
                kept = compile_aot(file.parent, aot)
            pruning = check_inputs.pruning(model, kept, paths)
        except AotError as error:
            pruning = Finding("pruning", "failed", error.message, fix="use ops that XLA has")
    if emitc:
        pruning = emitc.pruning(pruning, model.features)
    decisions = announced.result().decisions
    assert decisions is not None
    signature = check_inputs.signature(model, lite, policy, decisions.columns, kept)
    findings = [pruning, check_inputs.effect(model, policy, kept, paths), signature]

    blocker = None
    if signature.status == "failed":
        blocker = Finding("agreement", "skipped", "this clang cannot feed the model")
    elif random := [node.name for node in graph.nodes if node.rule in rules.RANDOM]:
        detail = f"the model draws its decisions at random (in {random[0]}), so builds would vary"
        blocker = Finding("agreement", "failed", detail, fix="use the greedy policy, saved_policy")
    elif stored and kept is not None and (stale := _differing(aot, stored)):
        detail = f"{stale} is not what the SavedModel beside it compiles to"
        blocker = Finding("agreement", "failed", detail, fix=REWRITE)
    if blocker:
        findings += [blocker, Finding("release mode", "skipped", "the model was not run")]
    else:
        with progress.stage("comparing decisions and object files"):
            emitc = emitc if pruning.status == "passed" else None  # else it cannot be fed
            columns = decisions.columns
            findings += _run(compiles, model, lite, emitc, policy, aot, kept, columns, notes)
    hazards = hazards_in(compiles) if compiles.llvm.has_headers else ()
    result = CheckResult(label, compiles.llvm.version, tuple(findings), tuple(notes), hazards)
    if not result.passed:
        raise CheckError(result)
    return result


def _differing(fresh: Path, stored: Path) -> Path | None:
    for name in (native.HEADER, native.OBJECT):
        path = stored / name
        if not path.is_file() or path.read_bytes() != (fresh / name).read_bytes():
            return path
    return None


def _run(
    compiles: Compiles,
    model: ForeignPolicy,
    lite: ForeignPolicy | None,
    emitc: EmitCModel | None,
    policy: Policy | None,
    aot: Path,
    kept: frozenset[str] | None,
    columns: tuple[Column, ...],
    notes: list[str],
) -> list[Finding]:
    llvm, scratch = compiles.llvm, compiles.scratch
    built = (
        None if kept is None else compiles.start(lambda: native.compile_model(llvm, aot, scratch))
    )
    headers_fit = llvm.has_headers and _headers_fit(compiles, model, policy, columns)
    advisor: Advisor = channel_advisor(policy or model)
    if policy and (headers_fit or policy.needs_plugin):
        advisor = advisor_for(llvm, policy)
    recording = check_decisions.Recording(compiles, advisor)
    notes += recording.notes

    votes = {} if lite is model else {"TensorFlow": recording.decisions_of(model)}
    if lite:
        votes["TFLite"] = recording.decisions_of(lite)
    if built and kept is not None:
        feed = recording.feed([feature for feature in model.inputs if feature.name in kept])
        replayer = native.replayer(llvm, built.result(), scratch)
        votes["AOT"] = native.replay(replayer, feed, len(recording.sites))
    if emitc:
        votes["EmitC"] = emitc.decisions(recording, model.features)
    agreement = check_decisions.agreement(recording, policy, votes)

    if built is None:
        why = _NO_AOT if lite is model else "there is no AOT object"
    elif policy and policy.needs_plugin:
        why = "it does not apply: this policy needs the plugin, and cannot be exported"
    elif not llvm.has_headers:
        why = f"it needs LLVM's development headers: {install_command(llvm.major)}"
    elif not headers_fit:
        why = f"the LLVM in {llvm.folder.parent} lacks features that this clang sends"
    else:
        plugin = native.release_plugin(llvm, built.result(), scratch)
        return [
            agreement,
            check_decisions.release_mode(compiles, recording, plugin, policy or model),
        ]
    return [agreement, Finding("release mode", "skipped", why)]


def _headers_fit(
    compiles: Compiles, model: ForeignPolicy, policy: Policy | None, columns: tuple[Column, ...]
) -> bool:
    """Whether a plugin sees the model's features as the channel does. It may not, if a patched
    clang is found beside the headers of a stock one."""
    stock = {Column(f.name, f.dtype, f.width) for f in LLVM_FEATURES}
    wanted = {feature.name for feature in model.features}
    patched = {column for column in columns if column.name in wanted} - stock
    if patched or policy:
        training_plugin(compiles.llvm)  # here, so that its build shows progress
    if not patched:
        return True
    seen = (
        compiles.compile(compiles.own_modules[0], advisor_for(compiles.llvm, None))
        .result()
        .decisions
    )
    return seen is not None and patched <= set(seen.columns)
