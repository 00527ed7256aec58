# cuda_core_embed_kernels(target SOURCES file.cu... ARCHS arch...
#                         [NAME name] [INCLUDE_DIRS folder...] [DEFINES name[=value]...]
#                         [NVCC_FLAGS flag...] [COMPRESS])
#
# Builds each source into a fatbin, and adds that to the target as data for cucore_code_from_image.
# For scale.cu, the target can include scale_fatbin.h, which declares scale_fatbin and
# scale_fatbin_size. In those names, each byte that C does not allow becomes an underscore. A change
# to the source, or to a header that it includes, rebuilds it.
#
#   ARCHS         as docs/shipping.md describes them
#   NAME          for one source, a name in place of scale_fatbin
#   INCLUDE_DIRS, DEFINES, NVCC_FLAGS
#                 for the kernels, which do not inherit the target's; they take generator expressions
#   COMPRESS      lets nvcc compress the fatbin
#
# nvcc is CUDA_CORE_NVCC, or else the first in a toolkit that the project uses already, under
# CUDA_HOME or CUDA_PATH, on the PATH, and in /usr/local/cuda. CMAKE_CUDA_HOST_COMPILER chooses its
# host compiler.
#
# Paths may have spaces and accents. nvcc cannot take one with $, ` or " in it, nor an include folder
# with ', so those are refused. It splits a flag's value at commas, so in NVCC_FLAGS put a backslash
# before each. With CMake 3.25 and Ninja, a # in a header's path makes its kernel rebuild every time.
#
# The script cuda_core_embed_kernels does the same for make. It is not used here, since Windows has
# no shell to run it. Names that start with _cuda_core are private.

# Functions keep the policies under which they were defined, whatever their caller has set.
cmake_policy(VERSION 3.15...3.25)

function(_cuda_core_refuse)
  string(CONCAT reason ${ARGV})
  message(FATAL_ERROR "cuda_core_embed_kernels: ${reason}")
endfunction()

# Gives nvcc's flags for the images that the architectures ask for.
function(_cuda_core_arch_flags archs result)
  set(flags "")
  set(highest 0)
  foreach(arch IN LISTS archs)
    if(NOT arch MATCHES "^([1-9][0-9][0-9]?[af]?)(-real|-virtual)?$")
      _cuda_core_refuse("\"${arch}\" is not an architecture: write 80, 90a, 90-real or 90-virtual")
    endif()
    set(number "${CMAKE_MATCH_1}")
    if(arch MATCHES "-virtual$")
      list(APPEND flags "-gencode=arch=compute_${number},code=compute_${number}")
    else()
      list(APPEND flags "-gencode=arch=compute_${number},code=sm_${number}")
    endif()
    # PTX for an architecture with a letter does not run on later generations.
    if(arch MATCHES "^[0-9]+$" AND arch GREATER highest)
      set(highest "${arch}")
    endif()
  endforeach()
  if(highest GREATER 0)
    list(APPEND flags "-gencode=arch=compute_${highest},code=compute_${highest}")
  endif()
  list(REMOVE_DUPLICATES flags)
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()

# nvcc hands its paths to a shell without escaping these characters.
function(_cuda_core_check_path path)
  if(path MATCHES "[$`\"]")
    _cuda_core_refuse("nvcc cannot take a path with $, ` or \" in it: ${path}")
  endif()
endfunction()

# Gives nvcc's flags for the folders and definitions. nvcc splits a value at each comma that is not
# quoted or escaped. A generator expression can give any number of values, or none.
function(_cuda_core_preprocessor_flags folders defines result)
  set(flags "")
  foreach(folder IN LISTS folders)
    if(folder MATCHES "\\$<")
      list(APPEND flags "$<$<NOT:$<STREQUAL:${folder},>>:-I\"$<JOIN:${folder},\"$<SEMICOLON>-I\">\">")
      continue()
    endif()
    get_filename_component(folder "${folder}" ABSOLUTE)
    _cuda_core_check_path("${folder}")
    if(folder MATCHES "'")
      _cuda_core_refuse("nvcc cannot take an include folder with ' in it: ${folder}")
    endif()
    list(APPEND flags "-I\"${folder}\"")
  endforeach()
  foreach(define IN LISTS defines)
    if(define MATCHES "\\$<")
      list(APPEND flags "$<$<NOT:$<STREQUAL:${define},>>:-D$<JOIN:${define},$<SEMICOLON>-D>>")
    else()
      string(REPLACE "," "\\," define "${define}")
      list(APPEND flags "-D${define}")
    endif()
  endforeach()
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()

# Gives nvcc and its host compiler. A toolkit that the project uses already comes first.
function(_cuda_core_nvcc_command result)
  get_filename_component(project_toolkit "${CMAKE_CUDA_COMPILER}" DIRECTORY)
  find_program(CUDA_CORE_NVCC nvcc
    HINTS ${project_toolkit} ${CUDAToolkit_BIN_DIR} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda
    PATH_SUFFIXES bin
    DOC "The nvcc that cuda_core_embed_kernels runs")
  if(NOT CUDA_CORE_NVCC)
    _cuda_core_refuse("nvcc was not found: install the CUDA toolkit, or set CUDA_CORE_NVCC to its path")
  elseif(NOT EXISTS "${CUDA_CORE_NVCC}" OR IS_DIRECTORY "${CUDA_CORE_NVCC}")
    _cuda_core_refuse("CUDA_CORE_NVCC is \"${CUDA_CORE_NVCC}\", which is not the path of a program")
  endif()

  set(command "${CUDA_CORE_NVCC}")
  if(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND command -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
  elseif(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
    list(APPEND command -ccbin "${CMAKE_C_COMPILER}")
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
    list(APPEND command -ccbin "${CMAKE_CXX_COMPILER}")
  endif()
  set(${result} "${command}" PARENT_SCOPE)
endfunction()

# Reserves a name in the target. Case is ignored, since some file systems ignore it.
function(_cuda_core_claim_name target name source)
  string(TOLOWER "_cuda_core_source_of_${name}" property)
  get_target_property(other ${target} ${property})
  if(other)
    _cuda_core_refuse("${other} and ${source} would both be called ${name}: "
                      "give one of them a call of its own, with NAME")
  endif()
  set_property(TARGET ${target} PROPERTY ${property} "${source}")
endfunction()

# Adds the rule for one source. nvcc_command has all the flags but those that name files.
function(_cuda_core_embed_source target source name nvcc_command)
  # CMake would silently leave a .c file out of a project that has only C++.
  if(CMAKE_C_COMPILER_LOADED)
    set(extension c)
  elseif(CMAKE_CXX_COMPILER_LOADED)
    set(extension cpp)
  else()
    _cuda_core_refuse("the project must enable the language C or CXX")
  endif()
  get_target_property(target_folder ${target} BINARY_DIR)
  set(folder "${target_folder}/cuda_core_kernels/${target}")
  set(stem "${folder}/${name}")
  set(output "${stem}.${extension}")
  _cuda_core_check_path("${source}")
  _cuda_core_check_path("${output}")

  # The header does not depend on the kernels, so editors find it before the first build, and a
  # changed kernel recompiles nothing that includes it.
  string(MAKE_C_IDENTIFIER "${target}_${name}" symbol)
  file(CONFIGURE OUTPUT "${stem}.h" @ONLY CONTENT [[
/* Generated by cuda_core_embed_kernels. Do not edit. */
#pragma once
#include <stddef.h>

/* The symbols have the target's name in them, so that two libraries can use the same name. */
#define @name@ @symbol@
#define @name@_size @symbol@_size

#ifdef __cplusplus
extern "C" {
#endif
extern const unsigned char *const @name@;
extern const size_t @name@_size;
#ifdef __cplusplus
}
#endif
]])

  # CMake shows a rule only to the targets of the folder that made it, so a target from another
  # folder needs a helper here.
  if(target_folder STREQUAL CMAKE_CURRENT_BINARY_DIR)
    set(builder ${target})
  else()
    set(builder ${target}_${name})
    add_custom_target(${builder} DEPENDS "${output}")
    add_dependencies(${target} ${builder})
    set_source_files_properties("${output}" TARGET_DIRECTORY ${target} PROPERTIES GENERATED TRUE)
  endif()

  # The Makefile generators only ever add to this record of a rule's headers, so a deleted header
  # would run nvcc in every later build. Without the record, they read the depfiles afresh.
  set(header_record "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${builder}.dir/compiler_depend.internal")

  add_custom_command(
    OUTPUT "${output}"
    COMMAND ${nvcc_command} -MD -MT image -MF "${stem}.nvcc.d" -o "${stem}.fatbin" -x cu "${source}"
    COMMAND "${CMAKE_COMMAND}" "-DOUTPUT=${output}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    COMMAND "${CMAKE_COMMAND}" -E rm -f "${header_record}"
    DEPENDS "${source}" "${CUDA_CORE_NVCC}" "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPFILE "${output}.d"
    COMMENT "Building the kernels of ${name}"
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(${target} PRIVATE "${output}")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()

function(_cuda_core_check_target target)
  if(NOT TARGET "${target}")
    _cuda_core_refuse("the first argument must be a target, and \"${target}\" is not one")
  endif()
  get_target_property(type ${target} TYPE)
  get_target_property(imported ${target} IMPORTED)
  get_target_property(aliased ${target} ALIASED_TARGET)
  if(imported OR aliased OR type MATCHES "^(INTERFACE_LIBRARY|UTILITY)$")
    _cuda_core_refuse("${target} compiles no sources of its own, so it cannot hold kernels")
  endif()
endfunction()

function(cuda_core_embed_kernels target)
  if(CMAKE_VERSION VERSION_LESS 3.21)
    _cuda_core_refuse("tracking headers needs CMake 3.21, and this is ${CMAKE_VERSION}")
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg COMPRESS NAME "SOURCES;ARCHS;INCLUDE_DIRS;DEFINES;NVCC_FLAGS")
  _cuda_core_check_target("${target}")
  list(LENGTH arg_SOURCES source_count)
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    list(GET arg_UNPARSED_ARGUMENTS 0 unknown)
    _cuda_core_refuse("unknown argument \"${unknown}\"")
  elseif(source_count EQUAL 0)
    _cuda_core_refuse("SOURCES is needed")
  elseif("${arg_ARCHS}" STREQUAL "")
    _cuda_core_refuse("ARCHS is needed, such as ARCHS 80 90")
  elseif(DEFINED arg_NAME AND source_count GREATER 1)
    _cuda_core_refuse("NAME is for one source, but SOURCES has ${source_count}")
  elseif("NAME" IN_LIST arg_KEYWORDS_MISSING_VALUES
         OR (DEFINED arg_NAME AND NOT arg_NAME MATCHES "^[A-Za-z_][A-Za-z0-9_]*$"))
    _cuda_core_refuse("NAME \"${arg_NAME}\" is not a C identifier")
  endif()

  _cuda_core_arch_flags("${arg_ARCHS}" arch_flags)
  _cuda_core_preprocessor_flags("${arg_INCLUDE_DIRS}" "${arg_DEFINES}" preprocessor_flags)
  _cuda_core_nvcc_command(command)
  list(APPEND command --fatbin ${arch_flags} ${preprocessor_flags} ${arg_NVCC_FLAGS})
  # The library reads parameter counts and required block sizes from the image.
  if(NOT arg_COMPRESS)
    list(APPEND command --no-compress)
  endif()

  foreach(source IN LISTS arg_SOURCES)
    get_filename_component(source "${source}" ABSOLUTE)
    get_source_file_property(generated "${source}" GENERATED)
    if(NOT generated AND NOT EXISTS "${source}")
      _cuda_core_refuse("there is no file ${source}")
    endif()
    if(DEFINED arg_NAME)
      set(name "${arg_NAME}")
    else()
      get_filename_component(base_name "${source}" NAME_WLE)
      string(MAKE_C_IDENTIFIER "${base_name}_fatbin" name)
    endif()
    _cuda_core_claim_name(${target} ${name} "${source}")
    _cuda_core_embed_source(${target} "${source}" ${name} "${command}")
  endforeach()
endfunction()

# ---- At build time, this file is run as a script on what nvcc has written ----

# Words of 8 bytes give the alignment that a fatbin needs, and compile several times as fast as
# single bytes do. A string would be too long for MSVC. Every host that CUDA runs on is
# little-endian.
function(_cuda_core_write_data fatbin name path)
  file(WRITE "${path}"
    "/* Generated by cuda_core_embed_kernels. Do not edit. */\n"
    "#include \"${name}.h\"\n\n"
    "static const unsigned long long ${name}_words[] = {\n")
  file(SIZE "${fatbin}" size)
  math(EXPR last "${size} - 1")
  string(REPEAT "(..)" 8 word)
  string(REPEAT "." 76 line) # This matches four words, each with its 0x and its comma.
  # Replacing takes more than linear time in a long string, so the image is read in pieces.
  set(piece_size 4096)
  foreach(offset RANGE 0 ${last} ${piece_size})
    file(READ "${fatbin}" digits OFFSET ${offset} LIMIT ${piece_size} HEX)
    string(LENGTH "${digits}" length)
    math(EXPR missing "(16 - ${length} % 16) % 16")
    string(REPEAT 0 ${missing} padding)
    string(REGEX REPLACE "${word}" [[0x\8\7\6\5\4\3\2\1,]] words "${digits}${padding}")
    string(REGEX REPLACE "${line}" "\\0\n" lines "${words}")
    file(APPEND "${path}" "${lines}")
  endforeach()
  file(APPEND "${path}"
    "};\n"
    "const unsigned char *const ${name} = (const unsigned char *)${name}_words;\n"
    "const size_t ${name}_size = ${size};\n")
endfunction()

# nvcc escapes only spaces, and not even those in the target.
function(_cuda_core_write_dependencies nvcc_depfile output path)
  file(READ "${nvcc_depfile}" rule)
  string(FIND "${rule}" ":" colon)
  string(SUBSTRING "${rule}" ${colon} -1 prerequisites)
  string(REPLACE " " "\\ " target "${output}")
  string(REPLACE "#" "\\#" rule "${target}${prerequisites}")
  string(REPLACE "$" "$$" rule "${rule}")
  file(WRITE "${path}" "${rule}")
endfunction()

if(CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
  get_filename_component(name "${OUTPUT}" NAME_WLE)
  get_filename_component(folder "${OUTPUT}" DIRECTORY)
  set(stem "${folder}/${name}")
  if(NOT EXISTS "${stem}.fatbin")
    _cuda_core_refuse("nvcc wrote no fatbin for ${name}: check NVCC_FLAGS")
  endif()
  _cuda_core_write_dependencies("${stem}.nvcc.d" "${OUTPUT}" "${OUTPUT}.d")
  # The data is renamed into place, so that it is never seen half-written.
  _cuda_core_write_data("${stem}.fatbin" ${name} "${stem}.tmp")
  file(RENAME "${stem}.tmp" "${OUTPUT}")
  file(REMOVE "${stem}.fatbin" "${stem}.nvcc.d")
endif()
