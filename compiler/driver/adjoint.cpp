#include "compiler/driver/adjoint.h"

namespace tile {

Adjoint check_adjoint(Compilation& compilation, const std::string& kernel, Bindings bindings,
                      const GradientRequest& request) {
  bindings.differentiated = true;
  const ir::Kernel checked = compilation.check(kernel, bindings);
  return compilation.run_stage([&](Diagnostics&) { return derive_adjoint(checked, request); });
}

}  // namespace tile
