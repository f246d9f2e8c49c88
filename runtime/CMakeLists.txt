tile_library(tile_runtime FOLDERS abi cpu cuda launch support)
target_include_directories(tile_runtime SYSTEM PRIVATE ${TILE_CUDA_INCLUDE})
target_include_directories(tile_runtime SYSTEM BEFORE PRIVATE ${TILE_BOOST_INCLUDE})
target_link_libraries(tile_runtime
  PRIVATE ${TILE_BOOST_CONTEXT} nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS} rt)

# The public headers, with a copy of DLPack's.
set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
configure_file(${TILE_DLPACK_INCLUDE}/dlpack/dlpack.h ${headers}/tilert/dlpack.h COPYONLY)

file(GLOB api_sources CONFIGURE_DEPENDS api/*.cpp)
add_library(tilert SHARED ${api_sources})
add_library(Tile::tilert ALIAS tilert)
target_sources(tilert PUBLIC FILE_SET HEADERS BASE_DIRS include ${headers}
  FILES include/tilert.h include/tilert.hpp ${headers}/tilert/dlpack.h)
target_include_directories(tilert SYSTEM PRIVATE ${TILE_CUDA_INCLUDE})
target_link_libraries(tilert PRIVATE tile_runtime tile_self_contained)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
# The CPU's workers outlive a dlclose, so their code must too.
target_link_options(tilert PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete
  $<$<NOT:$<BOOL:${TILE_SANITIZE}>>:LINKER:-z,defs>)
set_target_properties(tilert PROPERTIES
  SOVERSION 1 LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
