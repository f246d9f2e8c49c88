tile_library(tile_layout FOLDERS layout)
tile_library(tile_diagnostics FOLDERS diagnostics)
tile_library(tile_ir FOLDERS arch ir LINK tile_diagnostics tile_layout tile_runtime)
include(Front.cmake OPTIONAL)
