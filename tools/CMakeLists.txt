tile_library(tile_tensors FOLDERS tensor LINK tile_runtime)
target_link_libraries(tile_tensors PRIVATE nlohmann_json::nlohmann_json)
