tile_library(tile_runtime FOLDERS abi cpu cuda launch support)
target_include_directories(tile_runtime SYSTEM PRIVATE ${TILE_CUDA_INCLUDE})
target_link_libraries(tile_runtime
  PRIVATE nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
