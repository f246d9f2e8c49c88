tile_library(tile_driver FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} LINK tile_front tile_gradient tile_backend)
target_include_directories(tile_driver SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tile_driver PRIVATE LLVMSupport LLVMTargetParser nlohmann_json::nlohmann_json)
# The compile cache tells one build of the compiler from another by it.
target_link_options(tile_driver INTERFACE LINKER:--build-id=sha1)
