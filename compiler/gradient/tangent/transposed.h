// The transpose of a pipeline F(p, g) -> r that is linear in g: T(p, r) -> g, where p stays put.
//
// T launches the derived adjoint of F, which cannot be derived again. But v . F(p, g) = g . T(p,
// v), so every derivative of T follows from one of F. For that, T keeps F as its Kernel::adjoint.
//
// The two have the same parameters. F's `out` tensors are T's inputs, and the other way round.
#pragma once

#include <set>

#include "compiler/gradient/derive.h"
#include "compiler/gradient/tangent/forward_sweep.h"

namespace tile::gradient {

// `linear` reads those tensors, and fills each of its `out` ones without reading it.
std::shared_ptr<const Kernel> transposed(Kernel linear, const std::set<int>& seeds);
bool is_transposed(const Kernel& kernel);

Kernel adjoint_of_transposed(const Kernel& primal, const Wanted& wanted,
                             const AdjointSettings& settings);
Kernel tangent_of_transposed(const Kernel& primal, const Roles& roles, const std::string& prefix);

}  // namespace tile::gradient
