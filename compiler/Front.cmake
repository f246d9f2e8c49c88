# tile_front: source text to tile IR.

find_program(TILE_ANTLR antlr4 REQUIRED)
find_path(TILE_ANTLR_INCLUDE antlr4-runtime.h PATH_SUFFIXES antlr4-runtime REQUIRED)
find_library(TILE_ANTLR_RUNTIME libantlr4-runtime.a REQUIRED)

# The parser that ANTLR generates. Its tool script runs the `java` on PATH; conda's lies beside it.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
cmake_path(GET TILE_ANTLR PARENT_PATH antlr_folder)
add_custom_command(
  OUTPUT ${generated}/TileLexer.cpp ${generated}/TileLexer.h
         ${generated}/TileParser.cpp ${generated}/TileParser.h
  COMMAND ${CMAKE_COMMAND} -E env --modify PATH=path_list_prepend:${antlr_folder}
          ${TILE_ANTLR} -Dlanguage=Cpp -Werror -no-listener -no-visitor -package tile_grammar
          -o ${generated} Tile.g4
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/grammar
  DEPENDS ${PROJECT_SOURCE_DIR}/grammar/Tile.g4
  COMMENT "Generating the parser")
add_library(tile_grammar STATIC ${generated}/TileLexer.cpp ${generated}/TileParser.cpp)
target_include_directories(tile_grammar SYSTEM PUBLIC ${generated} ${TILE_ANTLR_INCLUDE})
target_compile_definitions(tile_grammar PUBLIC ANTLR4CPP_STATIC)
target_compile_options(tile_grammar PRIVATE
  -w -ffunction-sections -fdata-sections ${tile_hide_folders})
target_link_libraries(tile_grammar PUBLIC ${TILE_ANTLR_RUNTIME} Threads::Threads)

tile_library(tile_syntax FOLDERS syntax LINK tile_diagnostics)
target_link_libraries(tile_syntax PRIVATE tile_grammar)

# The standard library's sources, and a table of them: see check/program/library.h.
tile_library(tile_front FOLDERS check LINK tile_syntax tile_analysis)
file(GLOB_RECURSE library_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/stdlib/*.tile)
foreach(path IN LISTS library_files)
  string(MAKE_C_IDENTIFIER tile_${path} symbol)
  tile_embed(tile_front ${symbol} ${PROJECT_SOURCE_DIR}/${path})
  string(APPEND declarations "extern \"C\" const char ${symbol}[];\n")
  string(APPEND rows "{\"${path}\", ${symbol}},\n")
endforeach()
file(CONFIGURE OUTPUT ${generated}/embedded_files.cpp @ONLY CONTENT [[
#include "compiler/check/program/library.h"
@declarations@
std::span<const tile::check::EmbeddedFile> tile::check::embedded_files() {
  static constexpr EmbeddedFile files[] = {@rows@};
  return files;
}
]])
target_sources(tile_front PRIVATE ${generated}/embedded_files.cpp)
