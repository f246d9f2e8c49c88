find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

tile_library(tile_test_support FOLDERS support LINK GTest::gmock_main tile_layout)

# tile_tests(NAME FOLDER LIBRARY...): the folder's tests, which run in the repository's root.
function(tile_tests name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} ${sources} support/scratch_folder.cpp)
  target_link_libraries(${name} PRIVATE tile_test_support nlohmann_json::nlohmann_json ${ARGN})
  tile_precompile(${name} <gmock/gmock.h>)
  # The time of a test is the libraries'.
  target_compile_options(${name} PRIVATE -O0)
  gtest_discover_tests(${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST
    TEST_FILTER -programs_*)
endfunction()

tile_tests(tile_unit_tests unit tile_runtime tile_tensors tile_layout tile_ir tile_front)
tile_tests(tile_tests system tile_tools)
target_include_directories(tile_tests SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

# Programs are found when the tests run, so a new one needs no build.
foreach(device cpu cpu_sm_80 cpu_sm_90a cuda cuda_sm_75)
  add_test(NAME programs_${device} COMMAND tile_tests --gtest_filter=programs_${device}.*
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
# Without AVX-512, windows and products take other paths.
add_test(NAME programs_cpu_avx2 COMMAND tile_tests
  --gtest_filter=programs_cpu.windows/*:programs_cpu.tiles/*:programs_cpu.matmul/*
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(programs_cpu_avx2 PROPERTIES ENVIRONMENT TILE_INSTRUCTION_SET=avx2)
set_tests_properties(programs_cuda programs_cuda_sm_75
  PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: no GPU")

find_package(Python3 3.11 REQUIRED)
file(GLOB scripts CONFIGURE_DEPENDS tools/test_*.py)
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM module)
  string(REPLACE test_ tools. name ${module})
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest -v ${module}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/tools)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "TILE_BIN=$<TARGET_FILE_DIR:tilerun>;CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER}")
endforeach()

if(TILE_SANITIZE)
  list(JOIN tile_sanitizer_link_flags " " flags)
  get_property(tests DIRECTORY PROPERTY TESTS)
  set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT "LDFLAGS=${flags}" TILE_SANITIZED=1)
  # These load libtilert into Python, which frees little when it ends.
  set_property(TEST tools.c_api tools.c_signatures tools.cpu_schedule tools.first_release
    tools.green_contexts tools.second_release tools.training
    PROPERTY ENVIRONMENT_MODIFICATION
    LD_PRELOAD=set:${tile_sanitizer_runtime} ASAN_OPTIONS=string_append::detect_leaks=0)
  set_property(TEST tools.package PROPERTY DISABLED ON)
endif()

add_executable(resident_tilerun tools/random_programs/resident_tilerun.cpp)
target_link_libraries(resident_tilerun PRIVATE tile_tools nlohmann_json::nlohmann_json tile_self_contained)

# Built here so that they are linted.
add_executable(softmax_example ../examples/cpp/main.cpp)
tile_add_kernels(softmax_example FILES ../examples/softmax.tile DEFINES T=f32 N=4)
add_executable(launch_time ../bench/host/launch_time.cpp)
target_include_directories(launch_time SYSTEM PRIVATE ${TILE_CUDA_INCLUDE})
target_link_libraries(launch_time PRIVATE tilert tile_runtime tile_self_contained)

add_subdirectory(fuzz)
if(TILE_PYTHON)
  add_subdirectory(python)
endif()
