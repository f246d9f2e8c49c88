find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Boost REQUIRED CONFIG COMPONENTS context program_options)
find_package(LLVM 22.1 REQUIRED CONFIG)
find_path(TILE_LIBEDIT_INCLUDE editline/readline.h REQUIRED)
find_library(TILE_LIBEDIT edit REQUIRED)

find_path(TILE_CUDA_INCLUDE cuda.h REQUIRED
  PATHS /usr/local/cuda ENV CUDA_HOME
  PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
find_file(TILE_LIBDEVICE libdevice.10.bc REQUIRED
  HINTS ${CMAKE_PREFIX_PATH} PATHS /usr/local/cuda ENV CUDA_HOME
  PATH_SUFFIXES nvvm/libdevice)
