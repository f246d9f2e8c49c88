// Reverse-mode derivatives of kernels and pipelines.
//
//   kernel f(a: f32, x: tensor<f32>[N], n: i32, y: out tensor<f32>[N])
//   f.grad(a, x, n, y, d_a: mut tensor<f32>[], d_x: mut tensor<f32>[N], d_y: tensor<f32>[N])
//
// The adjoint takes the original's parameters, all read-only, and then in their order a `d_p` of
// p's type and shape for each floating-point one whose gradient is not None.
#pragma once

#include <map>
#include <string>

#include "compiler/ir/ir.h"

namespace tile {

// For an `out` or `mut` parameter, Add and Set both mean that the gradient is given.
enum class Gradient : uint8_t { None, Add, Set };

struct GradientRequest {
  std::map<std::string, Gradient> named;  // By the original's parameter: "x", not "d_x".
  Gradient others = Gradient::Add;

  Gradient of(const Parameter& parameter) const;
};

struct Adjoint {
  ir::Kernel kernel;  // It may be a pipeline, and so need workspace.
  // Whether it needs the `out` tensors as the forward launch left them, as one written by hand may,
  // or a pipeline's that reads them back. Otherwise any tensor of their type and shape will do.
  bool reads_outputs = false;
};

// No name in a program has a dot.
inline std::string adjoint_name(const std::string& kernel) { return kernel + ".grad"; }
inline std::string gradient_name(const std::string& parameter) { return "d_" + parameter; }

// The kernel was checked with Bindings::differentiated. Throws CompileError.
Adjoint derive_adjoint(const ir::Kernel& kernel, const GradientRequest& request);

}  // namespace tile
