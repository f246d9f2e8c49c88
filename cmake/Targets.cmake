# What every target of ours compiles with.
add_library(tile_options INTERFACE)
target_include_directories(tile_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(tile_options INTERFACE
  -Wall -Wextra $<$<BOOL:${TILE_WERROR}>:-Werror> -Wno-missing-field-initializers
  -ffunction-sections -fdata-sections)
# No binary names the folders that it was built from.
set(tile_hide_folders
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/= -ffile-prefix-map=${LLVM_INSTALL_PREFIX}/=)
target_compile_options(tile_options INTERFACE ${tile_hide_folders})
target_link_options(tile_options INTERFACE LINKER:--gc-sections LINKER:--as-needed)
target_link_libraries(tile_options INTERFACE tile_fmt)

# fmt is packaged as a shared library, and as headers that would slow down every file's compilation.
add_library(tile_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cpp)
target_compile_options(tile_fmt PRIVATE ${tile_hide_folders})
target_include_directories(tile_fmt SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)

# For what is shipped: it needs only the C library, and exports nothing that it links, since a
# process may hold another LLVM. A sanitizer's runtime must stay visible.
add_library(tile_self_contained INTERFACE)
if(NOT TILE_SANITIZE)
  target_link_options(tile_self_contained INTERFACE
    -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
endif()

# Parsing these is a quarter of a file's compilation, so they are precompiled once for all.
set(tile_common_headers
  <algorithm> <array> <bit> <cmath> <deque> <filesystem> <functional> <list> <map> <memory>
  <numeric> <optional> <ranges> <set> <span> <string> <unordered_map> <unordered_set> <variant>
  <vector> <fmt/format.h> <fmt/ranges.h>)

# tile_precompile(TARGET HEADER...): gives it a precompiled header of its own, with those besides.
function(tile_precompile target)
  target_precompile_headers(${target} PRIVATE ${tile_common_headers} ${ARGN})
endfunction()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/headers.cpp CONTENT "")
add_library(tile_headers OBJECT ${PROJECT_BINARY_DIR}/headers.cpp)
target_link_libraries(tile_headers PRIVATE tile_options)
tile_precompile(tile_headers)

# tile_library(NAME FOLDERS a b... [LINK x y...] [PRECOMPILE <h>...]): a static library of the
# folders' sources.
function(tile_library name)
  cmake_parse_arguments(ARG "" "" "FOLDERS;LINK;PRECOMPILE" ${ARGN})
  list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC tile_options ${ARG_LINK})
  if(ARG_PRECOMPILE)
    tile_precompile(${name} ${ARG_PRECOMPILE})
  else()
    target_precompile_headers(${name} REUSE_FROM tile_headers)
  endif()
endfunction()

# Makes FILE's bytes the symbols NAME and NAME_end of TARGET, followed by a zero byte.
function(tile_embed target name file)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.c)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
__asm__(".section .rodata\n.balign 16\n.global @name@, @name@_end\n.hidden @name@, @name@_end\n"
        "@name@:\n.incbin \"@file@\"\n@name@_end:\n.byte 0\n.previous\n");
]])
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${file} SKIP_PRECOMPILE_HEADERS ON)
  target_sources(${target} PRIVATE ${source})
endfunction()

# Follows install(TARGETS). conda's compiler adds an rpath of its own, which CMake leaves in.
function(tile_remove_installed_rpath target destination)
  set(folder "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${destination}")
  install(CODE "file(RPATH_REMOVE FILE \"${folder}/$<TARGET_FILE_NAME:${target}>\")" ${ARGN})
endfunction()
