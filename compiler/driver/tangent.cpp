#include "compiler/driver/tangent.h"

namespace tile {

ir::Kernel check_tangent(Compilation& compilation, const std::string& kernel, Bindings bindings,
                         const TangentRequest& request) {
  bindings.differentiated = true;
  const ir::Kernel checked = compilation.check(kernel, bindings);
  return compilation.run_stage(
      [&](Diagnostics&) { return finish_tangent(derive_tangent(checked, request)); });
}

}  // namespace tile
