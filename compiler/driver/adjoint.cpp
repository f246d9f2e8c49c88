#include "compiler/driver/adjoint.h"

namespace tile {

Adjoint check_adjoint(Compilation& compilation, const std::string& kernel, Bindings bindings,
                      const GradientRequest& request) {
  bindings.differentiated = true;
  const ir::Kernel checked = compilation.check(kernel, bindings);
  return compilation.run_stage([&](Diagnostics&) { return derive_adjoint(checked, request); });
}

TrainingPair check_training_pair(Compilation& compilation, const std::string& kernel,
                                 Bindings bindings, const GradientRequest& request) {
  bindings.differentiated = true;
  const ir::Kernel checked = compilation.check(kernel, bindings);
  return compilation.run_stage(
      [&](Diagnostics&) { return derive_training_pair(checked, request); });
}

}  // namespace tile
