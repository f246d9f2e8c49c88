# TILE_SANITIZE builds everything under Clang's sanitizers: see `./dev sanitize` and `./dev fuzz`.
set(TILE_SANITIZE "" CACHE STRING "address (with undefined behaviour), or thread")
if(TILE_SANITIZE STREQUAL address)
  # Generated code has no type signatures for the `function` check to read.
  set(tile_sanitizer_flags
    -fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all)
  set(unaware_of_fibers -mllvm=-asan-stack=0)
  set(runtime asan)
elseif(TILE_SANITIZE STREQUAL thread)
  set(tile_sanitizer_flags -fsanitize=thread)
  set(unaware_of_fibers -mllvm=-tsan-instrument-func-entry-exit=0)
  set(runtime tsan)
elseif(TILE_SANITIZE)
  message(FATAL_ERROR "TILE_SANITIZE is `address` or `thread`")
else()
  return()
endif()

# The sanitizer's runtime is a shared library, so that a test in Python can preload it.
execute_process(OUTPUT_VARIABLE tile_sanitizer_runtime OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.${runtime}-x86_64.so)
cmake_path(GET tile_sanitizer_runtime PARENT_PATH folder)
set(tile_sanitizer_link_flags ${tile_sanitizer_flags} -shared-libsan -Wl,-rpath,${folder})
add_compile_options(${tile_sanitizer_flags} -O1 -gline-tables-only -fno-omit-frame-pointer)
add_link_options(${tile_sanitizer_link_flags})

# A fiber's frames never return, so the sanitizers must keep no account of them.
file(GLOB on_fibers runtime/cpu/*.cpp)
cmake_language(DEFER CALL set_source_files_properties ${on_fibers}
  TARGET_DIRECTORY tile_runtime PROPERTIES COMPILE_OPTIONS ${unaware_of_fibers})
