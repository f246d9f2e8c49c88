tile_library(tile_tensors FOLDERS tensor LINK tile_runtime)
target_link_libraries(tile_tensors PRIVATE nlohmann_json::nlohmann_json ${TILE_ZLIB})
target_include_directories(tile_tensors SYSTEM PRIVATE ${TILE_ZLIB_INCLUDE})

tile_library(tile_tools FOLDERS cli compile editor opt reference repl run
  LINK tile_driver tile_tensors)
target_link_libraries(tile_tools PRIVATE ${TILE_BOOST_OPTIONS} ${CMAKE_DL_LIBS} LLVMSupportLSP)
target_include_directories(tile_tools SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_include_directories(tile_tools SYSTEM BEFORE PRIVATE
  ${TILE_BOOST_INCLUDE} ${TILE_LIBEDIT_INCLUDE})
set_source_files_properties(cli/options.cpp
  PROPERTIES COMPILE_DEFINITIONS TILE_VERSION="${PROJECT_VERSION}")

foreach(tool tilec tilerun)
  add_executable(${tool} ${tool}_main.cpp)
  add_executable(Tile::${tool} ALIAS ${tool})
  target_link_libraries(${tool} PRIVATE tile_tools tile_self_contained)
endforeach()

# For the compiler's developers, so it is not installed.
if(TILE_TESTS)
  add_executable(tile_opt tile_opt_main.cpp)
  target_link_libraries(tile_opt PRIVATE tile_tools tile_self_contained)
endif()
