# tile_add_kernels(TARGET FILES a.tile... [NAME name] [DEFINES T=bf16...] [ARCH sm_90a]
#                  [INCLUDE_DIRECTORIES folder...] [GRAD] [OPTIONS --check...])
#
# Compiles each file into TARGET, whose sources can then include "a.h". See docs/c-api.md.
function(tile_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG GRAD "NAME;ARCH"
    "FILES;DEFINES;INCLUDE_DIRECTORIES;OPTIONS")
  list(LENGTH ARG_FILES count)
  if(NOT TARGET ${target} OR count EQUAL 0 OR DEFINED ARG_UNPARSED_ARGUMENTS)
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

# Fit for a target and a file, and equal for names that give the same C functions.
function(_tile_module_name name result)
  string(REGEX REPLACE "[]-`[ -/:-@\\{-~]+" "_" name "${name}")
  string(REGEX REPLACE "^_|_$" "" name "${name}")
  if(name MATCHES "[^A-Za-z0-9_]")
    string(HEX "${name}" name)
  endif()
  set(${result} "${name}" PARENT_SCOPE)
endfunction()

function(_tile_add_module target file stem options)
  cmake_path(GET stem FILENAME name)
  set(system_headers assert complex ctype errno fenv float inttypes limits locale math memory setjmp
    signal stdarg stdbool stddef stdint stdio stdlib string strings threads time wchar tilert)
  if(name IN_LIST system_headers)
    message(FATAL_ERROR "tile_add_kernels: ${name}.h would hide <${name}.h>, so give ${file} a NAME")
  endif()
  _tile_module_name("${name}" module)
  set(step ${target}_tile_${module})
  if(TARGET ${step})
    message(FATAL_ERROR "tile_add_kernels: ${target} has a module like \"${name}\" already, "
      "so give ${file} a NAME")
  endif()
  # The linker gets a copy, since it lists a name with a space as two files, which never exist.
  cmake_path(REPLACE_FILENAME stem ${module}.linked.o OUTPUT_VARIABLE object)
  # Messages hold the file's name as it is given, so a relative one keeps the build's path out.
  add_custom_command(OUTPUT "${stem}.o" "${stem}.h" "${object}"
    COMMAND Tile::tilec --emit object -o "${stem}.o" --depfile "${stem}.d" ${options} -- "${file}"
    COMMAND ${CMAKE_COMMAND} -E copy "${stem}.o" "${object}"
    DEPENDS "${file}" $<TARGET_FILE:Tile::tilec>
    DEPFILE "${stem}.d"
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Compiling the kernels of ${file}"
    VERBATIM)
  # A rule is seen only by the targets of its own folder, and TARGET may be another's.
  add_custom_target(${step} DEPENDS "${stem}.o")
  add_dependencies(${target} ${step})
  target_sources(${target} PRIVATE "${object}")
  # The language is for a library that has no other source to tell it by.
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  list(FILTER languages INCLUDE REGEX "^(C|CXX|CUDA)$")
  list(POP_FRONT languages language)
  set_source_files_properties("${object}" TARGET_DIRECTORY ${target}
    PROPERTIES GENERATED ON EXTERNAL_OBJECT ON LANGUAGE "${language}")
endfunction()
