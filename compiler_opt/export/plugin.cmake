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

# A function keeps the CMake policies under which it was defined. The project's stay as they are.
cmake_policy(PUSH)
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

@TARGETS@
# The targets that a target links, directly or not, and the flags that are listed among them.
function(_compiler_opt_libraries target out_targets out_flags)
  get_property(pending TARGET ${target} PROPERTY LINK_LIBRARIES)
  set(seen "")
  set(flags "")
  while(NOT "${pending}" STREQUAL "")
    list(POP_FRONT pending library)
    string(REGEX REPLACE "^(\\$<(BUILD_INTERFACE|LINK_ONLY):)+([^>]*)>+$" "\\3" library "${library}")
    if(library MATCHES "^-[^>]*$")
      list(APPEND flags "${library}")
    elseif(TARGET "${library}" AND NOT library IN_LIST seen)
      list(APPEND seen ${library})
      get_property(further TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
      list(APPEND pending ${further})
    endif()
  endwhile()
  set(${out_targets} "${seen}" PARENT_SCOPE)
  set(${out_flags} "${flags}" PARENT_SCOPE)
endfunction()

# The words of a target's COMPILE or LINK command that can match, in their order there, with
# generator expressions unevaluated. `kinds` names the CMAKE_<kind>_FLAGS that apply.
function(_compiler_opt_words target step kinds pattern out)
  get_target_property(directory ${target} SOURCE_DIR)
  get_directory_property(configs DIRECTORY "${directory}" DEFINITION CMAKE_CONFIGURATION_TYPES)
  get_directory_property(chosen DIRECTORY "${directory}" DEFINITION CMAKE_BUILD_TYPE)
  list(APPEND configs ${chosen})
  if(NOT configs)
    set(configs _)
  endif()
  set(words "")
  foreach(config IN LISTS configs)
    string(TOUPPER "${config}" suffix)
    set(flags "")
    foreach(kind IN LISTS kinds)
      foreach(name CMAKE_${kind}_FLAGS CMAKE_${kind}_FLAGS_${suffix})
        get_directory_property(more DIRECTORY "${directory}" DEFINITION ${name})
        string(APPEND flags " ${more}")
      endforeach()
    endforeach()
    string(REGEX MATCHALL "(${pattern})[^ \t\">]*" flags "${flags}")
    get_property(ipo TARGET ${target} PROPERTY INTERPROCEDURAL_OPTIMIZATION_${suffix})
    if("${ipo}" STREQUAL "")
      get_property(ipo TARGET ${target} PROPERTY INTERPROCEDURAL_OPTIMIZATION)
    endif()
    if(ipo AND "-flto" MATCHES "${pattern}")
      list(APPEND flags "$<$<TARGET_POLICY:CMP0069>:-flto>")
    endif()
    if(flags AND NOT config STREQUAL "_")
      set(flags "$<$<CONFIG:${config}>:${flags}>")
    endif()
    string(APPEND words "${flags};")
  endforeach()

  _compiler_opt_libraries(${target} libraries listed)
  get_property(flags TARGET ${target} PROPERTY ${step}_FLAGS)
  get_property(options TARGET ${target} PROPERTY ${step}_OPTIONS)
  foreach(library IN LISTS libraries)
    get_property(inherited TARGET ${library} PROPERTY INTERFACE_${step}_OPTIONS)
    string(APPEND options ";${inherited}")
  endforeach()
  if(step STREQUAL "LINK")
    get_property(linker TARGET ${target} PROPERTY LINKER_TYPE)
    if(linker AND NOT linker STREQUAL "DEFAULT")
      string(TOLOWER "-fuse-ld=${linker} ${flags}" flags)
    endif()
    string(APPEND options ";${listed}")
  endif()
  if("${flags} ${options}" MATCHES "${pattern}")
    string(APPEND words "${flags};$<REMOVE_DUPLICATES:$<1:${options}>>")
  endif()
  string(REGEX REPLACE "SHELL:|[ \t]+" ";" words "${words}")
  set(${out} "${words}" PARENT_SCOPE)
endfunction()

# A generator expression: 1 if, of the words that match `pattern`, the last starts as `winner` does.
function(_compiler_opt_last_is words pattern winner out)
  set(found "$<JOIN:$<FILTER:$<1:${words}>,INCLUDE,^(${pattern})>,|>")
  set(${out} "$<BOOL:$<FILTER:${found},INCLUDE,(${winner})[^|]*$>>" PARENT_SCOPE)
endfunction()

# A generator expression: 1 if the step uses LTO. It is 0 itself if it cannot.
function(_compiler_opt_lto target step kinds out)
  _compiler_opt_words(${target} ${step} "${kinds}" "-flto|-fno-lto" words)
  set(lto 0)
  if(words MATCHES "-flto")
    _compiler_opt_last_is("${words}" "-flto|-fno-lto" "-flto" lto)
  endif()
  set(${out} "${lto}" PARENT_SCOPE)
endfunction()

function(_compiler_opt_compile target plugin use)
  foreach(language C CXX)
    set(left_to_link 0)
    if(use STREQUAL "LINK_ONLY")
      _compiler_opt_lto(${target} COMPILE ${language} left_to_link)
    endif()
    target_compile_options(${target} PRIVATE
      "$<$<AND:$<COMPILE_LANGUAGE:${language}>,$<NOT:${left_to_link}>>:-fpass-plugin=${plugin}>")
  endforeach()
endfunction()

# Whether a target is WebAssembly: by its flags, else the toolchain's target, else clang's default.
function(_compiler_opt_is_wasm target kind out)
  _compiler_opt_words(${target} LINK "C;CXX;${kind}_LINKER" "-target[= ;]" words)
  set(triple "${CMAKE_C_COMPILER_TARGET}${CMAKE_CXX_COMPILER_TARGET}")
  if(words MATCHES ".*-target[=;]([^;]+)")
    set(triple "${CMAKE_MATCH_1}")
  elseif(NOT triple)
    set(compilers ${CMAKE_C_COMPILER} ${CMAKE_CXX_COMPILER})
    list(POP_FRONT compilers compiler)
    execute_process(COMMAND "${compiler}" -dumpmachine OUTPUT_VARIABLE triple ERROR_QUIET)
  endif()
  string(REGEX MATCH "^wasm" found "${triple}")
  set(${out} "${found}" PARENT_SCOPE)
endfunction()

# Bitcode becomes machine code in whatever links it, so a library's policy reaches that link.
function(_compiler_opt_link target kind)
  _compiler_opt_libraries(${target} libraries listed)
  _compiler_opt_lto(${target} LINK "${kind}_LINKER" lto)
  set(owner "")
  foreach(part ${target} ${libraries})
    get_target_property(type ${part} TYPE)
    get_target_property(imported ${part} IMPORTED)
    if(part STREQUAL target OR (type MATCHES "^(STATIC|OBJECT)_LIBRARY$" AND NOT imported))
      get_target_property(use ${part} COMPILER_OPT_LTO_USE)
      if(use AND NOT owner)
        set(owner ${part})
      endif()
      foreach(language C CXX)
        _compiler_opt_lto(${part} COMPILE ${language} more)
        string(APPEND lto ",${more}")
      endforeach()
    endif()
  endforeach()
  if(NOT owner OR lto MATCHES "^[0,]*$")
    return()
  endif()
  string(REGEX REPLACE "\\$<COMPILE_LANGUAGE:[^>]*>" "1" lto "$<OR:${lto}>")
  get_target_property(plugin ${owner} COMPILER_OPT_PLUGIN)
  get_target_property(use ${owner} COMPILER_OPT_LTO_USE)

  _compiler_opt_is_wasm(${target} ${kind} is_wasm)
  if(is_wasm AND use STREQUAL "EITHER")
    message(STATUS "compiler-opt: wasm-ld loads no plugin, so only ${target}'s compiles use it")
    return()
  elseif(is_wasm)
    message(FATAL_ERROR
      "compiler-opt: this policy needs a part in ${target}'s LTO link, but wasm-ld loads no "
      "plugin.\nFix: make a policy for this build with `compiler-opt run`, or build without LTO.")
  endif()

  # Only lld loads plugins. A linker that the project has named is never replaced.
  set(choice "-fuse-ld=|--ld-path=")
  _compiler_opt_words(${target} LINK "C;CXX;${kind}_LINKER" "${choice}" words)
  _compiler_opt_last_is("${words}" "${choice}" "${choice}" named)
  _compiler_opt_last_is("${words}" "${choice}" "[=/.]lld" is_lld)
  if(NOT words MATCHES "${choice}")
    message(STATUS "compiler-opt: ${target} is linked by lld wherever it uses LTO")
  elseif(NOT words MATCHES "[=/.]lld")
    set(severity FATAL_ERROR)
    if(use STREQUAL "EITHER")
      set(severity WARNING)
    endif()
    message(${severity}
      "compiler-opt: ${target} uses LTO with a linker that cannot load the plugin, so the policy "
      "has no part in its link.\nFix: link it with -fuse-ld=lld.")
  endif()

  # lld's ThinLTO cache ignores plugins, but its key holds the -mllvm options: this one seeds a
  # generator that no default pass uses.
  string(REGEX REPLACE ".*-([0-9a-f]+)[0-9a-f]\\.so$" "0x\\1" seed "${plugin}")
  math(EXPR seed "${seed}")
  set(loads "$<AND:${lto},$<OR:${is_lld},$<NOT:${named}>>>")
  target_link_options(${target} BEFORE PRIVATE
    "$<$<AND:${lto},$<NOT:${named}>>:-fuse-ld=lld>"
    "$<${loads}:SHELL:-Xlinker \"--load-pass-plugin=${plugin}\">"
    "$<${loads}:LINKER:-mllvm=-rng-seed=${seed}>")
endfunction()

function(_compiler_opt_links)
  _compiler_opt_targets_below("${CMAKE_SOURCE_DIR}" targets)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(EXE|SHARED|MODULE)")
      _compiler_opt_link(${target} ${CMAKE_MATCH_1})
    endif()
  endforeach()
endfunction()

# `use` is what the policy needs of an LTO build. EITHER: it helps in the compiles and in the link.
# NEEDS_LINK: its compiles leave inlining to the link. LINK_ONLY: it was trained on the link alone.
function(_compiler_opt_use original major use)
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

  _compiler_opt_take_targets("${original}" targets ${ARGN})
  foreach(target IN LISTS targets)
    set_target_properties(${target} PROPERTIES
      COMPILER_OPT_PLUGIN "${plugin}" COMPILER_OPT_LTO_USE ${use})
    _compiler_opt_compile(${target} "${plugin}" ${use})
  endforeach()

  # Links come last of all, since any later target may link one of these libraries.
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CANCEL_CALL compiler_opt_links)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" ID compiler_opt_links
    CALL _compiler_opt_links)
endfunction()

# At the end of the directory, when its targets and their flags are all known.
cmake_language(EVAL CODE "cmake_language(DEFER CALL _compiler_opt_use
  [==[${CMAKE_CURRENT_LIST_DIR}/@PLUGIN@]==] @LLVM_MAJOR@ @LTO_USE@ ${COMPILER_OPT_TARGETS})")
cmake_policy(POP)
