// Written by tilec. Link with the object of the same name, and with -ltilert.
#ifndef tilert_image_k_bee5825211ac3fa3_h
#define tilert_image_k_bee5825211ac3fa3_h

#include <tilert.h>

#ifdef __cplusplus
extern "C" {
#endif

extern tilert_module tilert_image_k_bee5825211ac3fa3;

// For tilert_launch and tilert_read_report.
#ifndef TILE_MODULE_k
#define TILE_MODULE_k (&tilert_image_k_bee5825211ac3fa3)
#endif

// centre
//   x: tensor<f32>[...M, 4]
//   bias: tensor<f32>[4], or NULL
//   y: out tensor<f32>[...M, 4]
static inline tilert_status tile_k__centre(
    const DLTensor* arg_x,
    const DLTensor* arg_bias,
    const DLTensor* arg_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x),
      tilert_tensor(arg_bias),
      tilert_tensor(arg_y)};
  return tilert_launch(&tilert_image_k_bee5825211ac3fa3, "centre", arguments, 3, options);
}

// reverse
//   x: tensor<f32>[N]
//   y: out tensor<f32>[N]
static inline tilert_status tile_k__reverse(
    const DLTensor* arg_x,
    const DLTensor* arg_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x),
      tilert_tensor(arg_y)};
  return tilert_launch(&tilert_image_k_bee5825211ac3fa3, "reverse", arguments, 2, options);
}

typedef struct {
  float arg_rate;
  const DLTensor* arg_gradient;
} tile_k__step__arg_by;

// step
//   by.rate: f32
//   by.gradient: tensor<f32>[N]
//   p: mut tensor<f32>[N]
static inline tilert_status tile_k__step(
    tile_k__step__arg_by arg_by,
    const DLTensor* arg_p,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_float(arg_by.arg_rate),
      tilert_tensor(arg_by.arg_gradient),
      tilert_tensor(arg_p)};
  return tilert_launch(&tilert_image_k_bee5825211ac3fa3, "step", arguments, 3, options);
}

// demands
//   a: f64
//   x: tensor<f32>[]
//   y: out tensor<f64>[2]
static inline tilert_status tile_k__demands(
    double arg_a,
    const DLTensor* arg_x,
    const DLTensor* arg_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_float(arg_a),
      tilert_tensor(arg_x),
      tilert_tensor(arg_y)};
  return tilert_launch(&tilert_image_k_bee5825211ac3fa3, "demands", arguments, 3, options);
}

#ifdef __cplusplus
}
#endif

#endif
