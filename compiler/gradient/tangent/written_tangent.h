// The tangent of a kernel or pipeline with a `grad` clause is the transpose of that adjoint.
//
//   k(x, y)                   y = k(x)
//   adjoint(x, y, d_x, d_y)   t_y = the gradient of t_x . d_x by d_y
//
// It launches the kernel itself, clause and all, so a further derivative sees y move by the same
// adjoint. That gives the derivatives of the adjoint as it is written.
#pragma once

#include "compiler/gradient/tangent/forward_sweep.h"

namespace tile::gradient {

Kernel tangent_by_written_adjoint(const Kernel& primal, const Roles& roles,
                                  const std::string& prefix);

}  // namespace tile::gradient
