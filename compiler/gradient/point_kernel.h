// The small kernels that a derivation adds to its pipelines.
#pragma once

#include "compiler/ir/builder.h"

namespace tile::gradient {

using namespace ir;

// It has a point for each element of its tensors, which all have one shape of that rank. `compute`
// takes an element of each parameter but the first, and gives the first one's. The parameters'
// shapes are left to this function.
std::shared_ptr<const Kernel> point_kernel(
    const Builder& host, const std::string& name, size_t rank, std::vector<Parameter> parameters,
    const std::function<Value*(Builder&, const Values&)>& compute);

}  // namespace tile::gradient
