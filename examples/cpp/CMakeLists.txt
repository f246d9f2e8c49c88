cmake_minimum_required(VERSION 3.25)
project(softmax_example LANGUAGES CXX)

find_package(Tile REQUIRED)

add_executable(softmax main.cpp)
target_compile_features(softmax PRIVATE cxx_std_17)
tile_add_kernels(softmax FILES ../softmax.tile DEFINES T=f32 N=4)
