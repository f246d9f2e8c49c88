# Each file is a libFuzzer target. Other builds only compile them.
if(TILE_SANITIZE STREQUAL address)
  foreach(library tile_runtime tile_tensors tile_syntax tile_front tile_ir)
    target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
    # Clang takes no precompiled header that was made with other sanitizers.
    set_property(TARGET ${library} PROPERTY PRECOMPILE_HEADERS_REUSE_FROM)
    tile_precompile(${library})
  endforeach()
endif()
foreach(name source npy safetensors manifest)
  if(TILE_SANITIZE STREQUAL address)
    add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp)
    # A shared runtime must be linked first, and Clang puts libFuzzer's libstdc++ before it.
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -static-libsan)
  else()
    add_library(fuzz_${name} OBJECT ${name}.cpp)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE tile_front tile_tensors nlohmann_json::nlohmann_json)
endforeach()
