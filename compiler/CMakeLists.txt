tile_library(tile_layout FOLDERS layout)
tile_library(tile_diagnostics FOLDERS diagnostics)
tile_library(tile_ir FOLDERS arch ir LINK tile_diagnostics tile_layout tile_runtime)
tile_library(tile_analysis FOLDERS analysis transform LINK tile_ir)
include(Front.cmake)

tile_library(tile_schedule FOLDERS schedule dispatch host explain LINK tile_analysis)
tile_library(tile_gradient FOLDERS gradient LINK tile_analysis)

tile_library(tile_backend FOLDERS lower targets LINK tile_schedule
  PRECOMPILE <llvm/IR/IRBuilder.h> <llvm/IR/Module.h>)
tile_embed(tile_backend tile_libdevice ${TILE_LIBDEVICE})
llvm_map_components_to_libnames(llvm_libraries
  bitreader linker passes orcjit native NVPTXCodeGen NVPTXDesc NVPTXInfo)
target_include_directories(tile_backend SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tile_backend PRIVATE ${llvm_libraries})
