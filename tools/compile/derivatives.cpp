#include "tools/compile/derivatives.h"

#include <algorithm>

#include "compiler/driver/adjoint.h"
#include "compiler/driver/tangent.h"
#include "tools/cli/gradient_options.h"
#include "tools/compile/combinations.h"

namespace tile {
namespace {

// Makes one entry point from a kernel, for one combination of its optional tensors.
using Derive = ir::Kernel(Compilation&, const ir::Kernel&, const Bindings&, const CompileOptions&);

ir::Kernel adjoint_of(Compilation& compilation, const ir::Kernel& kernel, const Bindings& bindings,
                      const CompileOptions& options) {
  GradientRequest request = request_for(kernel, options, [&](const Parameter&) {
    return options.set_grad ? Gradient::Set : Gradient::Add;
  });
  std::erase_if(request.named,
                [&](const auto& named) { return bindings.defines.contains(named.first); });
  return check_adjoint(compilation, kernel.name, bindings, request).kernel;
}

ir::Kernel tangent_of(Compilation& compilation, const ir::Kernel& kernel, const Bindings& bindings,
                      const CompileOptions& options) {
  return check_tangent(compilation, kernel.name, bindings, tangent_request(kernel, options.wrt));
}

std::vector<Derive*> derivations_for(const CompileOptions& options) {
  std::vector<Derive*> wanted;
  if (options.grad) wanted.push_back(adjoint_of);
  if (options.tangent) wanted.push_back(tangent_of);
  return wanted;
}

}  // namespace

void add_derivatives(Compilation& compilation, const CompileOptions& options,
                     const Bindings& bindings, std::vector<ir::Kernel>& kernels) {
  std::vector<const ir::Kernel*> chosen;
  for (const ir::Kernel& kernel : kernels) {
    if (!chosen.empty() && chosen.back()->name == kernel.name) continue;
    if (options.kernel || !serves_another(compilation.program(), kernel.name))
      chosen.push_back(&kernel);
  }
  check_wrt(chosen, options);
  std::vector<ir::Kernel> derived;
  for (Derive* derive : derivations_for(options)) {
    for (const ir::Kernel* kernel : chosen) {
      for (const Bindings& each : each_combination(compilation.program(), kernel->name, bindings))
        derived.push_back(derive(compilation, *kernel, each, options));
    }
  }
  std::ranges::move(derived, std::back_inserter(kernels));
}

}  // namespace tile
