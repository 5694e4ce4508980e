"""Makes with clang and lld what a build's own commands make with GCC and its linker.

compiler-opt extracts with these functions and copies this package beside the launcher
`clang-for-gcc`, so that a build gets the code that was measured. It must therefore need nothing
but the standard library of Python 3.8.
"""
