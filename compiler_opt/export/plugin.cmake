# Written by `compiler-opt plugin`.
#
# Keep it beside @PLUGIN@. Including it applies the policy to the targets of the including
# directory and of those below it. To choose the targets, set a list first:
#
#   set(COMPILER_OPT_TARGETS my_program my_library)
#   include(path/to/this/file)

if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "compiler-opt: ${CMAKE_CURRENT_LIST_FILE} needs CMake 3.19 or later.")
endif()
cmake_policy(VERSION 3.19...3.25)

function(_compiler_opt_require_clang original major)
  foreach(language C CXX)
    set(compiler "${CMAKE_${language}_COMPILER_ID} ${CMAKE_${language}_COMPILER_VERSION}")
    if(CMAKE_${language}_COMPILER_LOADED AND NOT compiler MATCHES "^Clang ${major}\\.")
      message(FATAL_ERROR
        "compiler-opt: the plugin is for Clang ${major}, but the ${language} compiler is "
        "${compiler}.\nFix: configure with Clang ${major}, or run\n"
        "  compiler-opt plugin POLICY --clang THIS_CLANG --out ${original}")
    endif()
  endforeach()
endfunction()

function(_compiler_opt_targets_below directory out)
  get_directory_property(targets DIRECTORY "${directory}" BUILDSYSTEM_TARGETS)
  get_directory_property(children DIRECTORY "${directory}" SUBDIRECTORIES)
  foreach(child IN LISTS children)
    _compiler_opt_targets_below("${child}" more)
    list(APPEND targets ${more})
  endforeach()
  set(${out} ${targets} PARENT_SCOPE)
endfunction()

# The target's compile options and those that it inherits, with generator expressions unevaluated.
function(_compiler_opt_options target out)
  get_property(options TARGET ${target} PROPERTY COMPILE_OPTIONS)
  get_property(flags TARGET ${target} PROPERTY COMPILE_FLAGS)
  get_property(pending TARGET ${target} PROPERTY LINK_LIBRARIES)
  set(seen "")
  while(pending)
    list(POP_FRONT pending library)
    string(REGEX REPLACE "^\\$<BUILD_INTERFACE:(.*)>$" "\\1" library "${library}")
    if(TARGET "${library}" AND NOT library IN_LIST seen)
      list(APPEND seen ${library})
      get_property(inherited TARGET ${library} PROPERTY INTERFACE_COMPILE_OPTIONS)
      get_property(further TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
      list(APPEND options ${inherited})
      list(APPEND pending ${further})
    endif()
  endwhile()
  string(REPLACE ";" " " options "${options} ${flags}")
  set(${out} "${options}" PARENT_SCOPE)
endfunction()

# A generator expression: 1 if the target is built with a flag that matches, wherever it was set.
function(_compiler_opt_has_flag target pattern kinds out)
  get_target_property(directory ${target} SOURCE_DIR)
  _compiler_opt_options(${target} options)
  set(tests 0)
  if(options MATCHES "${pattern}")
    set(tests "$<BOOL:$<FILTER:$<1:${options}>,INCLUDE,${pattern}>>")
  endif()
  foreach(config "" ${CMAKE_BUILD_TYPE} ${CMAKE_CONFIGURATION_TYPES})
    set(suffix "")
    set(when 1)
    if(config)
      string(TOUPPER "_${config}" suffix)
      set(when "$<CONFIG:${config}>")
    endif()
    foreach(kind IN LISTS kinds)
      get_directory_property(flags DIRECTORY "${directory}" DEFINITION CMAKE_${kind}_FLAGS${suffix})
      if(flags MATCHES "${pattern}")
        string(APPEND tests ",${when}")
      endif()
    endforeach()
  endforeach()
  set(${out} "$<OR:${tests}>" PARENT_SCOPE)
endfunction()

function(_compiler_opt_apply_to target plugin digest)
  _compiler_opt_has_flag(${target} "-flto" "C;CXX" by_flag)
  set(property "$<TARGET_PROPERTY:${target},INTERPROCEDURAL_OPTIMIZATION")
  set(lto "$<OR:${by_flag},$<BOOL:${property}>>,$<BOOL:${property}_$<UPPER_CASE:$<CONFIG>>>>>")

  # With LTO a policy is trained on the link's inlining, after the heuristic's at compile time.
  target_compile_options(${target} PRIVATE
    "$<$<AND:$<COMPILE_LANGUAGE:C,CXX>,$<NOT:${lto}>>:-fpass-plugin=${plugin}>")

  # Only lld loads plugins. Its ThinLTO cache ignores them, but its key holds the -mllvm options:
  # this one seeds a generator that no default pass uses.
  string(SUBSTRING "${digest}" 0 15 seed)
  math(EXPR seed "0x${seed}")
  _compiler_opt_has_flag(${target} "-fuse-ld=|--ld-path=" "C;CXX;EXE_LINKER" chose_linker)
  set(link
    "$<$<AND:${lto},$<NOT:${chose_linker}>>:-fuse-ld=lld>"
    "$<${lto}:SHELL:-Xlinker \"--load-pass-plugin=${plugin}\">"
    "$<${lto}:LINKER:-mllvm=-rng-seed=${seed}>")
  get_target_property(type ${target} TYPE)
  if(type MATCHES "^(STATIC|OBJECT)_LIBRARY$")
    # Its bitcode becomes machine code in whatever links it.
    list(TRANSFORM link REPLACE "(.+)" "$<BUILD_INTERFACE:\\1>")
    target_link_options(${target} INTERFACE ${link})
  else()
    target_link_options(${target} BEFORE PRIVATE ${link})
  endif()
endfunction()

function(_compiler_opt_apply original major)
  if(NOT EXISTS "${original}")
    message(FATAL_ERROR "compiler-opt: ${original} is missing. Keep it beside its CMake module.")
  endif()
  _compiler_opt_require_clang("${original}" ${major})

  # The build loads a copy named by its contents. A new policy thus changes every command line,
  # which build tools and compiler caches all notice.
  file(SHA256 "${original}" digest)
  string(SUBSTRING "${digest}" 0 16 digest)
  set(plugin "${CMAKE_BINARY_DIR}/compiler-opt/policy-${digest}.so")
  configure_file("${original}" "${plugin}" COPYONLY)

  set(targets ${ARGN})
  if(NOT targets)
    _compiler_opt_targets_below("${CMAKE_CURRENT_SOURCE_DIR}" targets)
  endif()
  foreach(target IN LISTS targets)
    if(NOT TARGET ${target})
      message(FATAL_ERROR "compiler-opt: COMPILER_OPT_TARGETS names ${target}, which is no target.")
    endif()
    get_target_property(aliased ${target} ALIASED_TARGET)
    if(aliased)
      set(target ${aliased})
    endif()
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(EXECUTABLE|(STATIC|SHARED|MODULE|OBJECT)_LIBRARY)$")
      # Of two policies, the one included further down, or else first, keeps the target.
      get_target_property(taken ${target} COMPILER_OPT_PLUGIN)
      if(NOT taken)
        set_property(TARGET ${target} PROPERTY COMPILER_OPT_PLUGIN "${plugin}")
        _compiler_opt_apply_to(${target} "${plugin}" ${digest})
        message(STATUS "compiler-opt: ${target} uses ${original}")
      endif()
    endif()
  endforeach()
endfunction()

# At the end of the directory, when its targets and their flags are all known.
cmake_language(EVAL CODE "cmake_language(DEFER CALL _compiler_opt_apply
  [==[${CMAKE_CURRENT_LIST_DIR}/@PLUGIN@]==] @LLVM_MAJOR@ ${COMPILER_OPT_TARGETS})")
