// What Python derives from a kernel. Each step's result takes the parameters of the one before, and
// then some of its own, so steps can be chained: the adjoint of a tangent is a second derivative.
#pragma once

#include <span>

#include "compiler/check/declaration.h"
#include "compiler/driver/compilation.h"

namespace tile::python {

// The lists name parameters of what the step starts from.
struct Derivation {
  enum class Kind : uint8_t {
    Adjoint,  // Only as the last step. An input's gradient is an `out` tensor of it.
    Tangent,  // It neither prints nor asserts, since the kernel's own launch has done so.
    // The pair for training, each as the only step. They have the saved values as one more tensor.
    // Where there are none, they launch nothing.
    Forward,  // Its `tensors` are the inputs alone: every written float has a gradient.
    Backward,
  };

  Kind kind = Kind::Adjoint;
  // Those whose derivatives it takes or gives. A tangent has one for each float that is written.
  std::vector<std::string> tensors;
  // The `out` tensors that the forward call left out. They bound nothing there, so neither here.
  std::vector<std::string> allocated;
  // For an adjoint, the `out` tensors whose first values need a gradient where the kernel leaves
  // them, as if `mut`. For a tangent, the written tensors whose first values have one.
  std::vector<std::string> kept;
  bool fixes_sums = false;  // For PyTorch's deterministic mode.
};

// "grad", "tangent", "forward" or "backward".
Derivation::Kind derivation_named(std::string_view name);

// The derivatives of x are "x.grad", "x.tangent", and from a second step on "x.tangent2".
std::vector<DeclaredParameter> derived_parameters(std::vector<DeclaredParameter> parameters,
                                                  std::span<const Derivation> steps);

// `declared` is what derived_parameters gave.
ir::Kernel check_derived(Compilation& compilation, const std::string& kernel, Bindings bindings,
                         std::span<const Derivation> steps,
                         std::span<const DeclaredParameter> declared);

}  // namespace tile::python
