#pragma once

#include "compiler/driver/compilation.h"
#include "tools/cli/options.h"

namespace tile {

// `tilec --grad`: appends the adjoint of each kernel that is meant for callers.
void add_adjoints(Compilation& compilation, const CompileOptions& options, const Bindings& bindings,
                  std::vector<ir::Kernel>& kernels);

}  // namespace tile
