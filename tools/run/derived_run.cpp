#include "tools/run/derived_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "compiler/driver/adjoint.h"
#include "compiler/driver/tangent.h"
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

// Under --check, ones would hide a wrong derivative.
GivenValue default_seed(const std::string& name, const HostTensor& like,
                        const RunOptions& options) {
  if (!options.check) return filled(like, 1);
  const Shape shape = like.shape().empty() ? Shape{1} : like.shape();
  GivenValue seed =
      open_values({{name, fmt::format("randn({})", fmt::join(shape, ", "))}}, options.seed)
          .at(name);
  seed.source.shape = like.shape();
  return seed;
}

// Those that --wrt names, and those whose tangents are given. Empty stands for all.
std::vector<std::string> moved_inputs(const std::vector<Parameter>& parameters,
                                      const RunSetting& setting) {
  std::vector<std::string> names = setting.options.wrt;
  for (const Parameter& parameter : parameters) {
    if (parameter.permission != Permission::Out &&
        setting.given.contains(tangent_parameter(parameter.name)))
      names.push_back(parameter.name);
  }
  return names;
}

// Under --check, zeros would hide an element of a gradient that is not set.
GivenValue default_value(const Parameter& parameter, const Parameter& derivative,
                         const HostTensor& like, const std::vector<std::string>& moved,
                         const RunOptions& options) {
  const bool is_seed = options.grad
                           ? parameter.permission != Permission::Read
                           : parameter.permission != Permission::Out &&
                                 (moved.empty() || std::ranges::count(moved, parameter.name) > 0);
  if (is_seed) return default_seed(derivative.name, like, options);
  return filled(
      like, options.grad && options.check && derivative.permission == Permission::Out ? NAN : 0);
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

GivenValues values_for(const KernelManifest& derived, const Runnable& forward, bool reads_outputs,
                       const RunSetting& setting, const Console& console) {
  const std::vector<Parameter>& parameters = forward.interface.parameters;
  const auto derivatives = std::span(derived.parameters).subspan(parameters.size());
  GivenValues own = setting.given;
  for (const Parameter& derivative : derivatives) own.erase(derivative.name);
  HostArguments host =
      forward_arguments(forward, reads_outputs, {setting.options, own, setting.device}, console);

  GivenValues values = setting.given;
  const std::vector<std::string> moved = moved_inputs(parameters, setting);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::string& name = parameters[i].name;
    const auto derivative = std::ranges::find(
        derivatives, setting.options.grad ? gradient_name(name) : tangent_parameter(name),
        &Parameter::name);
    if (derivative != derivatives.end() && !values.contains(derivative->name))
      values[derivative->name] =
          default_value(parameters[i], *derivative, host.values[i], moved, setting.options);
    values[name] = value_of(std::make_shared<const HostTensor>(std::move(host.values[i])),
                            values[name].source.file);
  }
  return values;
}

struct Derived {
  ir::Kernel kernel;
  bool reads_outputs = false;
};

Derived derive(Compilation& compilation, const ir::Kernel& primal, const RunSetting& setting) {
  const Bindings bindings = bindings_of(setting);
  if (setting.options.tangent) {
    return {check_tangent(compilation, primal.name, bindings,
                          tangent_request(primal, moved_inputs(primal.parameters, setting)))};
  }
  const auto how = [&](const Parameter& input) {
    return setting.given.contains(gradient_name(input.name)) ? Gradient::Add : Gradient::Set;
  };
  GradientRequest request = request_for(primal, setting.options, how);
  request.settings.through_pair = setting.options.train;
  Adjoint adjoint = check_adjoint(compilation, primal.name, bindings, request);
  return {std::move(adjoint.kernel), adjoint.reads_outputs};
}

}  // namespace

DerivedRun derived_run(Compilation& compilation, const std::string& kernel,
                       const RunSetting& setting, const Console& console) {
  const Bindings bindings = bindings_of(setting);
  const auto primal = std::make_shared<const ir::Kernel>(compilation.check(kernel, bindings));
  check_wrt({primal.get()}, setting.options);
  Derived derived = derive(compilation, *primal, setting);
  DerivedRun run{.kernel = std::make_shared<const ir::Kernel>(std::move(derived.kernel))};
  run.runnable = runnable_of(compilation, kernel, bindings, run.kernel, setting);
  run.values = values_for(run.runnable.interface,
                          runnable_of(compilation, kernel, bindings, primal, setting),
                          derived.reads_outputs, setting, console);
  for (int i = 0; setting.options.grad && i < std::ssize(primal->parameters); ++i) {
    if (!reads_parameter(*run.kernel, i)) run.untouched.insert(primal->parameters[i].name);
  }
  return run;
}

DerivedRun compiled_run(const Generated& code, const Runnable& forward, const RunSetting& setting,
                        const Console& console) {
  const bool is_adjoint = setting.options.grad;
  const std::string& name = forward.interface.name;
  const int index = combination_for(
      code.manifest, is_adjoint ? adjoint_name(name) : tangent_name(name), setting.given);
  if (index < 0) {
    throw UserError(fmt::format("{} has no {} of `{}`: compile it with `tilec --{}`",
                                *setting.options.file, is_adjoint ? "adjoint" : "tangent", name,
                                is_adjoint ? "grad" : "tangent"));
  }
  const KernelManifest& derived = code.manifest.kernels[index];
  return {{derived, index, forward.code_for},
          values_for(derived, forward, is_adjoint, setting, console)};
}

}  // namespace tile
