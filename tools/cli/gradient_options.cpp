#include "tools/cli/gradient_options.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/support/user_error.h"
#include "tools/cli/selection.h"

namespace tile {

void check_wrt(const std::vector<const ir::Kernel*>& kernels, const CommonOptions& options) {
  std::vector<std::string> inputs;
  for (const ir::Kernel* kernel : kernels) {
    for (const Parameter& parameter : kernel->parameters) {
      if (is_float(parameter.type) && parameter.permission != Permission::Out &&
          std::ranges::count(inputs, parameter.name) == 0)
        inputs.push_back(parameter.name);
    }
  }
  for (const std::string& name : options.wrt) {
    if (std::ranges::count(inputs, name) > 0) continue;
    throw UserError(fmt::format("--wrt {0}: `{0}` is not a floating-point input; those are {1}",
                                name, list_names(inputs)));
  }
}

GradientRequest request_for(const ir::Kernel& kernel, const CommonOptions& options,
                            const std::function<Gradient(const Parameter&)>& how) {
  GradientRequest request{
      .settings = {.tape_bytes = options.tape_bytes, .fixes_sums = options.deterministic}};
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.permission != Permission::Read) continue;
    const bool is_wanted =
        options.wrt.empty() || std::ranges::count(options.wrt, parameter.name) > 0;
    request.named[parameter.name] = is_wanted ? how(parameter) : Gradient::None;
  }
  return request;
}

TangentRequest tangent_request(const ir::Kernel& kernel, const std::vector<std::string>& inputs) {
  TangentRequest request{{inputs.begin(), inputs.end()}};
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.permission == Permission::Mut ||
        (parameter.permission == Permission::Read && inputs.empty()))
      request.inputs.insert(parameter.name);
  }
  return request;
}

}  // namespace tile
