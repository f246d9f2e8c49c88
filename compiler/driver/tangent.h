#pragma once

#include "compiler/driver/compilation.h"
#include "compiler/gradient/tangent/tangent.h"

namespace tile {

// In place of Compilation::check. The bindings are those of the kernel's own launch.
ir::Kernel check_tangent(Compilation& compilation, const std::string& kernel, Bindings bindings,
                         const TangentRequest& request);

}  // namespace tile
