#pragma once

#include "compiler/driver/compilation.h"
#include "tools/cli/options.h"

namespace tile {

// `tilec --grad` and `--tangent`: appends what they derive from each kernel that is meant for
// callers. It gives what --explain says of the saved values.
std::string add_derivatives(Compilation& compilation, const CompileOptions& options,
                            const Bindings& bindings, std::vector<ir::Kernel>& kernels);

}  // namespace tile
