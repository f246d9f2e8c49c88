set(environment
  PYTHONPATH=${PROJECT_BINARY_DIR}/python TILE_BIN=$<TARGET_FILE_DIR:tilerun>
  CXX=${CMAKE_CXX_COMPILER})  # For Inductor.
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE "^test_(.*)\\.py$" "python.\\1" name ${script})
  add_test(NAME ${name} COMMAND ${TILE_PYTHON} -B -m unittest discover -v -p ${script}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}"
    SKIP_REGULAR_EXPRESSION "skipped: no (cupy|jax|nbclient|torch)")
endforeach()
