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

struct AdjointSettings {
  // The most memory for the values of loops' iterations. By default it grows with the arguments.
  std::optional<int64_t> tape_bytes = std::nullopt;
  // All sums are then the same at every launch, and not only those for which that is cheap.
  bool fixes_sums = false;
  // `k.grad` is then `k.forward`, on copies of what that writes, and `k.backward`.
  bool through_pair = false;
  // Whether a loop that overwrites what it reads may be replayed in layers, which is slow.
  bool uses_layers = true;
};

struct GradientRequest {
  std::map<std::string, Gradient> named;  // By the original's parameter: "x", not "d_x".
  Gradient others = Gradient::Add;
  AdjointSettings settings = {};

  Gradient of(const Parameter& parameter) const;
};

struct Adjoint {
  ir::Kernel kernel;  // It may be a pipeline, and so need workspace.
  // Whether it needs the `out` tensors as the forward launch left them, as one written by hand may,
  // or a pipeline's that reads them back. Otherwise any tensor of their type and shape will do.
  bool reads_outputs = false;
};

struct SavedValue {
  std::string text;  // What it is, and its size.
  Span span;
  bool is_for_each_iteration = false;
};

// Both take one more parameter, last: a tensor of bytes, which `forward` fills and `backward`
// reads. Apart from that they are the kernel and its adjoint.
struct TrainingPair {
  ir::Kernel forward;
  Adjoint backward;
  std::vector<SavedValue> saved;
};

// No name in a program has a dot.
inline std::string adjoint_name(const std::string& kernel) { return kernel + ".grad"; }
inline std::string gradient_name(const std::string& parameter) { return "d_" + parameter; }

// The kernel was checked with Bindings::differentiated. Throws CompileError.
Adjoint derive_adjoint(const ir::Kernel& kernel, const GradientRequest& request);
// Where nothing is worth saving, a caller that can choose does better with `k` and `k.grad`.
enum class IfNothingIsSaved : uint8_t { Launch, LaunchNothing };
TrainingPair derive_training_pair(const ir::Kernel& kernel, const GradientRequest& request,
                                  IfNothingIsSaved otherwise = IfNothingIsSaved::Launch);

}  // namespace tile
