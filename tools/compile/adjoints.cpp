#include "tools/compile/adjoints.h"

#include <algorithm>

#include "compiler/driver/adjoint.h"
#include "tools/cli/gradient_options.h"
#include "tools/compile/combinations.h"

namespace tile {

void add_adjoints(Compilation& compilation, const CompileOptions& options, const Bindings& bindings,
                  std::vector<ir::Kernel>& kernels) {
  std::vector<const ir::Kernel*> chosen;
  for (const ir::Kernel& kernel : kernels) {
    if (!chosen.empty() && chosen.back()->name == kernel.name) continue;
    if (options.kernel || !serves_another(compilation.program(), kernel.name))
      chosen.push_back(&kernel);
  }
  check_wrt(chosen, options);
  const auto how = [&](const Parameter&) {
    return options.set_grad ? Gradient::Set : Gradient::Add;
  };
  std::vector<ir::Kernel> adjoints;
  for (const ir::Kernel* kernel : chosen) {
    for (const Bindings& each : each_combination(compilation.program(), kernel->name, bindings)) {
      GradientRequest request = request_for(*kernel, options, how);
      std::erase_if(request.named,
                    [&](const auto& named) { return each.defines.contains(named.first); });
      adjoints.push_back(check_adjoint(compilation, kernel->name, each, request).kernel);
    }
  }
  std::ranges::move(adjoints, std::back_inserter(kernels));
}

}  // namespace tile
