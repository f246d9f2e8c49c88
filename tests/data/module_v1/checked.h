// Written by tilec. Link with the object of the same name, and with -ltilert.
#ifndef tilert_image_checked_3965bc412966fea7_h
#define tilert_image_checked_3965bc412966fea7_h

#include <tilert.h>

#ifdef __cplusplus
extern "C" {
#endif

extern tilert_module tilert_image_checked_3965bc412966fea7;

// For tilert_launch and tilert_read_report.
#ifndef TILE_MODULE_checked
#define TILE_MODULE_checked (&tilert_image_checked_3965bc412966fea7)
#endif

// product
//   a: tensor<f16>[M, 16]
//   b: tensor<f16>[16, 16]
//   c: out tensor<f32>[M, 16]
static inline tilert_status tile_checked__product(
    const DLTensor* arg_a,
    const DLTensor* arg_b,
    const DLTensor* arg_c,
    const tilert_options* options) {
  const tilert_argument arguments[] = {
      tilert_tensor(arg_a),
      tilert_tensor(arg_b),
      tilert_tensor(arg_c)};
  return tilert_launch(&tilert_image_checked_3965bc412966fea7, "product", arguments, 3, options);
}

#ifdef __cplusplus
}
#endif

#endif
