// Written by tilec. Link with the object of the same name, and with -ltilert.
#ifndef tilert_image_k_c018445f81270b32_h
#define tilert_image_k_c018445f81270b32_h

#include <tilert.h>

#ifdef __cplusplus
extern "C" {
#endif

extern tilert_module tilert_image_k_c018445f81270b32;

// For tilert_launch and tilert_read_report.
#ifndef TILE_MODULE_k
#define TILE_MODULE_k (&tilert_image_k_c018445f81270b32)
#endif

// shares
//   x: tensor<f32>[4]
//   y: out tensor<f32>[4]
static inline tilert_status tile_k__shares(
    const DLTensor* arg_x,
    const DLTensor* arg_y,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_x),
      tilert_tensor(arg_y)};
  return tilert_launch(&tilert_image_k_c018445f81270b32, "shares", arguments, 2, options);
}

#ifdef __cplusplus
}
#endif

#endif
