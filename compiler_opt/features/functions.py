"""The features of a function, from which a network chooses its passes (cpp/traits.cpp)."""

from __future__ import annotations

from compiler_opt.features.spec import Feature, Source

_WHOLE = (
    "instructions arguments loop_depth largest_block thumb1 arm riscv aarch64 x86 wasm before_link "
    "in_link cxx"
)
_PER_HUNDRED_INSTRUCTIONS = (
    "blocks loops in_loops calls calls_in_loops indirect_calls repeated_calls call_arguments "
    "memory_calls landing_pads globals globals_in_loops distinct_globals large_constants "
    "constants_in_loops invariants_in_loops phis phi_constants selects branches cases dead_ends "
    "loads stores variables addresses casts comparisons sums products quotients bitwise floating "
    "wide narrow long_lived"
)

FUNCTION_FEATURES = (
    *(Feature(name, Source.PLUGIN) for name in _WHOLE.split()),
    *(Feature(name, Source.PLUGIN, "float32") for name in _PER_HUNDRED_INSTRUCTIONS.split()),
)
INSTRUCTIONS = 0  # its column
