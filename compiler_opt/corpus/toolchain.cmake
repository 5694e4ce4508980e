# Written by `compiler-opt extract`.
#
# The build's own GCC toolchain, with clang compiling the C and C++ that is optimised for size.
# Keep it beside clang-for-gcc, and configure a new build folder with your usual options and:
#
#   -DCMAKE_TOOLCHAIN_FILE=path/to/this/file -DCOMPILER_OPT_PLUGIN=/path/to/policy.so
#
# Without COMPILER_OPT_PLUGIN, clang uses no policy.

@ORIGINAL@

set(COMPILER_OPT_PLUGIN "" CACHE FILEPATH "The plugin with the inlining policy")
set(_compiler_opt_launcher "${CMAKE_CURRENT_LIST_DIR}/clang-for-gcc")
if(COMPILER_OPT_PLUGIN)
  list(APPEND _compiler_opt_launcher "-fpass-plugin=${COMPILER_OPT_PLUGIN}")
endif()

# The project's checks of the compiler must come out as they do with GCC.
get_property(_compiler_opt_checking GLOBAL PROPERTY IN_TRY_COMPILE)
if(NOT _compiler_opt_checking)
  set(CMAKE_C_COMPILER_LAUNCHER ${_compiler_opt_launcher})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${_compiler_opt_launcher})
  set(CMAKE_C_LINKER_LAUNCHER ${_compiler_opt_launcher})
  set(CMAKE_CXX_LINKER_LAUNCHER ${_compiler_opt_launcher})
endif()
