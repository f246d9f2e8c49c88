# GoogleTest caches a liking for -pthread, so a second configuration would compile with other flags.
set(THREADS_HAVE_PTHREAD_ARG OFF)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(LLVM 22.1 REQUIRED CONFIG)
find_library(TILE_ZLIB libz.a REQUIRED)
find_path(TILE_ZLIB_INCLUDE zlib.h REQUIRED)
find_library(TILE_ZSTD libzstd.a REQUIRED)
get_target_property(llvm_needs LLVMSupport INTERFACE_LINK_LIBRARIES)
list(TRANSFORM llvm_needs REPLACE "^ZLIB::.*" ${TILE_ZLIB})
list(TRANSFORM llvm_needs REPLACE "^zstd::.*" ${TILE_ZSTD})
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${llvm_needs}")
find_path(TILE_DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)
find_path(TILE_LIBEDIT_INCLUDE editline/readline.h REQUIRED)
# `dev` says why conda's Boost has a folder of its own.
find_library(TILE_BOOST_OPTIONS libboost_program_options.a REQUIRED PATH_SUFFIXES boost/lib)
find_library(TILE_BOOST_CONTEXT libboost_context.a REQUIRED PATH_SUFFIXES boost/lib)
cmake_path(GET TILE_BOOST_OPTIONS PARENT_PATH boost_libraries)
find_path(TILE_BOOST_INCLUDE boost/program_options.hpp REQUIRED NO_CMAKE_PATH
  HINTS ${boost_libraries}/../include)

find_path(TILE_CUDA_INCLUDE cuda.h REQUIRED
  PATHS /usr/local/cuda ENV CUDA_HOME
  PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
find_file(TILE_LIBDEVICE libdevice.10.bc REQUIRED
  HINTS ${CMAKE_PREFIX_PATH} PATHS /usr/local/cuda ENV CUDA_HOME
  PATH_SUFFIXES nvvm/libdevice)
