# `cmake --install` and `cpack`. Nothing that is installed knows where it is.
include(CMakePackageConfigHelpers)

set(package lib/cmake/Tile)
install(TARGETS tilec tilerun tilert EXPORT TileTargets
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib FILE_SET HEADERS DESTINATION include)
tile_remove_installed_rpath(tilec bin)
tile_remove_installed_rpath(tilerun bin)
tile_remove_installed_rpath(tilert lib)
install(EXPORT TileTargets NAMESPACE Tile:: DESTINATION ${package})
write_basic_package_version_file(TileConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/TileConfig.cmake cmake/TileKernels.cmake
  ${PROJECT_BINARY_DIR}/TileConfigVersion.cmake DESTINATION ${package})
install(DIRECTORY docs examples stdlib DESTINATION share/tile PATTERN __pycache__ EXCLUDE)
install(FILES README.md DESTINATION share/tile)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME tile-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
include(CPack)
