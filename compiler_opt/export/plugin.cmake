# @MARK@.
#
# Keep it beside @PLUGIN@. Including it applies the policy to the targets of the including
# directory and of those below it. To choose the targets, set a list first:
#
#   set(COMPILER_OPT_TARGETS my_program my_library)
#   include(path/to/this/file)
#
# It evaluates none of the project's options. What depends on them is left to a launcher, which
# sees each command as it is run.

if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "compiler-opt: ${CMAKE_CURRENT_LIST_FILE} needs CMake 3.19 or later.")
endif()

# A function keeps the CMake policies under which it was defined. The project's stay as they are.
cmake_policy(PUSH)
cmake_policy(VERSION 3.19...3.25)

# Sets `out` to what is wrong with the project's compilers, or to nothing.
function(_compiler_opt_misfit wanted out)
  set(${out} "" PARENT_SCOPE)
  foreach(language C CXX)
    set(compiler "${CMAKE_${language}_COMPILER_ID} ${CMAKE_${language}_COMPILER_VERSION}")
    if(CMAKE_${language}_COMPILER_LOADED AND NOT compiler MATCHES "^(${wanted})")
      set(${out} "the ${language} compiler is ${compiler}" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

@TARGETS@
# Sets `out` to the words after it, as text for a shell in a rule of the generator.
function(_compiler_opt_shell out)
  set(text "")
  foreach(word IN LISTS ARGN)
    string(REPLACE "'" "'\\''" word "${word}")
    string(APPEND text "'${word}' ")
  endforeach()
  set(${out} "${text}" PARENT_SCOPE)
endfunction()

# Puts `launcher` in front of a target's COMPILE or LINK commands, and of any launcher there.
function(_compiler_opt_launch_first target step launcher)
  if(CMAKE_GENERATOR MATCHES "Ninja" OR step STREQUAL "COMPILE")  # link.txt is not read by Make
    string(REPLACE "$" "$$" launcher "${launcher}")
  endif()
  get_property(behind TARGET ${target} PROPERTY RULE_LAUNCH_${step})
  set_property(TARGET ${target} PROPERTY RULE_LAUNCH_${step} "${launcher}${behind}")
endfunction()

# Bitcode becomes machine code in whatever links it, so a library's policy reaches that link. Any
# name among a target's libraries counts, whatever generator expression it stands in.
function(_compiler_opt_link target)
  set(pending ${target})
  set(seen "")
  while(NOT "${pending}" STREQUAL "")
    list(POP_FRONT pending part)
    if(TARGET "${part}" AND NOT part IN_LIST seen)
      list(APPEND seen ${part})
      get_property(type TARGET ${part} PROPERTY TYPE)
      get_property(launcher TARGET ${part} PROPERTY COMPILER_OPT_LINK_LAUNCHER)
      if(launcher AND (part STREQUAL target OR type MATCHES "^(STATIC|OBJECT)_LIBRARY$"))
        _compiler_opt_launch_first(${target} LINK "${launcher}")
        return()
      endif()
      foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES SOURCES)
        get_property(text TARGET ${part} PROPERTY ${property})
        if(property STREQUAL "SOURCES")
          string(REGEX MATCHALL "TARGET_OBJECTS:[^>]*" text "${text}")
        endif()
        string(REGEX MATCHALL "[A-Za-z0-9_.+-]+(::[A-Za-z0-9_.+-]+)*" names "${text}")
        list(APPEND pending ${names})
      endforeach()
    endif()
  endwhile()
endfunction()

# An ExternalProject is configured later, by a command that is fixed by now. So its cache is given
# a file to include, and it is built again whenever that file changes.
function(_compiler_opt_external target)
  get_property(module GLOBAL PROPERTY COMPILER_OPT_EXTERNAL_MODULE)
  get_property(folder TARGET ${target} PROPERTY _EP_BINARY_DIR)
  get_property(stamps TARGET ${target} PROPERTY _EP_STAMP_DIR)
  get_property(has_own_command TARGET ${target} PROPERTY _EP_CONFIGURE_COMMAND SET)
  get_property(in_source TARGET ${target} PROPERTY _EP_BUILD_IN_SOURCE)
  if(NOT module OR NOT folder)
    return()
  elseif(has_own_command OR in_source)
    message(STATUS "compiler-opt: the external project ${target} needs the policy's flags from you")
    return()
  endif()
  set(included "${folder}/compiler-opt.cmake")
  set(before "")
  if(EXISTS "${included}")
    file(READ "${included}" before)
  else()
    file(APPEND "${folder}/CMakeCache.txt" "CMAKE_PROJECT_INCLUDE_BEFORE:FILEPATH=${included}\n")
  endif()
  if(NOT before STREQUAL module)
    file(WRITE "${included}" "${module}")
    file(REMOVE "${stamps}/${target}-build")
  endif()
  message(STATUS "compiler-opt: the external project ${target} uses the policy, if its compiler fits")
endfunction()

function(_compiler_opt_finish)
  _compiler_opt_targets_below("${CMAKE_SOURCE_DIR}" targets)
  foreach(target IN LISTS targets)
    get_property(type TARGET ${target} PROPERTY TYPE)
    get_property(launcher TARGET ${target} PROPERTY COMPILER_OPT_COMPILE_LAUNCHER)
    if(launcher)
      _compiler_opt_launch_first(${target} COMPILE "${launcher}")
    endif()
    if(type MATCHES "^(EXE|SHARED|MODULE)")
      _compiler_opt_link(${target})
    elseif(type STREQUAL "UTILITY")
      _compiler_opt_external(${target})
    endif()
  endforeach()
endfunction()

# `route` says how the policy reaches a compile:
#   FLAG        by -fpass-plugin.
#   LINK_ONLY   likewise, but not under LTO, since it was trained on the link alone.
#   TRANSLATED  by with-clang/clang-for-gcc, if `adapt` or `run` has left that beside this file.
#               It makes each command what they measured.
function(_compiler_opt_use module name major route)
  get_filename_component(folder "${module}" DIRECTORY)
  set(original "${folder}/${name}")
  set(parts "${original}")
  set(wanted "Clang ${major}\\.")
  set(translator "${folder}/with-clang/clang-for-gcc")
  if(name STREQUAL "policy.so" AND EXISTS "${translator}")
    set(route TRANSLATED)
    list(APPEND parts "${translator}.json")
    string(APPEND wanted "|GNU")
  endif()
  set(digests "")
  foreach(part IN LISTS parts)
    if(NOT EXISTS "${part}")
      message(FATAL_ERROR "compiler-opt: ${part} is missing. Keep it beside its CMake module.")
    endif()
    file(SHA256 "${part}" digest)
    string(APPEND digests ${digest})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${part}")
  endforeach()
  _compiler_opt_misfit("${wanted}" misfit)
  if(misfit AND COMPILER_OPT_EXTERNAL)
    return()
  elseif(misfit)
    message(FATAL_ERROR
      "compiler-opt: the plugin is for Clang ${major}, but ${misfit}.\n"
      "Fix: configure with Clang ${major}, or run `compiler-opt adapt` on this build.")
  endif()

  # The build loads a copy named by its contents. A new policy thus changes every command line,
  # which build tools and compiler caches all notice.
  string(SHA256 digest "${digests}")
  string(SUBSTRING "${digest}" 0 15 digest)
  set(plugin "${CMAKE_BINARY_DIR}/compiler-opt/policy-${digest}.so")
  configure_file("${original}" "${plugin}" COPYONLY)

  set(compile "")
  if(route STREQUAL "TRANSLATED")
    _compiler_opt_shell(link python3 "${translator}" "-fpass-plugin=${plugin}"
      "--compiler=${CMAKE_C_COMPILER}" "--compiler=${CMAKE_CXX_COMPILER}"
      "--compiler=${CMAKE_ASM_COMPILER}")
    set(compile "${link}")
    set(flag "-DCOMPILER_OPT_POLICY=0x${digest}")  # Make notices new flags, but no new launcher
  else()
    set(script "${CMAKE_BINARY_DIR}/compiler-opt/launch-${digest}.sh")
    file(WRITE "${script}" [==[
@LAUNCH@]==])
    math(EXPR seed "0x${digest}")
    set(settings "--load-pass-plugin=${plugin}" "--cc=${CMAKE_C_COMPILER}"
      "--cxx=${CMAKE_CXX_COMPILER}" ${major} ${seed} --)
    _compiler_opt_shell(link sh "${script}" link ${settings})
    if(route STREQUAL "LINK_ONLY")
      _compiler_opt_shell(compile sh "${script}" compile ${settings})
    endif()
    string(REPLACE ">" "$<ANGLE-R>" flag "-fpass-plugin=${plugin}")
  endif()

  _compiler_opt_take_targets("${original}" targets ${ARGN})
  foreach(target IN LISTS targets)
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C,CXX>:${flag}>")
    set_target_properties(${target} PROPERTIES
      COMPILER_OPT_COMPILE_LAUNCHER "${compile}" COMPILER_OPT_LINK_LAUNCHER "${link}")
  endforeach()
  if(NOT ARGN AND CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    set_property(GLOBAL PROPERTY COMPILER_OPT_EXTERNAL_MODULE
      "set(COMPILER_OPT_EXTERNAL ${digest}-policy)\ninclude([==[${module}]==] OPTIONAL)\n")
  endif()

  # Last of all, since a later target may link one of these, and the project may yet set a launcher.
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CANCEL_CALL compiler_opt_finish)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" ID compiler_opt_finish
    CALL _compiler_opt_finish)
endfunction()

# At the end of the directory, when its targets are all known.
cmake_language(EVAL CODE "cmake_language(DEFER CALL _compiler_opt_use
  [==[${CMAKE_CURRENT_LIST_FILE}]==] [==[@PLUGIN@]==] @LLVM_MAJOR@ @ROUTE@ ${COMPILER_OPT_TARGETS})")
cmake_policy(POP)
