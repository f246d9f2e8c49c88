#include "tools/run/adjoint_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "compiler/driver/adjoint.h"
#include "compiler/transform/pipeline_builder.h"
#include "tools/cli/gradient_options.h"

namespace tile {
namespace {

GivenValue value_of(const std::shared_ptr<const HostTensor>& tensor, const std::string& file) {
  const auto fill = [tensor](HostTensor& target, Converter&) {
    std::ranges::copy(tensor->bytes(), target.bytes().begin());
  };
  return {file, {tensor->type(), tensor->shape(), file, fill}};
}

GivenValue filled(const HostTensor& like, double number) {
  const auto fill = [number](HostTensor& target, Converter&) {
    const Scalar value = Scalar::from_double(target.type(), number);
    for (int64_t i = 0; value.bits != 0 && i < target.size(); ++i) target.set(i, value);
  };
  return {"", {like.type(), like.shape(), "", fill}};
}

// Under --check, ones would hide a wrong adjoint, and zeros an element that is not set.
GivenValue default_gradient(const Parameter& parameter, const Parameter& gradient,
                            const HostTensor& like, const RunOptions& options) {
  if (parameter.permission == Permission::Read)
    return filled(like, options.check && gradient.permission == Permission::Out ? NAN : 0);
  if (!options.check) return filled(like, 1);
  const Shape shape = like.shape().empty() ? Shape{1} : like.shape();
  GivenValue seed =
      open_values({{gradient.name, fmt::format("randn({})", fmt::join(shape, ", "))}}, options.seed)
          .at(gradient.name);
  seed.source.shape = like.shape();
  return seed;
}

HostArguments forward_arguments(const Runnable& forward, bool launch, const RunSetting& setting,
                                const Console& console) {
  HostArguments before =
      read_arguments(forward.interface, setting.given, setting.device.processors(), console);
  if (!launch) return before;
  std::ostringstream repeated_notes;
  ReadyKernel ready(forward, setting, {console.in, repeated_notes, repeated_notes});
  if (const KernelReport report = ready.launch(); !report.faults.empty())
    throw UserError(report.faults);
  for (size_t i = 0; i < before.values.size(); ++i) {
    if (forward.interface.parameters[i].permission == Permission::Out)
      std::ranges::copy(ready.host().values[i].bytes(), before.values[i].bytes().begin());
  }
  return before;
}

GivenValues values_for(const KernelManifest& adjoint, const Runnable& forward, bool reads_outputs,
                       const RunSetting& setting, const Console& console) {
  const std::vector<Parameter>& parameters = forward.interface.parameters;
  const auto gradients = std::span(adjoint.parameters).subspan(parameters.size());
  GivenValues own = setting.given;
  for (const Parameter& gradient : gradients) own.erase(gradient.name);
  HostArguments host =
      forward_arguments(forward, reads_outputs, {setting.options, own, setting.device}, console);

  GivenValues values = setting.given;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::string& name = parameters[i].name;
    const auto gradient = std::ranges::find(gradients, gradient_name(name), &Parameter::name);
    if (gradient != gradients.end() && !values.contains(gradient->name))
      values[gradient->name] =
          default_gradient(parameters[i], *gradient, host.values[i], setting.options);
    values[name] = value_of(std::make_shared<const HostTensor>(std::move(host.values[i])),
                            values[name].source.file);
  }
  return values;
}

}  // namespace

AdjointRun derived_adjoint(Compilation& compilation, const std::string& kernel,
                           const RunSetting& setting, const Console& console) {
  const Bindings bindings = bindings_of(setting);
  const auto primal = std::make_shared<const ir::Kernel>(compilation.check(kernel, bindings));
  check_wrt({primal.get()}, setting.options);
  const auto how = [&](const Parameter& input) {
    return setting.given.contains(gradient_name(input.name)) ? Gradient::Add : Gradient::Set;
  };
  Adjoint adjoint =
      check_adjoint(compilation, kernel, bindings, request_for(*primal, setting.options, how));
  AdjointRun run{.kernel = std::make_shared<const ir::Kernel>(std::move(adjoint.kernel))};
  run.runnable = runnable_of(compilation, kernel, bindings, run.kernel, setting);
  run.values = values_for(run.runnable.interface,
                          runnable_of(compilation, kernel, bindings, primal, setting),
                          adjoint.reads_outputs, setting, console);
  for (int i = 0; i < std::ssize(primal->parameters); ++i) {
    if (!reads_parameter(*run.kernel, i)) run.untouched.insert(primal->parameters[i].name);
  }
  return run;
}

AdjointRun compiled_adjoint(const Generated& code, const Runnable& forward,
                            const RunSetting& setting, const Console& console) {
  const int index =
      combination_for(code.manifest, adjoint_name(forward.interface.name), setting.given);
  if (index < 0) {
    throw UserError(fmt::format("{} has no adjoint of `{}`: compile it with `tilec --grad`",
                                *setting.options.file, forward.interface.name));
  }
  const KernelManifest& adjoint = code.manifest.kernels[index];
  return {{adjoint, index, forward.code_for}, values_for(adjoint, forward, true, setting, console)};
}

}  // namespace tile
