"""The one list of features: it drives traces, vocabularies, networks, exports and checks.

Stored policies rely on what a name means, so a changed feature gets a new name (`SUPERSEDED`).
Values are held as float32, so integers are exact up to 2^24. Some names need a word:

    callee_is_exported          The link must keep the function.
    callee_is_imported          ThinLTO keeps it in another module, and this is a copy.
    callee_live_calls           Its calls from code that this module emits; in a full link, all.
    caller_is_dead              No such code refers to the caller.
    link_balance                The instructions saved by inlining all those calls.
    callee_exported_name_bytes  The length of the name, if a shared library would export it.
    callee_folded_calls         Its calls, were the module's functions of one shape merged.
    folded_balance              The instructions saved by inlining those.
    callee_own_calls            Its calls from functions that no other module has.
    callee_depth                The fewest calls that lead to it from such a function.
    callee_known_scopes         The classes and namespaces in its name that have members here.
    callee_least_home, callee_most_home
                                What share of those members is defined in this module.
    callee_is_counted           The census has counted its calls.
    callee_opcodes              The callee's instructions, counted in 24 classes.

In a full link the census features come from the module itself, which is the whole program.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.settings import SPEC_LINE, FeatureSettings
from compiler_opt.toolchain.settings import PluginSettings

FeatureSet = Literal["llvm", "extended"]


class Source(enum.Enum):
    LLVM = "llvm"  # clang computes it, so release mode has it
    PLUGIN = "plugin"  # toolchain/cpp/features.cpp computes it
    CENSUS = "census"  # the same, from whole-program facts that the policy carries


@dataclass(frozen=True)
class Feature:
    name: str
    source: Source = Source.LLVM
    dtype: str = "int64"
    shape: tuple[int, ...] = (1,)

    @property
    def width(self) -> int:
        return math.prod(self.shape)


# The labels and the reward. A trace holds them, and no policy may read them.
DEFAULT_DECISION = Feature("inlining_default")
DECISION = Feature("inlining_decision")
REWARD = Feature("reward", dtype="float32")
NOT_INPUTS = {feature.name: feature for feature in (DEFAULT_DECISION, DECISION, REWARD)}

LLVM_FEATURES = (
    Feature("sroa_savings"),
    Feature("sroa_losses"),
    Feature("load_elimination"),
    Feature("call_penalty"),
    Feature("call_argument_setup"),
    Feature("load_relative_intrinsic"),
    Feature("lowered_call_arg_setup"),
    Feature("indirect_call_penalty"),
    Feature("jump_table_penalty"),
    Feature("case_cluster_penalty"),
    Feature("switch_default_dest_penalty"),
    Feature("switch_penalty"),
    Feature("unsimplified_common_instructions"),
    Feature("num_loops"),
    Feature("dead_blocks"),
    Feature("simplified_instructions"),
    Feature("constant_args"),
    Feature("constant_offset_ptr_args"),
    Feature("callsite_cost"),
    Feature("cold_cc_penalty"),
    Feature("last_call_to_static_bonus"),
    Feature("is_multiple_blocks"),
    Feature("nested_inlines"),
    Feature("nested_inline_cost_estimate"),
    Feature("threshold"),
    Feature("callee_basic_block_count"),
    Feature("callsite_height"),
    Feature("node_count"),
    Feature("nr_ctant_params"),
    Feature("cost_estimate"),
    Feature("edge_count"),
    Feature("caller_users"),
    Feature("caller_conditionally_executed_blocks"),
    Feature("caller_basic_block_count"),
    Feature("callee_conditionally_executed_blocks"),
    Feature("callee_users"),
    Feature("is_callee_avail_external"),
    Feature("is_caller_avail_external"),
)

PLUGIN_FEATURES = (
    Feature("callee_is_local", Source.PLUGIN),
    Feature("callee_is_discardable", Source.PLUGIN),
    Feature("callee_is_nounwind", Source.PLUGIN),
    Feature("callee_is_noreturn", Source.PLUGIN),
    Feature("callee_is_cxx", Source.PLUGIN),
    Feature("callee_is_std", Source.PLUGIN),
    Feature("callee_is_dtor", Source.PLUGIN),
    Feature("callee_has_inline_hint", Source.PLUGIN),
    Feature("caller_is_local", Source.PLUGIN),
    Feature("caller_is_discardable", Source.PLUGIN),
    Feature("caller_is_nounwind", Source.PLUGIN),
    Feature("caller_is_std", Source.PLUGIN),
    Feature("caller_has_unwind_table", Source.PLUGIN),
    Feature("callee_instructions", Source.PLUGIN),
    Feature("callee_code_size", Source.PLUGIN),
    Feature("callee_arguments", Source.PLUGIN),
    Feature("callee_calls", Source.PLUGIN),
    Feature("callee_call_arguments", Source.PLUGIN),
    Feature("callee_throwing_calls", Source.PLUGIN),
    Feature("callee_indirect_calls", Source.PLUGIN),
    Feature("callee_discardable_calls", Source.PLUGIN),
    Feature("callee_global_operands", Source.PLUGIN),
    Feature("callee_argument_accesses", Source.PLUGIN),
    Feature("callee_argument_escapes", Source.PLUGIN),
    Feature("callee_loads", Source.PLUGIN),
    Feature("callee_stores", Source.PLUGIN),
    Feature("callee_allocas", Source.PLUGIN),
    Feature("callee_landing_pads", Source.PLUGIN),
    Feature("caller_instructions", Source.PLUGIN),
    Feature("caller_calls", Source.PLUGIN),
    Feature("caller_allocas", Source.PLUGIN),
    Feature("caller_landing_pads", Source.PLUGIN),
    Feature("caller_times_grown", Source.PLUGIN),
    Feature("callee_call_sites", Source.PLUGIN),
    Feature("callee_distinct_callers", Source.PLUGIN),
    Feature("callee_other_uses", Source.PLUGIN),
    Feature("callee_first_call_sites", Source.PLUGIN),
    Feature("callee_times_inlined", Source.PLUGIN),
    Feature("callee_times_kept", Source.PLUGIN),
    Feature("callee_twins", Source.PLUGIN),
    Feature("caller_first_call_sites", Source.PLUGIN),
    Feature("caller_other_uses", Source.PLUGIN),
    Feature("caller_twins", Source.PLUGIN),
    Feature("call_is_invoke", Source.PLUGIN),
    Feature("call_result_uses", Source.PLUGIN),
    Feature("call_is_in_tail_position", Source.PLUGIN),
    Feature("call_is_in_cleanup", Source.PLUGIN),
    Feature("call_landing_pad_sharers", Source.PLUGIN),
    Feature("call_forwarded_arguments", Source.PLUGIN),
    Feature("call_stack_arguments", Source.PLUGIN),
    Feature("call_stack_slot_holders", Source.PLUGIN),
    Feature("inline_growth", Source.PLUGIN, "float32"),
    Feature("module_balance", Source.PLUGIN, "float32"),
    Feature("callee_modules", Source.CENSUS),
    Feature("callee_program_calls", Source.CENSUS),
    Feature("callee_is_pinned", Source.CENSUS),
    Feature("callee_fold_class", Source.CENSUS),
    Feature("caller_modules", Source.CENSUS),
    Feature("caller_program_calls", Source.CENSUS),
    Feature("caller_is_pinned", Source.CENSUS),
    Feature("caller_fold_class", Source.CENSUS),
    Feature("program_balance", Source.CENSUS, "float32"),
)

# What mangled names hint about sharing. They serve a policy that has no census.
NAME_FEATURES = (
    Feature("callee_identifiers", Source.PLUGIN),
    Feature("callee_own_identifiers", Source.PLUGIN),
    Feature("caller_own_identifiers", Source.PLUGIN),
    Feature("callee_templates", Source.PLUGIN),
    Feature("caller_templates", Source.PLUGIN),
    Feature("callee_is_reserved", Source.PLUGIN),
    Feature("callee_is_constructor", Source.PLUGIN),
    Feature("callee_is_operator", Source.PLUGIN),
    Feature("call_shared_prefix", Source.PLUGIN),
)

# For LTO builds: the phase, and what a link knows.
LINK_FEATURES = (
    Feature("phase_is_pre_link", Source.PLUGIN),
    Feature("phase_is_link", Source.PLUGIN),
    Feature("phase_is_full_lto", Source.PLUGIN),
    Feature("phase_is_round", Source.PLUGIN),
    Feature("callee_is_exported", Source.PLUGIN),
    Feature("caller_is_exported", Source.PLUGIN),
    Feature("callee_is_imported", Source.PLUGIN),
    Feature("caller_is_imported", Source.PLUGIN),
    Feature("callee_live_calls", Source.PLUGIN),
    Feature("caller_is_dead", Source.PLUGIN),
    Feature("link_balance", Source.PLUGIN, "float32"),
)

# For the shipped policy, which serves builds of every kind, with a census or without.
HEURISTIC = Feature("heuristic_inlines", Source.PLUGIN)  # a clone would only copy this one
GENERAL_FEATURES = (
    Feature("target_is_x86", Source.PLUGIN),
    Feature("target_is_aarch64", Source.PLUGIN),
    Feature("target_is_arm", Source.PLUGIN),
    Feature("target_is_riscv", Source.PLUGIN),
    Feature("target_is_wasm", Source.PLUGIN),
    Feature("caller_is_minsize", Source.PLUGIN),
    Feature("callee_exported_name_bytes", Source.PLUGIN),
    Feature("callee_is_weak", Source.PLUGIN),
    Feature("caller_is_weak", Source.PLUGIN),
    Feature("callee_folded_calls", Source.PLUGIN),
    Feature("caller_folded_calls", Source.PLUGIN),
    Feature("folded_balance", Source.PLUGIN, "float32"),
    Feature("callee_own_calls", Source.PLUGIN),
    Feature("callee_depth", Source.PLUGIN),
    Feature("callee_known_scopes", Source.PLUGIN),
    Feature("callee_least_home", Source.PLUGIN, "float32"),
    Feature("callee_most_home", Source.PLUGIN, "float32"),
    Feature("callee_is_counted", Source.CENSUS),
    HEURISTIC,
)

# For the shipped policy too: a trial inlining (cpp/trial.h), and what a small processor pays for.
MACHINE_FEATURES = (
    Feature("trial_code_size", Source.PLUGIN),
    Feature("trial_calls", Source.PLUGIN),
    Feature("trial_branches", Source.PLUGIN),
    Feature("trial_constant_results", Source.PLUGIN),
    Feature("trial_growth", Source.PLUGIN),
    Feature("trial_balance", Source.PLUGIN),
    Feature("target_is_thumb1", Source.PLUGIN),
    Feature("callee_long_lived", Source.PLUGIN),
    Feature("callee_large_constants", Source.PLUGIN),
    Feature("callee_wide_operations", Source.PLUGIN),
    Feature("caller_long_lived", Source.PLUGIN),
    Feature("caller_phis", Source.PLUGIN),
    Feature("call_result_tests", Source.PLUGIN),
    Feature("call_offset_arguments", Source.PLUGIN),
    Feature("call_shared_arguments", Source.PLUGIN),
)

# By successor. The plugin still computes these, for the stored policies that use them.
SUPERSEDED = {"callee_is_dtor": Feature("callee_is_destructor", Source.PLUGIN)}

# In the extended set only when `Features.optional` names them.
_OPTIONAL = {
    "callee_opcodes": (Feature("callee_opcodes", Source.PLUGIN, shape=(24,)),),
    "names": NAME_FEATURES,
}
OPTIONAL_FEATURES = tuple(feature for group in _OPTIONAL.values() for feature in group)
_COMPUTED = (
    *(*PLUGIN_FEATURES, *OPTIONAL_FEATURES, *LINK_FEATURES),
    *(*GENERAL_FEATURES, *MACHINE_FEATURES, *SUPERSEDED.values()),
)

# LLVM has these, but ml-compiler-opt's spec and vocabularies do not.
NEWER_THAN_ML_COMPILER_OPT = frozenset(
    {"switch_default_dest_penalty", "is_callee_avail_external", "is_caller_avail_external"}
)


def feature_set(name: FeatureSet) -> tuple[Feature, ...]:
    """The inputs of a new policy, under the gin settings in force."""
    if name not in ("llvm", "extended"):
        raise CompilerOptError(f"there is no feature set {name!r}", "use llvm or extended")
    settings = FeatureSettings()
    built_in = {f.name: f for f in (*LLVM_FEATURES, *_COMPUTED)}
    features = {f.name: f for f in (*LLVM_FEATURES, *PLUGIN_FEATURES)}
    features |= {f.name: f for group in settings.optional for f in _OPTIONAL[group]}
    for lines, source in ((settings.clang, Source.LLVM), (settings.plugin, Source.PLUGIN)):
        for feature in (_from_line(line, source) for line in lines):
            # A patched clang may change a feature, or take over one of the plugin's.
            if source is Source.PLUGIN and feature.name in built_in | features:
                raise CompilerOptError(
                    f"Features.plugin has '{feature.name}', which is already a feature",
                    "give yours another name",
                )
            features[feature.name] = feature
    require_inputs(features.values())
    renamed = {old.name: name for name, old in SUPERSEDED.items()}
    without = {renamed.get(name, name) for name in settings.without}
    if unknown := sorted(without - features.keys()):
        raise CompilerOptError(
            f"Features.without names {', '.join(unknown)}, which the spec does not have",
            "see docs/training.md#features",
        )
    chosen = tuple(
        feature
        for feature in features.values()
        if feature.name not in without and (name == "extended" or feature.source is Source.LLVM)
    )
    if not chosen:
        raise CompilerOptError("Features.without leaves no feature", "name fewer")
    return chosen


def _from_line(line: str, source: Source) -> Feature:
    match = SPEC_LINE.fullmatch(line)
    assert match, "FeatureSettings checks its lines"
    name, dtype, width = match.groups()
    # The plugin computes floats; LLVM's own tensors are int64.
    dtype = dtype or ("int64" if source is Source.LLVM else "float32")
    return Feature(name, source, dtype, (int(width or 1),))


def require_computable(features: Iterable[Feature]) -> None:
    """Stops before any compile if the plugin cannot have the code for one of these features."""
    ours = {feature.name for feature in _COMPUTED}
    theirs = [f.name for f in features if f.source is not Source.LLVM and f.name not in ours]
    if theirs and not PluginSettings().sources:
        raise CompilerOptError(
            f"the plugin has no code for the feature(s) {', '.join(theirs)}",
            "give --gin_files the file that sets Plugin.sources; see docs/training.md#features",
        )


def require_inputs(features: Iterable[Feature]) -> None:
    """Stops a label or the reward from becoming an input, which would leak the answer."""
    for feature in features:
        if feature.name in NOT_INPUTS:
            raise CompilerOptError(
                f"'{feature.name}' is a label or the reward, and cannot be an input of a policy",
                "remove it from the features",
            )
