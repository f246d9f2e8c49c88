tile_library(tile_runtime FOLDERS abi)
