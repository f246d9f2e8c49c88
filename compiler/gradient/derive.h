// The three ways to an adjoint, and what they have in common.
#pragma once

#include "compiler/gradient/flow.h"
#include "compiler/gradient/gradient.h"
#include "compiler/transform/pipeline_builder.h"

namespace tile::gradient {

// By parameter. An integer one that is not None holds the bits of floats that need a gradient.
using Wanted = std::vector<Gradient>;

Kernel derive(const Kernel& primal, const Wanted& wanted);
Kernel derive_kernel(const Kernel& primal, const Wanted& wanted);
Kernel derive_pipeline(const Kernel& primal, const Wanted& wanted);
// Makes Kernel::adjoint give the gradients that are wanted, in the way that they are wanted.
Kernel adapt_written(const Kernel& primal, const Wanted& wanted);

bool has_gradient(const Kernel& primal, const Wanted& wanted, int parameter);
Flow::Nodes needed_in(const Kernel& primal, const Flow& flow, const Wanted& wanted);

// Adds a tensor parameter with the shape of another, and gives its buffer.
int declare_like(Kernel& kernel, int parameter, const std::string& name, ScalarType type,
                 Permission permission);
// Gives the kernel the adjoint's name and parameters. The result has each `d_p`'s buffer, by `p`.
std::map<int, int> declare_adjoint(Kernel& kernel, const Wanted& wanted);
// A pipeline that launches nothing yet, with the primal's parameters.
Kernel empty_pipeline(const Kernel& primal);

}  // namespace tile::gradient
