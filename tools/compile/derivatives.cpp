#include "tools/compile/derivatives.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/driver/adjoint.h"
#include "compiler/driver/tangent.h"
#include "tools/cli/gradient_options.h"
#include "tools/compile/combinations.h"

namespace tile {
namespace {

GradientRequest gradients_for(const ir::Kernel& kernel, const Bindings& bindings,
                              const CompileOptions& options) {
  GradientRequest request = request_for(kernel, options, [&](const Parameter&) {
    return options.set_grad ? Gradient::Set : Gradient::Add;
  });
  std::erase_if(request.named,
                [&](const auto& named) { return bindings.defines.contains(named.first); });
  return request;
}

std::string describe_saved(const TrainingPair& pair) {
  std::string text =
      fmt::format("{} saves{}\n", pair.forward.name, pair.saved.empty() ? " nothing" : ":");
  for (const SavedValue& value : pair.saved)
    text += fmt::format("    {}: {}\n", value.span.location(), value.text);
  return text;
}

}  // namespace

std::string add_derivatives(Compilation& compilation, const CompileOptions& options,
                            const Bindings& bindings, std::vector<ir::Kernel>& kernels) {
  std::vector<const ir::Kernel*> chosen;
  for (const ir::Kernel& kernel : kernels) {
    if (!chosen.empty() && chosen.back()->name == kernel.name) continue;
    if (options.kernel || !serves_another(compilation.program(), kernel.name))
      chosen.push_back(&kernel);
  }
  check_wrt(chosen, options);
  // The combinations of a kernel's optional tensors must follow each other under each name.
  std::vector<ir::Kernel> adjoints;
  std::vector<ir::Kernel> forwards;
  std::vector<ir::Kernel> backwards;
  std::vector<ir::Kernel> tangents;
  std::string explanation;
  for (const ir::Kernel* kernel : chosen) {
    const std::string& name = kernel->name;
    for (const Bindings& each : each_combination(compilation.program(), name, bindings)) {
      const GradientRequest request = gradients_for(*kernel, each, options);
      if (options.grad) adjoints.push_back(check_adjoint(compilation, name, each, request).kernel);
      if (options.tangent)
        tangents.push_back(
            check_tangent(compilation, name, each, tangent_request(*kernel, options.wrt)));
      if (!options.train) continue;
      TrainingPair pair = check_training_pair(compilation, name, each, request);
      if (forwards.empty() || forwards.back().name != pair.forward.name)
        explanation += describe_saved(pair);
      forwards.push_back(std::move(pair.forward));
      backwards.push_back(std::move(pair.backward.kernel));
    }
  }
  for (std::vector<ir::Kernel>* derived : {&adjoints, &forwards, &backwards, &tangents})
    std::ranges::move(*derived, std::back_inserter(kernels));
  return explanation;
}

}  // namespace tile
