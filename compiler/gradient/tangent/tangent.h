// Forward-mode derivatives of kernels and pipelines.
//
//   kernel f(a: f32, x: tensor<f32>[N], n: i32, y: out tensor<f32>[N])
//   f.tangent(a, x, n, y, t_a: f32, t_x: tensor<f32>[N], t_y: out tensor<f32>[N])
//
// The tangent does what the original does. After the original's parameters it takes, in their
// order, a `t_p` that is declared as p is: for each floating-point tensor that is written, and for
// each input that the request names.
//
// It keeps the original's `detach` and `grad` clauses, so it can be derived again in either mode.
// That gives every higher derivative: an adjoint is only ever the last step, since its masks are
// right as values, but have wrong derivatives wherever a gradient is zero.
#pragma once

#include <set>
#include <string>

#include "compiler/ir/ir.h"

namespace tile {

constexpr std::string_view kTangentPrefix = "t_";

struct TangentRequest {
  // The parameters whose first values have tangents. That of any other `mut` one must be zeros.
  std::set<std::string> inputs;
  std::string prefix{kTangentPrefix};  // A tangent's own tangent needs another.
};

inline std::string tangent_name(const std::string& kernel) { return kernel + ".tangent"; }
inline std::string tangent_parameter(const std::string& parameter) {
  return std::string(kTangentPrefix) + parameter;
}

// The kernel was checked with Bindings::differentiated, or is a tangent. Throws CompileError.
ir::Kernel derive_tangent(const ir::Kernel& kernel, const TangentRequest& request);

// Makes a tangent fit to be compiled, and launched with any arguments.
ir::Kernel finish_tangent(const ir::Kernel& tangent);

}  // namespace tile
