// Written by tilec. Link with the object of the same name, and with -ltilert.
#ifndef tilert_image_k_1437baaee63a6b1a_h
#define tilert_image_k_1437baaee63a6b1a_h

#include <tilert.h>

#ifdef __cplusplus
extern "C" {
#endif

extern tilert_module tilert_image_k_1437baaee63a6b1a;

// For tilert_launch and tilert_read_report.
#ifndef TILE_MODULE_k
#define TILE_MODULE_k (&tilert_image_k_1437baaee63a6b1a)
#endif

// add
//   x: tensor<f32>[N]
//   sum: mut tensor<f32>[]
static inline tilert_status tile_k__add(
    const DLTensor* arg_x,
    const DLTensor* arg_sum,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x),
      tilert_tensor(arg_sum)};
  return tilert_launch(&tilert_image_k_1437baaee63a6b1a, "add", arguments, 2, options);
}

// scale
//   a: f16
//   x: tensor<f32>[]
//   y: out tensor<f32>[]
static inline tilert_status tile_k__scale(
    float arg_a,
    const DLTensor* arg_x,
    const DLTensor* arg_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_float(arg_a),
      tilert_tensor(arg_x),
      tilert_tensor(arg_y)};
  return tilert_launch(&tilert_image_k_1437baaee63a6b1a, "scale", arguments, 3, options);
}

// total
//   a: f16
//   trips: i32
//   x: tensor<f32>[N]
//   y: out tensor<f32>[]
static inline tilert_status tile_k__total(
    float arg_a,
    int32_t arg_trips,
    const DLTensor* arg_x,
    const DLTensor* arg_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_float(arg_a),
      tilert_int(arg_trips),
      tilert_tensor(arg_x),
      tilert_tensor(arg_y)};
  return tilert_launch(&tilert_image_k_1437baaee63a6b1a, "total", arguments, 4, options);
}

// talk
//   x: tensor<i32>[64]
static inline tilert_status tile_k__talk(
    const DLTensor* arg_x,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x)};
  return tilert_launch(&tilert_image_k_1437baaee63a6b1a, "talk", arguments, 1, options);
}

// demands
//   a: f64
//   n: i32
//   y: out tensor<u8>[cdiv(N, 3) + n % 2]
//   N: a size
static inline tilert_status tile_k__demands(
    double arg_a,
    int32_t arg_n,
    const DLTensor* arg_y,
    int64_t size_N_,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_float(arg_a),
      tilert_int(arg_n),
      tilert_tensor(arg_y),
      tilert_int(size_N_)};
  return tilert_launch(&tilert_image_k_1437baaee63a6b1a, "demands", arguments, 4, options);
}

#ifdef __cplusplus
}
#endif

#endif
