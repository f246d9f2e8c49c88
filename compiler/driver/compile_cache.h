// Compiling just in time, with the results kept on disk.
#pragma once

#include "compiler/driver/compilation.h"

namespace tile {

// As `compilation.generate`, for a request whose kernel came from `check(kernel, bindings)`.
Generated generate_cached(Compilation& compilation, const std::string& kernel,
                          const Bindings& bindings, const KernelRequest& request,
                          const Target& target);

}  // namespace tile
