// The three ways to an adjoint, and what they have in common.
#pragma once

#include "compiler/gradient/flow.h"
#include "compiler/gradient/gradient.h"
#include "compiler/transform/pipeline_builder.h"

namespace tile::gradient {

// By parameter. An integer one that is not None holds the bits of floats that need a gradient.
using Wanted = std::vector<Gradient>;

Kernel derive(const Kernel& primal, const Wanted& wanted, const AdjointSettings& settings);
// These save nothing, and replay their loops.
Kernel derive_kernel(const Kernel& primal, const Wanted& wanted, const AdjointSettings& settings);
Kernel derive_pipeline(const Kernel& primal, const Wanted& wanted, const AdjointSettings& settings);
// Makes Kernel::adjoint give the gradients that are wanted, in the way that they are wanted.
Kernel adapt_written(const Kernel& primal, const Wanted& wanted);

// An adjoint in two steps: one runs forwards and saves values, and the other reads them.
struct Halves {
  // Alone, the first half writes nothing else. For training it also does all that the primal does.
  enum class Purpose : uint8_t { Alone, Training };

  Kernel forward;   // It takes the primal's parameters, and then a tensor for each saved value.
  Kernel backward;  // It takes the adjoint's, with those tensors from `first_saved` on.
  size_t first_saved = 0;
  std::vector<SavedValue> saved;
};
// Nothing if there is nothing to gain.
std::optional<Halves> halve_kernel(const Kernel& primal, const Wanted& wanted,
                                   const AdjointSettings& settings, Halves::Purpose purpose);
std::optional<Halves> halve_pipeline(const Kernel& primal, const Wanted& wanted,
                                     const AdjointSettings& settings, Halves::Purpose purpose);
// It writes only its parameters from `first_tape` on. Others that it must see change are copied.
Kernel only_saving(Kernel writer, int first_tape);
TrainingPair derive_pair(const Kernel& primal, const Wanted& wanted,
                         const AdjointSettings& settings, IfNothingIsSaved otherwise);
Kernel derive_through_pair(const Kernel& primal, const Wanted& wanted,
                           const AdjointSettings& settings);

bool has_gradient(const Kernel& primal, const Wanted& wanted, int parameter);
Flow::Nodes needed_in(const Kernel& primal, const Flow& flow, const Wanted& wanted);

// Adds a tensor parameter with the shape of another, and gives its buffer.
int declare_like(Kernel& kernel, int parameter, const std::string& name, ScalarType type,
                 Permission permission);
// Gives the kernel the adjoint's name and parameters. The result has each `d_p`'s buffer, by `p`.
std::map<int, int> declare_adjoint(Kernel& kernel, const Wanted& wanted);
// A pipeline that launches nothing yet, with the primal's parameters.
Kernel empty_pipeline(const Kernel& primal);
// The callee gets the pipeline's sizes of the same names.
void launch_with_sizes(PipelineBuilder& host, Kernel callee,
                       const std::vector<LaunchOperand>& arguments);
// Zeroes the elements of some tensors that a launch with those arguments writes in others. The
// tensors are given by the parameter that each one is like.
void clear_where_written(PipelineBuilder& host, const Kernel& primal,
                         std::vector<LaunchOperand> arguments,
                         const std::map<int, LaunchOperand>& tensors);

}  // namespace tile::gradient
