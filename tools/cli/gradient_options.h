#pragma once

#include <functional>

#include "compiler/gradient/gradient.h"
#include "compiler/gradient/tangent/tangent.h"
#include "tools/cli/options.h"

namespace tile {

// A misspelt --wrt would otherwise give no gradient. Throws a UserError.
void check_wrt(const std::vector<const ir::Kernel*>& kernels, const CommonOptions& options);

// `how` says whether a wanted input's gradient is set or added to.
GradientRequest request_for(const ir::Kernel& kernel, const CommonOptions& options,
                            const std::function<Gradient(const Parameter&)>& how);

// Those inputs have tangents, or all if there are none, and so does each `mut` tensor.
TangentRequest tangent_request(const ir::Kernel& kernel, const std::vector<std::string>& inputs);

}  // namespace tile
