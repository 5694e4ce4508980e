# @MARK@.
#
# Keep it beside @LAUNCHER@. Including it applies the policy to the targets of the including
# directory and of those below it. To choose the targets, set a list first:
#
#   set(COMPILER_OPT_TARGETS my_program my_library)
#   include(path/to/this/file)

if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "compiler-opt: ${CMAKE_CURRENT_LIST_FILE} needs CMake 3.19 or later.")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.19...3.25)

function(_compiler_opt_launch_with target launcher digest)
  foreach(language C CXX)
    # A launcher that is there already, such as ccache, goes behind this one.
    get_property(behind TARGET ${target} PROPERTY ${language}_COMPILER_LAUNCHER)
    set_property(TARGET ${target} PROPERTY ${language}_COMPILER_LAUNCHER "${launcher}" ${behind})
  endforeach()
  # Make recompiles when the flags change, but not when the launcher does.
  target_compile_definitions(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:C,CXX>:COMPILER_OPT_POLICY=0x${digest}>")
endfunction()

function(_compiler_opt_launch launcher)
  if(NOT EXISTS "${launcher}")
    message(FATAL_ERROR "compiler-opt: ${launcher} is missing. Keep it beside its CMake module.")
  elseif(NOT CMAKE_GENERATOR MATCHES "Makefiles|Ninja")
    message(FATAL_ERROR "compiler-opt: the generator ${CMAKE_GENERATOR} runs no compiler launcher.")
  endif()
  foreach(language C CXX)
    set(compiler "${CMAKE_${language}_COMPILER_ID}")
    if(CMAKE_${language}_COMPILER_LOADED AND NOT compiler MATCHES "Clang|LLVM")
      message(FATAL_ERROR "compiler-opt: the launcher needs a clang, but the ${language} compiler "
        "is ${compiler}.\nFix: configure with a clang.")
    endif()
  endforeach()
  file(SHA256 "${launcher}" digest)
  string(SUBSTRING "${digest}" 0 16 digest)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${launcher}")
  _compiler_opt_take_targets("${launcher}" targets ${ARGN})
  foreach(target IN LISTS targets)
    _compiler_opt_launch_with(${target} "${launcher}" ${digest})
  endforeach()
endfunction()

@TARGETS@
# At the end of the directory, when its targets are all known.
cmake_language(EVAL CODE "cmake_language(DEFER CALL _compiler_opt_launch
  [==[${CMAKE_CURRENT_LIST_DIR}/@LAUNCHER@]==] ${COMPILER_OPT_TARGETS})")
cmake_policy(POP)
