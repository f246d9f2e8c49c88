// Written by tilec. Link with the object of the same name, and with -ltilert.
#ifndef tilert_image_training_db03eeb832892f4d_h
#define tilert_image_training_db03eeb832892f4d_h

#include <tilert.h>

#ifdef __cplusplus
extern "C" {
#endif

extern tilert_module tilert_image_training_db03eeb832892f4d;

// For tilert_launch and tilert_read_report.
#ifndef TILE_MODULE_training
#define TILE_MODULE_training (&tilert_image_training_db03eeb832892f4d)
#endif

// power
//   x: tensor<f32>[N]
//   steps: i32
//   y: out tensor<f32>[N]
static inline tilert_status tile_training__power(
    const DLTensor* arg_x,
    int32_t arg_steps,
    const DLTensor* arg_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x),
      tilert_int(arg_steps),
      tilert_tensor(arg_y)};
  return tilert_launch(&tilert_image_training_db03eeb832892f4d, "power", arguments, 3, options);
}

// power.grad
//   x: tensor<f32>[N]
//   steps: i32
//   y: tensor<f32>[N]
//   d_x: mut tensor<f32>[N]
//   d_y: tensor<f32>[N]
static inline tilert_status tile_training__power__grad(
    const DLTensor* arg_x,
    int32_t arg_steps,
    const DLTensor* arg_y,
    const DLTensor* arg_d_x,
    const DLTensor* arg_d_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x),
      tilert_int(arg_steps),
      tilert_tensor(arg_y),
      tilert_tensor(arg_d_x),
      tilert_tensor(arg_d_y)};
  return tilert_launch(&tilert_image_training_db03eeb832892f4d, "power.grad", arguments, 5, options);
}

// power.forward
//   x: tensor<f32>[N]
//   steps: i32
//   y: out tensor<f32>[N]
static inline tilert_status tile_training__power__forward(
    const DLTensor* arg_x,
    int32_t arg_steps,
    const DLTensor* arg_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x),
      tilert_int(arg_steps),
      tilert_tensor(arg_y)};
  return tilert_launch(&tilert_image_training_db03eeb832892f4d, "power.forward", arguments, 3, options);
}

// power.backward
//   x: tensor<f32>[N]
//   steps: i32
//   y: tensor<f32>[N]
//   d_x: mut tensor<f32>[N]
//   d_y: tensor<f32>[N]
static inline tilert_status tile_training__power__backward(
    const DLTensor* arg_x,
    int32_t arg_steps,
    const DLTensor* arg_y,
    const DLTensor* arg_d_x,
    const DLTensor* arg_d_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x),
      tilert_int(arg_steps),
      tilert_tensor(arg_y),
      tilert_tensor(arg_d_x),
      tilert_tensor(arg_d_y)};
  return tilert_launch(&tilert_image_training_db03eeb832892f4d, "power.backward", arguments, 5, options);
}

// power.tangent
//   x: tensor<f32>[N]
//   steps: i32
//   y: out tensor<f32>[N]
//   t_x: tensor<f32>[N]
//   t_y: out tensor<f32>[N]
static inline tilert_status tile_training__power__tangent(
    const DLTensor* arg_x,
    int32_t arg_steps,
    const DLTensor* arg_y,
    const DLTensor* arg_t_x,
    const DLTensor* arg_t_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x),
      tilert_int(arg_steps),
      tilert_tensor(arg_y),
      tilert_tensor(arg_t_x),
      tilert_tensor(arg_t_y)};
  return tilert_launch(&tilert_image_training_db03eeb832892f4d, "power.tangent", arguments, 5, options);
}

#ifdef __cplusplus
}
#endif

#endif
