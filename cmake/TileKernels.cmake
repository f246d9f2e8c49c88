# tile_add_kernels(TARGET FILES a.tile... [NAME name] [DEFINES T=bf16...] [ARCH sm_90a]
#                  [INCLUDE_DIRECTORIES folder...] [GRAD] [OPTIONS --check...])
#
# Compiles each file into TARGET, whose sources can then include "a.h". See docs/c-api.md.
function(tile_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG GRAD "NAME;ARCH"
    "FILES;DEFINES;INCLUDE_DIRECTORIES;OPTIONS")
  list(LENGTH ARG_FILES count)
  if(NOT TARGET ${target} OR count EQUAL 0 OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tile_add_kernels takes a target, then FILES and the .tile files")
  endif()
  if(DEFINED ARG_NAME AND count GREATER 1)
    message(FATAL_ERROR "tile_add_kernels: NAME is for a single file")
  endif()

  list(TRANSFORM ARG_DEFINES PREPEND -D OUTPUT_VARIABLE options)
  list(TRANSFORM ARG_INCLUDE_DIRECTORIES PREPEND -I)
  list(APPEND options ${ARG_INCLUDE_DIRECTORIES} ${ARG_OPTIONS})
  if(ARG_ARCH)
    list(APPEND options --arch ${ARG_ARCH})
  endif()
  if(ARG_GRAD)
    list(APPEND options --grad)
  endif()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}_tile)
  file(MAKE_DIRECTORY ${folder})
  foreach(file IN LISTS ARG_FILES)
    cmake_path(GET file STEM LAST_ONLY name)
    if(DEFINED ARG_NAME)
      set(name ${ARG_NAME})
    endif()
    _tile_add_module(${target} "${file}" "${folder}/${name}" "${options}")
  endforeach()
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${folder}>)
  # target_link_libraries would settle which of its two signatures the caller may use.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES Tile::tilert)
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES Tile::tilert)
endfunction()

function(_tile_add_module target file stem options)
  cmake_path(GET stem FILENAME name)
  set(system_headers assert complex ctype errno fenv float inttypes limits locale math memory setjmp
    signal stdarg stdbool stddef stdint stdio stdlib string strings threads time wchar tilert)
  if(name IN_LIST system_headers)
    message(FATAL_ERROR "tile_add_kernels: ${name}.h would hide <${name}.h>, so give ${file} a NAME")
  endif()
  string(MAKE_C_IDENTIFIER "${target}_tile_${name}" step)
  if(TARGET ${step})
    message(FATAL_ERROR "tile_add_kernels: ${target} has a module like \"${name}\" already, "
      "so give ${file} a NAME")
  endif()
  # Messages hold the file's name as it is given, so a relative one keeps the build's path out.
  add_custom_command(OUTPUT "${stem}.o" "${stem}.h"
    COMMAND Tile::tilec --emit object -o "${stem}.o" --depfile "${stem}.d" ${options} -- "${file}"
    DEPENDS "${file}" $<TARGET_FILE:Tile::tilec>
    DEPFILE "${stem}.d"
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Compiling the kernels of ${file}"
    VERBATIM)
  # A rule is seen only by the targets of its own folder, and TARGET may be another's.
  add_custom_target(${step} DEPENDS "${stem}.o")
  add_dependencies(${target} ${step})
  target_sources(${target} PRIVATE "${stem}.o")
  # The language is for a library that has no other source to tell it by.
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  list(FILTER languages INCLUDE REGEX "^(C|CXX|CUDA)$")
  list(POP_FRONT languages language)
  set_source_files_properties("${stem}.o" TARGET_DIRECTORY ${target}
    PROPERTIES GENERATED ON EXTERNAL_OBJECT ON LANGUAGE "${language}")
endfunction()
